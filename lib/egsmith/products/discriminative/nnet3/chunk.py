"""Counting, sizing and making nnet3 discriminative examples."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int32s, Int64s
from egsmith.errors import EgsmithError, UnusableUtteranceError
from egsmith.examples.nnet3.chunks import TOO_SHORT
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.examples.nnet3_discriminative.building import build_examples
from egsmith.examples.nnet3_discriminative.cutting import SupervisionCutter
from egsmith.examples.nnet3_discriminative.gradient import GradientCheck
from egsmith.examples.nnet3_discriminative.options import SplitterOptions
from egsmith.features.plan import Plan
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.blocks import RecordBlock, grouped
from egsmith.io.streams import take
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.options import PosteriorOptions
from egsmith.process import keep_freed_memory
from egsmith.products.chain.chunk_list import CHUNK, MADE, UNSUPERVISED, list_chunks
from egsmith.products.chain.options import in_own_keys
from egsmith.products.discriminative.inputs import lattices
from egsmith.products.discriminative.nnet3.placing import Placing
from egsmith.products.discriminative.options import NNET3_FILES as FILES
from egsmith.products.nnet3 import chunk as nnet3
from egsmith.randomness import derive_key, permute
from egsmith.shards.catalog import Catalog
from egsmith.shards.selection import Selection
from egsmith.shards.skips import Skip, write_skips
from egsmith.shards.stored import save_arrays
from egsmith.steps.output_size import ExampleSize
from egsmith.steps.shuffle import SpillJob

_BATCH_FRAMES = 1 << 13
_USUAL_LATTICE_BYTES = 80
"""For each supervised frame, beyond an nnet3 example's label. `check` measures the real figure."""


@dataclass(frozen=True)
class Making:
    """All that the examples are made from, beside the catalog. `model` is a full path."""

    placing: Placing
    splitter: SplitterOptions
    model: str
    compress: bool
    test: bool
    """Whether every utterance's chunks are compared with its whole lattice."""

    def cutter(self) -> SupervisionCutter:
        return SupervisionCutter(read_transition_model(Path(self.model)), self.splitter)


class _Examples(NamedTuple):
    """Those of a few utterances, less the utterances that are skipped."""

    block: RecordBlock
    chunks: NDArray[Any]
    """A CHUNK for each that was planned."""
    alignments: list[Int32s]
    skips: list[Skip]


def count(plan: Plan, selection: Selection, placing: Placing) -> tuple[Selection, Int64s]:
    """Skip the utterances that are too short for a chunk, and count the chunks of the rest."""
    tolerant = dataclasses.replace(selection, tolerated=(TOO_SHORT,))
    return tolerant.with_counts(lambda name, frames, _: len(placing.plan(name, frames)))


def make(job: SpillJob, making: Making) -> None:
    keep_freed_memory()
    catalog, key = job.catalog, derive_key(making.placing.seed, "chunk order")
    pdfs, counts = np.array(catalog.plan.pdfs), job.holdout.training_examples()
    firsts = np.cumsum(counts) - counts
    chunks, skips = bytearray(), []

    def listed(utterances: Iterable[int]) -> Iterator[_Examples]:
        for batch in grouped(utterances, catalog.frames.item, _BATCH_FRAMES):
            yield (examples := _examples(catalog, batch, making))
            chunks.extend(examples.chunks.tobytes())
            skips.extend(examples.skips)

    for block, planned, alignments, _ in listed(share[0] for share in job.utterances()):
        numbers = firsts[planned["utterance"][0]] + np.arange(len(planned))
        places, is_made = permute(key, job.places, numbers), planned["outcome"] == MADE
        job.spill.add(block, places[is_made])
        job.spill.drop(places[~is_made])
        if alignments:
            labels = pdfs[np.concatenate(alignments)]
            job.label_weights += np.bincount(labels, minlength=len(job.label_weights))
    # Held-out utterances are made too, so that their losses are listed.
    for _ in listed(job.holdout.validation[job.number - 1 :: job.jobs].tolist()):
        pass
    save_arrays(FILES.chunks(job.number), chunks=np.frombuffer(chunks, CHUNK))
    write_skips(FILES.job_skips(job.number), {FILES.name: skips})


def make_diagnostic(
    catalog: Catalog, utterance: int, numbers: Int64s, making: Making
) -> RecordBlock:
    examples = _examples(catalog, [utterance], making)
    return examples.block if examples.skips else take(examples.block, numbers)


@functools.lru_cache(maxsize=1)
def _prepared(catalog: Catalog, making: Making) -> tuple[SupervisionCutter, GradientCheck]:
    """The model is read once for each catalog, and so for each job."""
    cutter = making.cutter()
    options = PosteriorOptions(criterion="mmi", acoustic_scale=making.splitter.acoustic_scale)
    return cutter, GradientCheck(cutter.transitions, options)


def _examples(catalog: Catalog, utterances: list[int], making: Making) -> _Examples:
    """Each stage takes all the utterances before the next starts, which is quicker."""
    cutter, check = _prepared(catalog, making)
    names = {each: catalog.key(each) for each in utterances}
    plans = {each: making.placing.plan(names[each], catalog.frames.item(each)) for each in names}
    alignments = {each: catalog.alignment(each) for each in utterances}
    wholes = [COMPACT_LATTICE.decode(catalog.stored(lattices.name, each)) for each in utterances]
    supervisions, skips = {}, []
    for each, lattice in zip(utterances, wholes, strict=True):
        try:
            with catalog.blame(lattices.name, each):
                made = cutter.cut(alignments[each], lattice, plans[each])
                if making.test:
                    check.compare(alignments[each], lattice, plans[each], made)
            supervisions[each] = made
        except UnusableUtteranceError as error:
            skips.append(Skip(names[each], error.reason, str(error)))
    inputs = {each: (catalog.features(each), catalog.ivectors(each)) for each in supervisions}
    blocks, period = [], catalog.plan.ivector_period or 1
    for each, (features, ivectors) in inputs.items():
        try:
            block = build_examples(
                names[each],
                plans[each],
                features,
                supervisions[each],
                ivectors=ivectors,
                ivector_period=period,
                compress=making.compress,
            )
        except EgsmithError:
            # Naming the file is too slow to do for every utterance.
            with catalog.blame("features", each):
                raise
        blocks.append(block)
    block, chunks = RecordBlock.concatenate(blocks), list_chunks(list(plans.values()), utterances)
    is_made = np.isin(chunks["utterance"], list(supervisions))
    chunks["outcome"][~is_made] = UNSUPERVISED
    chunks["checksum"][is_made] = block.checksums()
    return _Examples(block, chunks, [alignments[each] for each in supervisions], skips)


def example_size(plan: Plan, frames: float, chunking: ChunkOptions, compress: bool) -> ExampleSize:
    size = nnet3.example_size(plan, frames, chunking, compress)
    more = _USUAL_LATTICE_BYTES * size.frames / chunking.frame_subsampling_factor
    return size._replace(bytes=size.bytes + more, cause=in_own_keys(size.cause))

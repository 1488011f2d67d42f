"""Counting, sizing and making nnet3 discriminative examples."""

import contextlib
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
from egsmith.examples.chain.building import PlannedUtterance, build_batch
from egsmith.examples.nnet3.chunks import TOO_SHORT, ChunkPlan
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.examples.nnet3_discriminative.building import FRAMING, build_examples
from egsmith.examples.nnet3_discriminative.cutting import LatticeFields, SupervisionCutter
from egsmith.examples.nnet3_discriminative.gradient import GradientCheck
from egsmith.examples.nnet3_discriminative.options import SplitterOptions
from egsmith.features.plan import Plan
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.blocks import RecordBlock, grouped
from egsmith.io.streams import take
from egsmith.jit.buffers import as_array
from egsmith.lattice.binary import unpack_compact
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

_BATCH_FRAMES = 1 << 14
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
    counted = placing.counter()
    return tolerant.with_counts(lambda name, frames, _: counted(name, frames))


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
        if not is_made.all():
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
    """Each stage takes all the utterances before the next starts, which is quicker.

    If one has a fault, they are made one by one, which names it or skips it.
    """
    names = [catalog.key(each) for each in utterances]
    plans = list(map(making.placing.plan, names, catalog.frames[utterances].tolist()))
    alignments = [catalog.alignment(each) for each in utterances]
    chunks, block, skips = list_chunks(plans, utterances), None, {}
    # Joining a long utterance to others would only copy it.
    if not making.test and catalog.frames[utterances].sum() <= 2 * _BATCH_FRAMES:
        with contextlib.suppress(EgsmithError):
            block = _records(catalog, utterances, names, plans, alignments, making)
    if block is None:
        blocks = []
        for each, name, plan, alignment in zip(utterances, names, plans, alignments, strict=True):
            try:
                blocks.append(_records_of_one(catalog, each, plan, alignment, making))
            except UnusableUtteranceError as error:
                skips[each] = Skip(name, error.reason, str(error))
                chunks["outcome"][chunks["utterance"] == each] = UNSUPERVISED
        block = RecordBlock.concatenate(blocks)
    chunks["checksum"][chunks["outcome"] == MADE] = block.checksums()
    kept = [ids for each, ids in zip(utterances, alignments, strict=True) if each not in skips]
    return _Examples(block, chunks, kept, list(skips.values()))


def _records(
    catalog: Catalog,
    utterances: list[int],
    names: list[str],
    plans: list[ChunkPlan],
    alignments: list[Int32s],
    making: Making,
) -> RecordBlock:
    stored = [catalog.stored(lattices.name, each) for each in utterances]
    cutter, _ = _prepared(catalog, making)
    supervisions = cutter.cut_batch(alignments, list(map(_lattice_fields, stored)), plans)
    features = [catalog.features(each) for each in utterances]
    ivectors = [catalog.ivectors(each) for each in utterances]
    return build_batch(
        list(map(PlannedUtterance, names, plans, features, ivectors, [None] * len(names))),
        supervisions,
        framing=FRAMING,
        ivector_period=catalog.plan.ivector_period or 1,
        compress=making.compress,
    )


def _lattice_fields(stored: bytes) -> LatticeFields:
    """The usual type of lattice needs no reader."""
    if (fields := unpack_compact(as_array(stored)))[0]:
        return fields
    lattice = COMPACT_LATTICE.decode(stored)
    return lattice.num_states, lattice.start, lattice.arcs, lattice.costs, lattice.transition_ids


def _records_of_one(
    catalog: Catalog, utterance: int, plan: ChunkPlan, alignment: Int32s, making: Making
) -> RecordBlock:
    cutter, check = _prepared(catalog, making)
    lattice = COMPACT_LATTICE.decode(catalog.stored(lattices.name, utterance))
    with catalog.blame(lattices.name, utterance):
        supervisions = cutter.cut(alignment, lattice, plan)
        if making.test:
            check.compare(alignment, lattice, plan, supervisions)
    features, ivectors = catalog.features(utterance), catalog.ivectors(utterance)
    with catalog.blame("features", utterance):
        return build_examples(
            catalog.key(utterance),
            plan,
            features,
            supervisions,
            ivectors=ivectors,
            ivector_period=catalog.plan.ivector_period or 1,
            compress=making.compress,
        )


def example_size(plan: Plan, frames: float, chunking: ChunkOptions, compress: bool) -> ExampleSize:
    size = nnet3.example_size(plan, frames, chunking, compress)
    more = _USUAL_LATTICE_BYTES * size.frames / chunking.frame_subsampling_factor
    return size._replace(bytes=size.bytes + more, cause=in_own_keys(size.cause))

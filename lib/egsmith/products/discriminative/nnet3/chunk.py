"""Counting, sizing and making nnet3 discriminative examples."""

import dataclasses
import functools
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
from egsmith.examples.nnet3_discriminative.options import SplitterOptions
from egsmith.features.plan import Plan
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.blocks import RecordBlock
from egsmith.io.streams import take
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.process import keep_freed_memory
from egsmith.products.chain.chunk_list import CHUNK, UNSUPERVISED, list_chunks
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

_USUAL_LATTICE_BYTES = 80
"""For each supervised frame, beyond an nnet3 example's label. `check` measures the real figure."""


@dataclass(frozen=True)
class Making:
    """All that the examples are made from, beside the catalog. `model` is a full path."""

    placing: Placing
    splitter: SplitterOptions
    model: str
    compress: bool

    def cutter(self) -> SupervisionCutter:
        return SupervisionCutter(read_transition_model(Path(self.model)), self.splitter)


class _Examples(NamedTuple):
    """Those of one utterance. There are none if it has a `skip`."""

    block: RecordBlock
    chunks: NDArray[Any]
    """A CHUNK for each that was planned."""
    alignment: Int32s
    skip: Skip | None = None


def count(plan: Plan, selection: Selection, placing: Placing) -> tuple[Selection, Int64s]:
    """Skip the utterances that are too short for a chunk, and count the chunks of the rest."""
    tolerant = dataclasses.replace(selection, tolerated=(TOO_SHORT,))
    return tolerant.with_counts(lambda name, frames, _: len(placing.plan(name, frames)))


def make(job: SpillJob, making: Making) -> None:
    keep_freed_memory()
    key, pdfs = derive_key(making.placing.seed, "chunk order"), np.array(job.catalog.plan.pdfs)
    chunks, skips = bytearray(), []

    def listed(utterance: int) -> _Examples:
        examples = _examples(job.catalog, utterance, making)
        chunks.extend(examples.chunks.tobytes())
        skips.extend([examples.skip] if examples.skip else [])
        return examples

    for utterance, first, end in job.utterances():
        examples, places = listed(utterance), permute(key, job.places, np.arange(first, end))
        if examples.skip:
            job.spill.drop(places)
        else:
            job.spill.add(examples.block, places)
            job.label_weights += np.bincount(
                pdfs[examples.alignment], minlength=len(job.label_weights)
            )
    # Held-out utterances are made too, so that their losses are listed.
    for utterance in job.holdout.validation[job.number - 1 :: job.jobs].tolist():
        listed(utterance)
    save_arrays(FILES.chunks(job.number), chunks=np.frombuffer(chunks, CHUNK))
    write_skips(FILES.job_skips(job.number), {FILES.name: skips})


def make_diagnostic(
    catalog: Catalog, utterance: int, numbers: Int64s, making: Making
) -> RecordBlock:
    examples = _examples(catalog, utterance, making)
    return examples.block if examples.skip else take(examples.block, numbers)


@functools.lru_cache(maxsize=1)
def _cutter(catalog: Catalog, making: Making) -> SupervisionCutter:
    """The model is read once for each catalog, and so for each job."""
    return making.cutter()


def _examples(catalog: Catalog, utterance: int, making: Making) -> _Examples:
    name, cutter = catalog.key(utterance), _cutter(catalog, making)
    plan = making.placing.plan(name, catalog.frames.item(utterance))
    chunks, alignment = list_chunks([plan], [utterance]), catalog.alignment(utterance)
    stored = catalog.stored(lattices.name, utterance)
    try:
        with catalog.blame(lattices.name, utterance):
            supervisions = cutter.cut(alignment, COMPACT_LATTICE.decode(stored), plan)
    except UnusableUtteranceError as error:
        chunks["outcome"] = UNSUPERVISED
        skip = Skip(name, error.reason, str(error))
        return _Examples(RecordBlock.join([]), chunks, alignment, skip)
    features, ivectors = catalog.features(utterance), catalog.ivectors(utterance)
    try:
        block = build_examples(
            name,
            plan,
            features,
            supervisions,
            ivectors=ivectors,
            ivector_period=catalog.plan.ivector_period or 1,
            compress=making.compress,
        )
    except EgsmithError:
        with catalog.blame("features", utterance):
            raise
    chunks["checksum"] = block.checksums()
    return _Examples(block, chunks, alignment)


def example_size(plan: Plan, frames: float, chunking: ChunkOptions, compress: bool) -> ExampleSize:
    size = nnet3.example_size(plan, frames, chunking, compress)
    more = _USUAL_LATTICE_BYTES * size.frames / chunking.frame_subsampling_factor
    return size._replace(bytes=size.bytes + more, cause=in_own_keys(size.cause))

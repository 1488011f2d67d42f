"""Counting, sizing and making chain examples."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Floats, Int64s
from egsmith.errors import EgsmithError, UnusableUtteranceError
from egsmith.examples.chain.building import build_examples
from egsmith.examples.chain.example import LEAST_FRAMES
from egsmith.examples.nnet3.chunks import TOO_SHORT
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.experiment.files import Experiment
from egsmith.features.plan import Plan
from egsmith.fst.codec import FST
from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.io.blocks import RecordBlock
from egsmith.io.codec import read_object
from egsmith.io.matrices import VECTOR
from egsmith.io.streams import take
from egsmith.process import keep_freed_memory
from egsmith.products.chain import files
from egsmith.products.chain.chunk_list import CHUNK, MADE, plan_utterance
from egsmith.products.chain.e2e.supervising import EndToEndSettings
from egsmith.products.chain.graphs import lattice_transitions, stored_model
from egsmith.products.chain.options import FILES, ChainInputs, Cutting, Supervising, in_own_keys
from egsmith.products.chain.supervising import (
    ChunkSupervisor,
    CorpusSupervisor,
    SupervisedBatch,
    Supervisor,
    supervise_batches,
)
from egsmith.products.nnet3 import chunk as nnet3
from egsmith.progress import tracked
from egsmith.randomness import derive_key, permute
from egsmith.shards.catalog import Catalog
from egsmith.shards.selection import Selection
from egsmith.shards.skips import Skip, write_skips
from egsmith.shards.stored import load_settings, save_arrays
from egsmith.steps.output_size import ExampleSize
from egsmith.steps.shuffle import SpillJob

_MOST_FRAMES_REMEMBERED = 1000

_USUAL_GRAPH_BYTES = 45
"""For each supervised frame, from the lattice of a transcript. `check` measures the real figure."""
# nnet3's size counts a label for each supervised frame, where this one has a weight and an index.
_LABEL_BYTES, _WEIGHT_BYTES = 24, 5
_GRAPH_HEADER_BYTES = 120


@dataclass(frozen=True)
class ChainSettings:
    """All that chain examples are made from, beside the catalog and the graphs.

    Runs store it, so its fields and theirs are part of the format.
    """

    cutting: Cutting
    supervising: Supervising
    lattice_model: bytes
    """The transition model of the numerator lattices, in Kaldi's binary form."""
    other_models: dict[str, bytes] = field(default_factory=dict)
    """Those of the corpora whose lattices are of another model than the first one's."""

    def supervisor(self, folder: Path) -> Supervisor:
        """With the tree and the graphs that the rule `graphs` has left in `folder`."""
        normalization = read_object(folder / files.NORMALIZATION, FST)
        lattice_model = TRANSITION_MODEL.decode(self.lattice_model)
        first = ChunkSupervisor(
            lattice_model, stored_model(folder), normalization, self.supervising
        )
        others = {name: TRANSITION_MODEL.decode(each) for name, each in self.other_models.items()}
        return CorpusSupervisor(first, others)


def stored_settings(path: Path) -> ChainSettings | EndToEndSettings:
    is_e2e = "lengths" in load_settings(path, dict)
    return load_settings(path, EndToEndSettings) if is_e2e else load_settings(path, ChainSettings)


def collect(
    corpora: dict[str, ChainInputs], cutting: Cutting, supervising: Supervising
) -> ChainSettings:
    models = {
        name: TRANSITION_MODEL.encode(lattice_transitions(Experiment(inputs)))
        for name, inputs in corpora.items()
    }
    first = next(iter(models.values()))
    others = {name: model for name, model in models.items() if model != first}
    return ChainSettings(cutting, supervising, first, others)


class _Examples(NamedTuple):
    """Those of a few utterances."""

    block: RecordBlock
    chunks: NDArray[Any]
    """A CHUNK for each that was planned."""
    skips: list[Skip]


def count(plan: Plan, selection: Selection, cutting: Cutting) -> tuple[Selection, Int64s]:
    """Skip the utterances that are too short for a chunk, and count the chunks of the rest."""
    least = LEAST_FRAMES * cutting.chunks.frame_subsampling_factor

    def chunks(name: str, frames: int, labels: int) -> int:
        try:
            return len(plan_utterance(name, frames, labels, cutting))
        except UnusableUtteranceError as error:
            if frames < least or cutting.keep_short:
                raise
            remedy = "a narrower width in frames-per-eg would keep it, as would keep-short"
            raise UnusableUtteranceError(f"{error}; {remedy}", error.reason) from None

    return dataclasses.replace(selection, tolerated=(TOO_SHORT,)).with_counts(chunks)


def count_whole(plan: Plan, selection: Selection) -> tuple[Selection, Int64s]:
    """Padding makes an example of any utterance, however short."""
    return selection, np.ones(len(selection.utterances), np.int64)


def make(job: SpillJob, compress: bool) -> None:
    keep_freed_memory()
    key = derive_key(_prepared(job.catalog)[0].seed, "chunk order")
    counts = job.holdout.training_examples()
    firsts = np.cumsum(counts) - counts
    chunks, skips = bytearray(), []
    for examples in _examples(job.catalog, (share[0] for share in job.utterances()), compress):
        chunks += examples.chunks.tobytes()
        skips += examples.skips
        numbers = firsts[examples.chunks["utterance"][0]] + np.arange(len(examples.chunks))
        places, is_made = permute(key, job.places, numbers), examples.chunks["outcome"] == MADE
        job.spill.add(examples.block, places[is_made])
        job.spill.drop(places[~is_made])
    # Held-out utterances are made too, so that their losses are listed.
    for examples in _examples(job.catalog, _share(job, job.holdout.validation), compress):
        chunks += examples.chunks.tobytes()
        skips += examples.skips
    planned, remade = np.frombuffer(chunks, CHUNK), _remade_for_diagnostics(job, compress)
    save_arrays(FILES.chunks(job.number), chunks=planned, remade=remade)
    write_skips(FILES.job_skips(job.number), {FILES.name: skips})


def make_diagnostic(
    catalog: Catalog, utterance: int, numbers: Int64s, compress: bool
) -> RecordBlock:
    is_short = catalog.frames[utterance] <= _MOST_FRAMES_REMEMBERED
    examples = (_remembered if is_short else _of_utterance)(catalog, utterance, compress)
    made = np.flatnonzero(examples.chunks["outcome"] == MADE)
    return take(examples.block, np.flatnonzero(np.isin(made, numbers)))


def _of_utterance(catalog: Catalog, utterance: int, compress: bool) -> _Examples:
    (examples,) = _examples(catalog, [utterance], compress)
    return examples


# The diagnostic sets and the combine set draw on the same few hundred utterances.
_remembered = functools.lru_cache(maxsize=600)(_of_utterance)


def given_weights(catalog: Catalog, utterance: int) -> Floats | None:
    """The utterance's entry in any `deriv-weights`, times the weight of its corpus.

    A supervision has a weight of its own, but Kaldi cannot merge examples that differ in that.
    """
    weight = np.float32(catalog.corpus(utterance).weight)
    if catalog.has(files.deriv_weights.name, utterance):
        return weight * VECTOR.decode(catalog.stored(files.deriv_weights.name, utterance))
    return None if weight == 1 else np.full(catalog.frames.item(utterance), weight)


def _remade_for_diagnostics(job: SpillJob, compress: bool) -> NDArray[Any]:
    """With online CMVN, the training subset's chunks have other bytes there than in training."""
    chunks = [np.zeros(0, CHUNK)]
    if job.catalog.plan.pipeline.needs_histories:
        with Catalog(FILES.work, for_diagnostics=True) as catalog:
            subset = _share(job, job.holdout.train_subset)
            chunks += [examples.chunks for examples in _examples(catalog, subset, compress)]
    return np.concatenate(chunks)


def _share(job: SpillJob, utterances: Int64s) -> list[int]:
    share: list[int] = utterances[job.number - 1 :: job.jobs].tolist()
    return share


@functools.lru_cache(maxsize=1)
def _prepared(catalog: Catalog) -> tuple[Cutting, Supervisor]:
    """From the stored settings, as for a dataset. It is done once for each catalog, and so job."""
    settings = stored_settings(FILES.settings)
    return settings.cutting, settings.supervisor(FILES.work)


def _examples(catalog: Catalog, utterances: Iterable[int], compress: bool) -> Iterator[_Examples]:
    cutting, supervisor = _prepared(catalog)
    for batch in supervise_batches(supervisor, catalog, utterances, cutting):
        block = _records(catalog, batch, compress=compress)
        batch.chunks["checksum"][batch.chunks["outcome"] == MADE] = block.checksums()
        yield _Examples(block, batch.chunks, batch.skips)


def _records(catalog: Catalog, batch: SupervisedBatch, *, compress: bool) -> RecordBlock:
    kept = [number for number, each in enumerate(batch.supervisions) if len(each.data)]
    utterances = [batch.utterances[number] for number in kept]
    inputs = [(catalog.features(each), catalog.ivectors(each)) for each in utterances]
    blocks = []
    for number, utterance, (features, ivectors) in zip(kept, utterances, inputs, strict=True):
        weights = given_weights(catalog, utterance)
        try:
            block = build_examples(
                batch.names[number],
                batch.plans[number],
                features,
                batch.supervisions[number],
                ivectors=ivectors,
                ivector_period=catalog.plan.ivector_period or 1,
                deriv_weights=weights,
                compress=compress,
            )
        except EgsmithError:
            # Naming the file is too slow to do for every utterance.
            with catalog.blame("features", utterance):
                raise
        blocks.append(block)
    return RecordBlock.concatenate(blocks)


def example_size(plan: Plan, frames: float, chunking: ChunkOptions, compress: bool) -> ExampleSize:
    size = nnet3.example_size(plan, frames, chunking, compress)
    supervised = size.frames / chunking.frame_subsampling_factor
    more = _GRAPH_HEADER_BYTES + supervised * (_USUAL_GRAPH_BYTES + _WEIGHT_BYTES - _LABEL_BYTES)
    return size._replace(bytes=size.bytes + more, cause=in_own_keys(size.cause))


def try_chunks(jobs: int, job: int) -> None:
    """Make every chunk's graph and keep none, so that a run without archives knows its losses."""
    chunks, skips = bytearray(), []
    with Catalog(FILES.work) as catalog:
        cutting, supervisor = _prepared(catalog)
        utterances = tracked(catalog.share(job, jobs), "utterances")
        for made in supervise_batches(supervisor, catalog, utterances, cutting):
            chunks += made.chunks.tobytes()
            skips += made.skips
    save_arrays(FILES.trial_chunks(job), chunks=np.frombuffer(chunks, CHUNK))
    write_skips(FILES.trial_job_skips(job), {FILES.name: skips})

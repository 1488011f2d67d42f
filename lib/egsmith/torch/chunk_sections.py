"""What differs between the chunks of `chain:` and `nnet3:`: their places and their targets."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from egsmith.arrays import Float32s, Int32s, Int64s
from egsmith.errors import DataError
from egsmith.examples.chain.chunks import frame_weights, plan_chain_chunks, supervised_ranges
from egsmith.examples.chain.example import Supervision
from egsmith.examples.nnet3.chunk_labels import chunk_labels
from egsmith.examples.nnet3.chunks import ChunkPlan, plan_chunks
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.products.chain import chunk_list, files
from egsmith.products.chain.chunk import given_weights
from egsmith.products.chain.facts import Account
from egsmith.products.chain.settings import ChainSettings
from egsmith.products.chain.supervising import ChunkSupervisor
from egsmith.products.nnet3 import chunk as nnet3
from egsmith.shards.catalog import Catalog
from egsmith.shards.skips import Skip
from egsmith.shards.stored import load_document, load_settings, settings_fingerprint
from egsmith.torch.batches import ChainBatch, Nnet3Batch, padded_labels

Target = TypeVar("Target")
TargetReader = Callable[[int, ChunkPlan], tuple[Sequence[Target | None], list[Skip]]]
"""Gives the target of each of an utterance's chunks, and the reasons for those that have none."""


class Section(Protocol[Target]):
    """It is made from a run's stored settings, and can be pickled."""

    product: ClassVar[str]
    buffer_size: ClassVar[int]
    options: ChunkOptions

    def __init__(self, settings: Path) -> None: ...

    def lengths(self, catalog: Catalog) -> Int64s:
        """The frames of each utterance that chunks may cover."""

    def key(self, name: str) -> int:
        """That with which the recipe cuts an utterance."""

    def plan(self, length: int, key: int) -> ChunkPlan: ...

    def reader(self, catalog: Catalog) -> TargetReader[Target]: ...

    def weightless(self, target: Target) -> Target:
        """The same target, to which no loss pays attention."""

    def batch(
        self, features: dict[str, Tensor], targets: list[Target], indexes: dict[str, Tensor]
    ) -> ChainBatch | Nnet3Batch: ...


class _ChainTarget(NamedTuple):
    supervision: Supervision
    deriv_weights: Float32s
    name: str


class ChainSection:
    product: ClassVar[str] = files.NAME
    buffer_size: ClassVar[int] = 5_000

    def __init__(self, settings: Path) -> None:
        self._folder = settings.parent
        self._settings = load_settings(settings, ChainSettings)
        self._cutting = self._settings.cutting
        self.options = self._cutting.chunks
        self._check_losses_were_allowed(settings_fingerprint(settings))

    def _check_losses_were_allowed(self, fingerprint: str) -> None:
        """The settings are stored first, so a run that then loses too much leaves them behind."""
        accounts = (self._folder / path.name for path in (files.TRIAL_ACCOUNT, files.ACCOUNT))
        passed = (load_document(path, Account).settings for path in accounts if path.is_file())
        if fingerprint not in passed:
            raise DataError(
                f"{self._folder}: its last run has failed or not finished, so these chunks may "
                "lose more than max-lost allows; run `egsmith run CONFIG shards`"
            )

    def lengths(self, catalog: Catalog) -> Int64s:
        return chunk_list.usable_frames(catalog.frames, catalog.utterances["labels"], self._cutting)

    def key(self, name: str) -> int:
        return chunk_list.chunk_key(name, self._cutting)

    def plan(self, length: int, key: int) -> ChunkPlan:
        return plan_chain_chunks(length, self.options, key, keep_short=self._cutting.keep_short)

    def reader(self, catalog: Catalog) -> TargetReader[_ChainTarget]:
        lattice_model = TRANSITION_MODEL.decode(self._settings.lattice_model)
        supervisor = ChunkSupervisor.of_run(self._folder, lattice_model, self._settings.supervising)
        factor, seed = self.options.frame_subsampling_factor, self._cutting.seed

        def read(utterance: int, plan: ChunkPlan) -> tuple[list[_ChainTarget | None], list[Skip]]:
            graphs, _, skips = supervisor.supervise_utterance(catalog, utterance, plan, seed)
            given = given_weights(catalog, utterance)
            with catalog.blame("features" if given is None else "deriv_weights", utterance):
                weights = frame_weights(plan, given)
            stem = f"{self._folder}: example {catalog.key(utterance)}"
            targets: list[_ChainTarget | None] = []
            for graph, (first, size) in zip(graphs, supervised_ranges(plan).tolist(), strict=True):
                own, name = weights[first : first + size], f"{stem}-{first * factor}"
                targets.append(None if graph is None else _ChainTarget(graph, own, name))
            return targets, skips

        return read

    def weightless(self, target: _ChainTarget) -> _ChainTarget:
        supervision = dataclasses.replace(target.supervision, weight=0.0)
        weights = np.zeros_like(target.deriv_weights)
        return _ChainTarget(supervision, weights, f"{target.name}, repeated with the weight 0")

    def batch(
        self, features: dict[str, Tensor], targets: list[_ChainTarget], indexes: dict[str, Tensor]
    ) -> ChainBatch:
        supervisions, weights, names = map(list, zip(*targets, strict=True))
        deriv_weights = {"output": torch.from_numpy(np.array(weights))}
        return ChainBatch(features, {"output": supervisions}, deriv_weights, indexes, names)


class _Nnet3Target(NamedTuple):
    counts: Int64s
    """The labels on each frame."""
    pdfs: Int32s
    weights: Float32s


class _Nnet3Chunks:
    product: ClassVar[str] = "nnet3_egs"
    buffer_size: ClassVar[int] = 20_000

    def __init__(self, settings: Path) -> None:
        self._settings = load_settings(settings, nnet3.Nnet3Settings)
        self.options = self._settings.chunking

    def lengths(self, catalog: Catalog) -> Int64s:
        return catalog.frames.astype(np.int64)

    def key(self, name: str) -> int:
        return nnet3.chunk_key(name, self._settings.seed)

    def plan(self, length: int, key: int) -> ChunkPlan:
        return plan_chunks(length, self.options, key)


class Nnet3Section(_Nnet3Chunks):
    def reader(self, catalog: Catalog) -> TargetReader[_Nnet3Target]:
        def read(utterance: int, plan: ChunkPlan) -> tuple[list[_Nnet3Target], list[Skip]]:
            labels = chunk_labels(plan, catalog.labels(utterance))
            counts, bounds = np.diff(labels.bounds), labels.bounds.tolist()
            targets = []
            for first, size in supervised_ranges(plan).tolist():
                frames, own = slice(first, first + size), slice(bounds[first], bounds[first + size])
                targets.append(
                    _Nnet3Target(counts[frames], labels.labels[own], labels.weights[own])
                )
            return targets, []

        return read

    def weightless(self, target: _Nnet3Target) -> _Nnet3Target:
        return target._replace(weights=np.zeros_like(target.weights))

    def batch(
        self, features: dict[str, Tensor], targets: list[_Nnet3Target], indexes: dict[str, Tensor]
    ) -> Nnet3Batch:
        counts, pdfs, weights = map(np.concatenate, zip(*targets, strict=True))
        ends = np.cumsum(counts).reshape(len(targets), -1)
        labels = padded_labels(ends - counts.reshape(ends.shape), ends, pdfs, weights)
        return Nnet3Batch(features, {"output": labels}, indexes)


class DenseSection(_Nnet3Chunks):
    """That of `nnet3:` with dense targets."""

    def reader(self, catalog: Catalog) -> TargetReader[Float32s]:
        def read(utterance: int, plan: ChunkPlan) -> tuple[list[Float32s], list[Skip]]:
            targets = nnet3.dense_targets(catalog, utterance, plan)
            ranges = supervised_ranges(plan).tolist()
            # They are copies, so that a chunk in the buffer does not keep its whole utterance.
            return [targets[first : first + size].copy() for first, size in ranges], []

        return read

    def weightless(self, target: Float32s) -> Float32s:
        raise AssertionError("dense targets have no weight, and none of their chunks is dropped")

    def batch(
        self, features: dict[str, Tensor], targets: list[Float32s], indexes: dict[str, Tensor]
    ) -> Nnet3Batch:
        return Nnet3Batch(features | {"output": torch.from_numpy(np.array(targets))}, {}, indexes)

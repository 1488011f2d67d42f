"""Chunks with their targets, cut from a stored run: for `ShardChunks`, but without PyTorch."""

import abc
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from egsmith.arrays import Float32s, Int32s, Int64s
from egsmith.examples.chain.chunks import supervised_ranges
from egsmith.examples.nnet3.chunk_labels import chunk_labels
from egsmith.examples.nnet3.chunks import ChunkPlan, plan_chunks
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.features.plan import Plan
from egsmith.products.nnet3 import chunk
from egsmith.products.nnet3.inputs import target_dim
from egsmith.recipe.product import StoredProduct
from egsmith.shards.catalog import Catalog
from egsmith.shards.layout import ProductFiles
from egsmith.shards.skips import Skip
from egsmith.shards.stored import load_settings, settings_fingerprint

T = TypeVar("T")
Target = TypeVar("Target")
TargetReader = Callable[[int, ChunkPlan], tuple[Sequence[Target | None], list[Skip]]]
"""Gives the target of each of an utterance's chunks, and the reasons for those that have none."""


class StoredChunks(StoredProduct, abc.ABC, Generic[Target]):
    """A product whose examples can be cut anew from the shards. It can be pickled.

    A target is a `FrameLabels`, a `ChainTarget`, or a matrix with a row for each output frame.
    """

    buffer_size: ClassVar[int] = 20_000
    """The default number of chunks that a dataset shuffles at a time."""
    options: ChunkOptions

    def cut_by(self, options: ChunkOptions) -> None:
        self.options, self.frame_subsampling_factor = options, options.frame_subsampling_factor
        self.chunk_sizes = () if options.num_frames == WHOLE_UTTERANCE else options.chunk_sizes

    def load_settings(self, kind: type[T]) -> T:
        path = self.existing(self.files.settings)
        settings_fingerprint(path)  # It refuses the settings of another catalog.
        return load_settings(path, kind)

    def check_ready(self) -> None:
        """Raises if a dataset must not use it."""

    def den_graph(self) -> Path:
        raise AttributeError("only the chunks of the section `chain` have a denominator graph")

    def lengths(self, catalog: Catalog) -> Int64s:
        """The frames of each utterance that chunks may cover."""
        return catalog.frames.astype(np.int64)

    def cut(self, length: int, key: int) -> ChunkPlan:
        return plan_chunks(length, self.options, key)

    @abc.abstractmethod
    def key(self, utterance: str) -> int:
        """The random key with which the recipe cuts an utterance."""

    @abc.abstractmethod
    def reader(self, catalog: Catalog) -> TargetReader[Target]: ...


class FrameLabels(NamedTuple):
    """The pdfs and weights of a chunk's output frames, end to end."""

    counts: Int64s
    """The labels on each frame."""
    pdfs: Int32s
    weights: Float32s

    def weightless(self) -> "FrameLabels":
        return self._replace(weights=np.zeros_like(self.weights))


class Nnet3Chunks(StoredChunks[FrameLabels | Float32s]):
    def __init__(self, root: Path, files: ProductFiles, plan: Plan) -> None:
        super().__init__(root, files, plan)
        self._settings = self.load_settings(chunk.Nnet3Settings)
        self.cut_by(self._settings.chunking)

    def key(self, utterance: str) -> int:
        return chunk.chunk_key(utterance, self._settings.seed)

    def reader(self, catalog: Catalog) -> TargetReader[FrameLabels | Float32s]:
        read = _dense_targets if target_dim(catalog.plan) else _frame_labels
        return lambda utterance, plan: (list(read(catalog, utterance, plan)), [])


def _frame_labels(catalog: Catalog, utterance: int, plan: ChunkPlan) -> Iterator[FrameLabels]:
    labels = chunk_labels(plan, catalog.labels(utterance))
    counts, bounds = np.diff(labels.bounds), labels.bounds.tolist()
    for first, size in supervised_ranges(plan).tolist():
        own = slice(bounds[first], bounds[first + size])
        yield FrameLabels(counts[first : first + size], labels.labels[own], labels.weights[own])


def _dense_targets(catalog: Catalog, utterance: int, plan: ChunkPlan) -> Iterator[Float32s]:
    """They are copies, so that a chunk in a buffer does not keep its whole utterance."""
    targets = chunk.dense_targets(catalog, utterance, plan)
    for first, size in supervised_ranges(plan).tolist():
        yield targets[first : first + size].copy()

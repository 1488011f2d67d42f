"""Randomized frames straight from the ingested shards, with no examples on disk."""

import os
from collections.abc import Iterator
from itertools import pairwise, starmap
from pathlib import Path
from typing import Unpack

import numpy as np
import torch

from egsmith.arrays import Float32s, Int64s
from egsmith.digests import short_digest
from egsmith.errors import DataError
from egsmith.jit import kernel
from egsmith.jit.simd import prefetch
from egsmith.jit.unaligned import copy_bytes
from egsmith.products.frames.options import FILES
from egsmith.randomness import derive_key, permute, random_fraction
from egsmith.shards import migration
from egsmith.shards.catalog import Catalog
from egsmith.shards.composed_transforms import ComposedCatalog
from egsmith.shards.holdout import Holdout
from egsmith.torch.batches import FrameBatch
from egsmith.torch.epochs import EpochDataset, Share
from egsmith.torch.options import Context, Part, Reading, check_part
from egsmith.torch.resuming import Identity
from egsmith.torch.spans import LabelReader, Span, load_features

_UTTERANCES_AT_ONCE = 1 << 16
_CACHE_LINE_BYTES = 64


class ShardFrames(EpochDataset[FrameBatch]):
    """Every frame of a run's training or validation utterances, through the feature pipeline.

    An epoch puts the utterances in random order and cuts that sequence into equal shares of
    frames. A worker shuffles its share `buffer_size` frames at a time. The contexts default to
    those of the run's `frames:` section. Each `FrameBatch` has inputs of dimension `input_dim`.
    """

    def __init__(
        self,
        output_dir: str | os.PathLike[str],
        part: Part = "train",
        *,
        left_context: int | None = None,
        right_context: int | None = None,
        **reading: Unpack[Reading],
    ) -> None:
        super().__init__({"buffer_size": 500_000, **reading})
        Context(left_context=left_context, right_context=right_context)
        check_part(part)
        self._root = Path(output_dir).absolute()
        self._folder = self._root / FILES.work
        if not self._has_catalog():
            raise DataError(
                f"{output_dir}: has no catalog of frames: run `egsmith run CONFIG shards` "
                "with a `frames:` section in the config"
            )
        self._held_out = Holdout.load(self._root / FILES.holdout).validation
        self._is_training = part == "train"
        with Catalog(self._folder) as catalog:
            self._fingerprint = catalog.fingerprint()
            self._digest = short_digest((self._fingerprint, self._held_out.tolist()))
            catalog.check_shards("frames")
            plan, frames = catalog.plan, catalog.frames
            held_out = int(frames[self._held_out].sum(dtype=np.int64))
            total = int(frames.sum(dtype=np.int64))
        self.num_frames = total - held_out if self._is_training else held_out
        self.num_pdfs = plan.num_pdfs
        self.input_dim = plan.input_dim
        self.left_context = plan.left_context if left_context is None else left_context
        self.right_context = plan.right_context if right_context is None else right_context
        if self.num_frames == 0:
            raise DataError(f"{output_dir}: has no {part} utterances; see `num-utts-subset`")

    def _identity(self) -> Identity:
        return super()._identity() | {
            "left_context": self.left_context,
            "right_context": self.right_context,
            "part": "train" if self._is_training else "validation",
            "digest of the run": self._digest,
        }

    def _batches(self, share: Share) -> Iterator[FrameBatch]:
        options = self._options
        window = self.left_context + 1 + self.right_context
        features = np.empty((0, self.input_dim), np.float32)
        with self._reopened() as catalog:
            labeller = LabelReader(catalog)
            for number, spans in enumerate(self._buffers(catalog, share)):
                spans.sort()  # The order of the files, and of the speakers.
                lengths = [span.end - span.first for span in spans]
                frames = sum(lengths)
                cuts = [*range(0, frames, options.batch_size), frames]
                if number == 0 and cuts[1] > 1 and self._lacks_a_minibatch(share):
                    cuts.insert(1, cuts[1] // 2)
                if share.skip.takes(len(cuts) - 1):
                    continue
                # Each span is stored with its context, so that a window is one stretch of memory.
                starts = np.repeat((window - 1) * np.arange(len(spans)), lengths)
                order = np.arange(frames)
                starts += order
                if len(features) < (rows := int(starts[-1]) + window):
                    del features
                    features = np.empty((rows + rows // 32, self.input_dim), np.float32)
                load_features(catalog, spans, self.left_context, self.right_context, features)
                if options.shuffle:
                    _shuffle(derive_key(share.seeded_key, "frames", share.index, number), order)
                labels = labeller.load(spans, order)
                for chosen in starmap(slice, pairwise(cuts)):
                    if share.skip.takes():
                        continue
                    places = starts.take(order[chosen])
                    inputs = np.empty((len(places), window, self.input_dim), np.float32)
                    _copy_windows(features, places, inputs)
                    yield FrameBatch(torch.from_numpy(inputs), labels(chosen))

    def _batch_sizes(self, share: Share) -> list[int]:
        start, end = share.of(self.num_frames)
        full, rest = divmod(end - start, self._options.batch_size)
        sizes = [self._options.batch_size] * full + [rest] * (rest > 0)
        if sizes and sizes[0] > 1 and self._lacks_a_minibatch(share):
            half = sizes[0] // 2
            sizes[:1] = half, sizes[0] - half
        return sizes

    def _has_catalog(self) -> bool:
        files = (FILES.catalog_header, FILES.catalog_rows, FILES.holdout)
        return all(migration.stored_path(self._root / file).is_file() for file in files)

    def _reopened(self) -> ComposedCatalog:
        """The catalog that the counts of frames and the held-out utterances were taken from."""
        if self._has_catalog():
            catalog = ComposedCatalog(self._folder)
            if catalog.fingerprint() == self._fingerprint:
                return catalog
        raise DataError(
            f"{self._folder}: has changed since this dataset was made; make the dataset again "
            "once the run has finished"
        )

    def _lacks_a_minibatch(self, share: Share) -> bool:
        """Another share may have one more frame, and ranks in lockstep need equal steps."""
        start, end = share.of(self.num_frames)
        size = self._options.batch_size
        return end - start <= size * ((self.num_frames - 1) // (share.count * size))

    def _buffers(self, catalog: Catalog, share: Share) -> Iterator[list[Span]]:
        """A worker's frames in buffers of whole minibatches, all of about one size."""
        start, end = share.of(self.num_frames)
        batch_size = self._options.batch_size
        batches = -(-(end - start) // batch_size)
        buffers = -(-batches // max(1, self._options.buffer_size // batch_size))
        size = batch_size * -(-batches // max(1, buffers))
        spans: list[Span] = []
        room = size
        for utterance, first, last in self._spans(catalog, share.key, start, end):
            while first < last:
                taken = min(room, last - first)
                spans.append(Span(utterance, first, first + taken))
                first += taken
                room -= taken
                if room == 0:
                    yield spans
                    spans = []
                    room = size
        if spans:
            yield spans

    def _spans(self, catalog: Catalog, key: int, start: int, end: int) -> Iterator[Span]:
        """The frames from `start` up to `end` of the epoch, whose order is never held whole."""
        count = len(catalog) if self._is_training else len(self._held_out)
        key = derive_key(key, "utterances")
        passed = 0
        for first in range(0, count, _UTTERANCES_AT_ONCE):
            if passed >= end:
                return
            numbers = np.arange(first, min(count, first + _UTTERANCES_AT_ONCE))
            if self._options.shuffle:
                numbers = permute(key, count, numbers)
            if self._is_training:
                numbers = numbers[~np.isin(numbers, self._held_out)]
            else:
                numbers = self._held_out[numbers]
            lengths = catalog.frames[numbers].astype(np.int64)
            offsets = passed + np.cumsum(lengths) - lengths
            firsts, ends = np.maximum(start - offsets, 0), np.minimum(end - offsets, lengths)
            yield from map(Span._make, np.stack([numbers, firsts, ends], 1)[firsts < ends].tolist())
            passed += int(lengths.sum())


@kernel
def _shuffle(key: int, values: Int64s) -> None:
    for i in range(1, len(values)):
        j = int(random_fraction(key, i) * (i + 1))
        values[i], values[j] = values[j], values[i]


@kernel
def _copy_windows(features: Float32s, starts: Int64s, windows: Float32s) -> None:
    count, rows, columns = windows.shape
    source = features.reshape(features.size).view(np.uint8)
    target = windows.reshape(windows.size).view(np.uint8)
    row_bytes = 4 * columns
    size = rows * row_bytes
    for i in range(count):
        # Windows lie far apart, so fetch a later one while this one is copied.
        later = starts[min(i + 2, count - 1)] * row_bytes
        for offset in range(0, size + _CACHE_LINE_BYTES, _CACHE_LINE_BYTES):
            prefetch(source, later + offset)
        copy_bytes(target, i * size, source, starts[i] * row_bytes, size)

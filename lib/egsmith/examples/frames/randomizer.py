"""The frame randomizer: utterances in, single-frame examples out in random order."""

from collections.abc import Iterator

import numpy as np

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import located
from egsmith.examples.frames.assembly import PLAN
from egsmith.examples.frames.building import (
    Windows,
    as_features,
    encode_examples,
    examples_per_block,
)
from egsmith.examples.frames.example import FRAME_EXAMPLE, FrameExample
from egsmith.examples.frames.options import RandomizerOptions
from egsmith.examples.frames.sampling import Sampler, add_class_counts, frame_classes
from egsmith.examples.frames.store import FrameStore
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock
from egsmith.io.matrices import StoredMatrix

_FRAMES_AT_ONCE = 1 << 14


class FrameRandomizer:
    """Add utterances, then iterate. Every iteration gives the same examples in the same order.

    Features are held compressed, and examples are made only as they are asked for.
    """

    def __init__(self, options: RandomizerOptions) -> None:
        self.options = options
        self._store = FrameStore(options.num_pdfs)
        self._class_counts = np.zeros(1, np.int64)

    def add(
        self,
        utterance: str,
        features: StoredMatrix,
        posteriors: Posteriors,
        speaker_vector: Float32s | None = None,
    ) -> None:
        """Add frames x dimension features, with the pdf labels of as many frames.

        All utterances need the same dimension, and speaker vectors of the same length or none. If
        it raises, nothing is added.
        """
        with located(f"utterance {utterance}"):
            counts = self._class_counts
            if self.options.frequency_power != 1:
                posteriors.check_labels(self.options.num_pdfs)
                counts = add_class_counts(counts, frame_classes(posteriors))
            self._store.add(features, posteriors, speaker_vector)
            self._class_counts = counts

    @property
    def num_frames(self) -> int:
        return len(self._store)

    def __len__(self) -> int:
        """The number of examples that iterating gives."""
        return self._sampler().count if self.num_frames else 0

    def __iter__(self) -> Iterator[FrameExample]:
        """One example at a time. `blocks` is much the faster for writing."""
        for block in self.blocks():
            for _, encoded in block.items():
                yield FRAME_EXAMPLE.decode(encoded)

    def blocks(self) -> Iterator[RecordBlock]:
        """The examples as binary records, keyed from 0, for `TableWriter.write_block`."""
        if self._store.dimensions is None:
            return
        sampler = self._sampler()
        rows = self.options.left_context + 1 + self.options.right_context
        step = examples_per_block(rows, self._store.dimensions[0])
        order = np.empty(sampler.epoch_size(0), np.min_scalar_type(sampler.total))
        for epoch in range(sampler.epochs):
            self._fill_order(order, sampler, epoch)
            size = sampler.epoch_size(epoch)
            for start in range(0, size, step):
                frames = order[start : min(start + step, size)].astype(np.int64)
                yield self._block(frames, epoch * sampler.total + start, sampler)

    def _sampler(self) -> Sampler:
        return Sampler(self.options, self.num_frames, self._class_counts)

    def _fill_order(self, order: Int64s, sampler: Sampler, epoch: int) -> None:
        before = np.zeros(1, np.int64)
        for first in range(0, sampler.total, _FRAMES_AT_ONCE):
            end = min(first + _FRAMES_AT_ONCE, sampler.total)
            classes = None
            if sampler.weighted:
                classes = frame_classes(self._store.labels(np.arange(first, end)))
            for draws in sampler.draws(
                first, end, classes=classes, counts_before=before, epoch=epoch
            ):
                order[draws.positions - epoch * sampler.total] = draws.frames
            if classes is not None:
                before = add_class_counts(before, classes)

    def _block(self, frames: Int64s, first_key: int, sampler: Sampler) -> RecordBlock:
        left, right = self.options.left_context, self.options.right_context
        inputs = self._store.windows(frames, left, right)
        labels = self._store.labels(frames)
        count, rows, columns = inputs.shape
        numbers = np.arange(count)
        plans = np.zeros(count, PLAN)
        plans["number"] = first_key + numbers
        plans["first_frame"] = numbers
        plans["frames"] = 1
        plans["label_scale"] = (
            sampler.label_scales(frame_classes(labels)) if sampler.weighted else 1
        )
        stacked = as_features(inputs.reshape(-1, columns))
        windows = Windows(stacked, numbers * rows + left, columns, left, right)
        return encode_examples(plans, b"", windows, labels, self._store.speaker_vectors(frames))

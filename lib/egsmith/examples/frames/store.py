"""Utterances held in memory at about one byte an element, from which any frame can be drawn."""

from array import array

import numpy as np
from numpy.typing import ArrayLike

from egsmith.arrays import Bytes, Float32s, Int64s
from egsmith.errors import DataError, OptionError
from egsmith.examples.frames.building import as_features, as_frames, check_utterance
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.compression import CompressedMatrix, Compression, compress
from egsmith.io.matrices import StoredMatrix, dense
from egsmith.io.quantization import HEADER_BYTES, QUANTILE_FORM, decode_rows
from egsmith.jit import kernel
from egsmith.jit.simd import prefetch

_CACHE_LINE_BYTES = 64


class FrameStore:
    """Features, labels and speaker vectors, with frames numbered in the order of adding."""

    def __init__(self, num_pdfs: int | None = None) -> None:
        self.dimensions: tuple[int, int] | None = None
        """Those of the features and of the speaker vectors, once an utterance has been added."""
        self._num_pdfs = num_pdfs
        # These grow in place and in small steps, where doubling would waste memory.
        self._frame_bounds = array("q", [0])
        self._coded = array("B")
        self._vectors = array("f")
        # A frame's one label of weight 1, or else -1 - its number among the other frames.
        self._label_codes = array("i")
        self._other_bounds = array("q", [0])
        self._other_labels = array("i")
        self._other_weights = array("f")

    def __len__(self) -> int:
        return len(self._label_codes)

    def add(
        self, features: StoredMatrix, posteriors: Posteriors, speaker_vector: Float32s | None = None
    ) -> None:
        """Add frames x dimension features. Those already in the `CM` form lose nothing more."""
        values = as_features(
            dense(features) if isinstance(features, CompressedMatrix) else features
        )
        vector = check_utterance(values, posteriors, speaker_vector, self._num_pdfs)
        if values.size == 0:
            raise DataError("has no features")
        rows, columns = values.shape
        expected = self.dimensions or (columns, len(vector))
        check_dimension("features", columns, expected[0])
        check_dimension("a speaker vector", len(vector), expected[1])
        if not (isinstance(features, CompressedMatrix) and features.form == QUANTILE_FORM):
            features = compress(values, Compression.SPEECH_FEATURE)
        self._add_labels(posteriors)
        headers = HEADER_BYTES + 8 * columns
        self._coded.frombytes(features.data[:headers])
        # Row by row, so that a window is one run of memory.
        by_column = np.frombuffer(features.data, np.uint8, offset=headers).reshape(columns, rows)
        self._coded.frombytes(by_column.T.ravel().data)
        self._vectors.frombytes(vector.tobytes())
        self._frame_bounds.append(len(self))
        self.dimensions = expected

    def windows(self, frames: ArrayLike, left_context: int, right_context: int) -> Float32s:
        """Frames x (left context + 1 + right context) x dimension. Edge frames repeat."""
        if left_context < 0 or right_context < 0:
            raise OptionError(
                f"contexts cannot be negative, as in {left_context} and {right_context}"
            )
        chosen = as_frames(frames, len(self))
        columns, _ = self.dimensions or (0, 0)
        utterances = self._utterances(chosen)
        before = np.asarray(self._frame_bounds)[utterances]
        starts = utterances * (HEADER_BYTES + 8 * columns) + before * columns
        windows = np.empty((len(chosen), left_context + 1 + right_context, columns), np.float32)
        _decode(np.asarray(self._coded), starts, chosen - before - left_context, windows)
        return windows

    def speaker_vectors(self, frames: ArrayLike) -> Float32s:
        """Frames x speaker dimension, which may be 0."""
        chosen = as_frames(frames, len(self))
        _, dimension = self.dimensions or (0, 0)
        if dimension == 0:
            return np.empty((len(chosen), 0), np.float32)
        return np.asarray(self._vectors).reshape(-1, dimension)[self._utterances(chosen)]

    def labels(self, frames: ArrayLike) -> Posteriors:
        codes = np.asarray(self._label_codes)[as_frames(frames, len(self))]
        is_other = codes < 0
        if not is_other.any():
            return Posteriors.from_labels(codes)
        others = -1 - codes[is_other]
        held = np.asarray(self._other_bounds)
        sizes = np.ones(len(codes), np.int64)
        sizes[is_other] = held[others + 1] - held[others]
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        labels, weights = np.repeat(codes, sizes), np.ones(bounds[-1], np.float32)
        places = np.flatnonzero(labels < 0)
        sources = places + np.repeat(held[others] - bounds[:-1][is_other], sizes[is_other])
        labels[places] = np.asarray(self._other_labels)[sources]
        weights[places] = np.asarray(self._other_weights)[sources]
        return Posteriors(bounds, labels, weights)

    def _utterances(self, frames: Int64s) -> Int64s:
        return np.searchsorted(np.asarray(self._frame_bounds), frames, "right") - 1

    def _add_labels(self, posteriors: Posteriors) -> None:
        sizes, starts = np.diff(posteriors.bounds), posteriors.bounds[:-1]
        is_other = sizes != 1
        is_other[~is_other] = posteriors.weights[starts[~is_other]] != 1
        if not is_other.any():
            self._label_codes.frombytes(posteriors.labels.tobytes())
            return
        codes = 1 - len(self._other_bounds) - np.cumsum(is_other)
        if codes[-1] < -(2**31):
            raise DataError("memory holds at most 2^31 frames with soft, weighted or no labels")
        codes[~is_other] = posteriors.labels[starts[~is_other]]
        entries = np.repeat(is_other, sizes)
        ends = len(self._other_labels) + np.cumsum(sizes[is_other])
        self._label_codes.frombytes(codes.astype(np.int32).tobytes())
        self._other_bounds.frombytes(ends.tobytes())
        self._other_labels.frombytes(posteriors.labels[entries].tobytes())
        self._other_weights.frombytes(posteriors.weights[entries].tobytes())


def check_dimension(what: str, found: int, earlier: int) -> None:
    if found != earlier:
        raise DataError(f"has {what} of dimension {found}, but earlier utterances have {earlier}")


@kernel
def _decode(coded: Bytes, starts: Int64s, firsts: Int64s, windows: Float32s) -> None:
    count, rows, columns = windows.shape
    headers = HEADER_BYTES + 8 * columns
    for i in range(count):
        # Windows lie far apart, so fetch a later one while this one is decoded.
        later = min(i + 2, count - 1)
        for offset in range(0, headers + _CACHE_LINE_BYTES, _CACHE_LINE_BYTES):
            prefetch(coded, starts[later] + offset)
        for offset in range(0, rows * columns + _CACHE_LINE_BYTES, _CACHE_LINE_BYTES):
            prefetch(coded, starts[later] + headers + firsts[later] * columns + offset)
        decode_rows(coded, starts[i], columns, 1, firsts[i], windows[i])

"""Utterances held in memory at about one byte an element, from which any frame can be drawn."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from egsmith.arrays import Bytes, Float32s, Int64s
from egsmith.errors import DataError, OptionError
from egsmith.examples.frames.building import check_utterance
from egsmith.examples.frames.windows import as_features, as_frames
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.compression import CompressedMatrix, Compression, compress
from egsmith.io.matrices import StoredMatrix, dense
from egsmith.io.quantization import HEADER_BYTES, QUANTILE_FORM, decode_rows
from egsmith.jit import kernel
from egsmith.jit.simd import prefetch

_CACHE_LINE_BYTES = 64


class _Growing:
    """A flat array that grows in place and in small steps, as doubling would waste memory."""

    def __init__(self, dtype: DTypeLike, first: ArrayLike = ()) -> None:
        self._array: NDArray[Any] = np.array(first, dtype)
        self.size = len(self._array)

    def extend(self, values: NDArray[Any]) -> None:
        end = self.size + len(values)
        if end > len(self._array):
            # Safe because no view outlives the call that asks for it.
            self._array.resize(end + end // 64, refcheck=False)
        self._array[self.size : end] = values
        self.size = end

    def view(self) -> NDArray[Any]:
        return self._array[: self.size]


class FrameStore:
    """Features, labels and speaker vectors, with frames numbered in the order of adding."""

    def __init__(self, num_pdfs: int | None = None) -> None:
        self.dimensions: tuple[int, int] | None = None
        """Those of the features and of the speaker vectors, once an utterance has been added."""
        self._num_pdfs = num_pdfs
        self._frame_bounds = _Growing(np.int64, [0])
        self._coded = _Growing(np.uint8)
        self._vectors = _Growing(np.float32)
        # A frame's one label of weight 1, or else -1 - its number among the other frames.
        self._label_codes = _Growing(np.int32)
        self._other_bounds = _Growing(np.int64, [0])
        self._other_labels = _Growing(np.int32)
        self._other_weights = _Growing(np.float32)

    def __len__(self) -> int:
        return self._label_codes.size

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
        coded = np.frombuffer(features.data, np.uint8)
        headers = HEADER_BYTES + 8 * columns
        self._coded.extend(coded[:headers])
        # Row by row, so that a window is one run of memory.
        self._coded.extend(coded[headers:].reshape(columns, rows).T.ravel())
        self._vectors.extend(vector)
        self._frame_bounds.extend(np.array([len(self)]))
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
        before = self._frame_bounds.view()[utterances]
        starts = utterances * (HEADER_BYTES + 8 * columns) + before * columns
        windows = np.empty((len(chosen), left_context + 1 + right_context, columns), np.float32)
        _decode(self._coded.view(), starts, chosen - before - left_context, windows)
        return windows

    def speaker_vectors(self, frames: ArrayLike) -> Float32s:
        """Frames x speaker dimension, which may be 0."""
        chosen = as_frames(frames, len(self))
        _, dimension = self.dimensions or (0, 0)
        if dimension == 0:
            return np.empty((len(chosen), 0), np.float32)
        return self._vectors.view().reshape(-1, dimension)[self._utterances(chosen)]

    def labels(self, frames: ArrayLike) -> Posteriors:
        codes = self._label_codes.view()[as_frames(frames, len(self))]
        is_other = codes < 0
        if not is_other.any():
            return Posteriors.from_labels(codes)
        others = -1 - codes[is_other]
        held = self._other_bounds.view()
        sizes = np.ones(len(codes), np.int64)
        sizes[is_other] = held[others + 1] - held[others]
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        labels, weights = np.repeat(codes, sizes), np.ones(bounds[-1], np.float32)
        places = np.flatnonzero(labels < 0)
        sources = places + np.repeat(held[others] - bounds[:-1][is_other], sizes[is_other])
        labels[places] = self._other_labels.view()[sources]
        weights[places] = self._other_weights.view()[sources]
        return Posteriors(bounds, labels, weights)

    def _utterances(self, frames: Int64s) -> Int64s:
        return np.searchsorted(self._frame_bounds.view(), frames, "right") - 1

    def _add_labels(self, posteriors: Posteriors) -> None:
        sizes, starts = np.diff(posteriors.bounds), posteriors.bounds[:-1]
        is_other = sizes != 1
        is_other[~is_other] = posteriors.weights[starts[~is_other]] != 1
        if not is_other.any():
            self._label_codes.extend(posteriors.labels)
            return
        codes = 1 - self._other_bounds.size - np.cumsum(is_other)
        if codes[-1] < -(2**31):
            raise DataError("memory holds at most 2^31 frames with soft, weighted or no labels")
        codes[~is_other] = posteriors.labels[starts[~is_other]]
        entries = np.repeat(is_other, sizes)
        self._label_codes.extend(codes)
        self._other_bounds.extend(self._other_labels.size + np.cumsum(sizes[is_other]))
        self._other_labels.extend(posteriors.labels[entries])
        self._other_weights.extend(posteriors.weights[entries])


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

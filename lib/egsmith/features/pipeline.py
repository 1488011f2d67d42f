"""The feature pipeline, and running it on an utterance wherever its stored values come from.

Its loops have a fixed order, so every CPU gives the same bytes.
"""

import abc
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Float32s, Float64s, Floats, Int32s, Int64s
from egsmith.errors import DataError
from egsmith.features.online_cmvn import VARIANCE_FLOOR, online_cmvn_of
from egsmith.features.plan import CmvnOptions, DeltaOptions, PipelineSpec, Plan
from egsmith.io.compression import CompressedMatrix
from egsmith.io.matrices import DOUBLE_MATRIX, MATRIX, VECTOR
from egsmith.io.quantization import HEADER_BYTES, QUANTILE_FORM
from egsmith.jit import kernel
from egsmith.jit.simd import WIDTH, load, singles, store

Utterance = TypeVar("Utterance")

_COMPRESSED = b"\0BCM "
# Kaldi writes four stray zeros after an empty matrix.
_MOST_BYTES_IF_EMPTY = len(_COMPRESSED) + HEADER_BYTES + 4


class FeaturePipeline:
    """A `PipelineSpec`, ready to run on features of one dimension."""

    def __init__(self, spec: PipelineSpec, stored_dim: int) -> None:
        self._spec = spec
        self._stored_dim = stored_dim
        self.output_dim = spec.output_dim(stored_dim)
        self._delta_weights = None if spec.deltas is None else _delta_weights(spec.deltas)
        self._only_normalizes = not (spec.splice or spec.deltas or spec.transforms)
        self.context = (0, 0)
        """The stored frames before and after its own that a frame of output depends on."""
        if self._delta_weights is not None:
            reach = self._delta_weights.shape[1] // 2
            self.context = (reach, reach)
        if spec.splice is not None:
            self.context = (spec.splice.left_context, spec.splice.right_context)
            width = spec.splice.left_context + 1 + spec.splice.right_context
            self._lda = _by_input(np.array(spec.lda, np.float32), width * stored_dim)

    def prepare(self, table: str, data: bytes) -> Float32s:
        """An encoded value of one of the spec's `tables`, as `apply` takes it."""
        if table == "cmvn":
            return _normalization(DOUBLE_MATRIX.decode(data), self._spec.cmvn, self._stored_dim)
        transform = MATRIX.decode(data)
        dim = self._stored_dim if self._spec.transforms == "raw_transforms" else self.output_dim
        if transform.shape not in ((dim, dim), (dim, dim + 1)):
            rows, columns = transform.shape
            raise DataError(f"the transform is {rows} x {columns}, but the features have {dim}")
        return _by_input(transform, dim)

    def apply(
        self,
        stored: Float32s,
        cmvn: Float32s | None,
        transform: Float32s | None,
        rows: Int32s | Int64s | None = None,
    ) -> Float32s:
        """The output for the frames `rows`, or for all. `cmvn` and `transform` are prepared."""
        spec = self._spec
        if stored.shape[1] != self._stored_dim:
            raise DataError(f"has dimension {stored.shape[1]}, but others have {self._stored_dim}")
        features = stored if cmvn is None else _normalize(stored, cmvn)
        if rows is None and self._only_normalizes:
            return features
        rows = np.arange(len(stored)) if rows is None else np.ascontiguousarray(rows, np.int64)
        if transform is not None and spec.transforms == "raw_transforms":
            features = _mapped(features, np.arange(len(features)), 0, transform, self._stored_dim)
        if spec.splice is not None:
            features = _mapped(features, rows, spec.splice.left_context, self._lda, self.output_dim)
        elif self._delta_weights is not None:
            features = _add_deltas(features, rows, self._delta_weights)
        else:
            features = features.take(rows, axis=0, mode="clip")
        if transform is not None and spec.transforms == "transforms":
            features = _mapped(features, np.arange(len(rows)), 0, transform, self.output_dim)
        return features


def _decoded(stored: bytes) -> Float32s:
    """`MATRIX.decode`. For a short utterance, a reader would take longer than the values do."""
    if stored.startswith(_COMPRESSED) and len(stored) > _MOST_BYTES_IF_EMPTY:
        return CompressedMatrix(QUANTILE_FORM, stored[len(_COMPRESSED) :]).decompress()
    return MATRIX.decode(stored)


def _by_input(matrix: Float32s, input_dim: int) -> Float32s:
    """A linear or affine transform with a row for each input, and last a row of offsets."""
    weights = np.zeros((input_dim + 1, len(matrix)), np.float32)
    weights[: matrix.shape[1]] = matrix.T
    return in_lanes(weights)


def _mapped(features: Float32s, rows: Int64s, left: int, weights: Float32s, dim: int) -> Float32s:
    output = np.empty((len(rows), dim), np.float32)
    if len(rows):
        splice_and_map(features, rows, left, weights, output)
    return output


def _normalization(stats: Float64s, options: CmvnOptions, dim: int) -> Float32s:
    """A speaker's statistics as two rows: a scale and an offset."""
    if stats.shape not in ((2, dim + 1), (1 + options.norm_vars, dim + 1)):
        rows, columns = stats.shape
        raise DataError(f"the CMVN statistics are {rows} x {columns}, not 2 x {dim + 1}")
    count = stats[0, dim]
    if count < 1:
        raise DataError(f"the CMVN statistics count {count:g} frames, which is too few")
    mean = stats[0, :dim] / count
    scale = np.ones(dim)
    if options.norm_vars:
        scale /= np.sqrt(np.maximum(stats[1, :dim] / count - mean * mean, VARIANCE_FLOOR))
    normalization = np.array([scale, -mean * scale], np.float32)
    if options.skip_dims:
        normalization[:, options.skip_dims] = [[1], [0]]
    return normalization


def _delta_weights(options: DeltaOptions) -> Float32s:
    """For each order, the weight of each frame around the current one."""
    window = options.delta_window
    reach = options.delta_order * window
    ramp = np.arange(-window, window + 1)
    weights = np.zeros((options.delta_order + 1, 2 * reach + 1), np.float32)
    taps = np.ones(1, object)  # Whole numbers, which are exact.
    for order in range(options.delta_order + 1):
        first = reach - order * window
        weights[order, first : first + len(taps)] = taps / int(ramp @ ramp) ** order
        taps = np.convolve(taps, ramp.astype(object))
    return weights


@kernel
def _normalize(features: Float32s, normalization: Float32s) -> Float32s:
    output = np.empty(features.shape, np.float32)
    for row in range(len(features)):
        for i in range(features.shape[1]):
            output[row, i] = features[row, i] * normalization[0, i] + normalization[1, i]
    return output


@kernel
def _add_deltas(features: Float32s, rows: Int64s, weights: Float32s) -> Float32s:
    frames, dim = features.shape
    orders, width = weights.shape
    result = np.zeros((len(rows), orders * dim), np.float32)
    for r in range(len(rows)):
        for order in range(orders):
            total = result[r, order * dim :]
            for offset in range(width):
                weight = weights[order, offset]
                if weight != 0:
                    frame = features[min(max(rows[r] + offset - width // 2, 0), frames - 1)]
                    for i in range(dim):
                        total[i] += weight * frame[i]
    return result


def in_lanes(weights: Floats) -> Float32s:
    """A map as `splice_and_map` takes it, with spare columns that fill the last lanes."""
    inputs, outputs = weights.shape
    widened = np.zeros((inputs, outputs + -outputs % WIDTH), np.float32)
    widened[:, :outputs] = weights
    return widened


@kernel
def splice_and_map(
    features: Float32s, rows: Int64s, left: int, weights: Float32s, output: Float32s
) -> None:
    """Fill `output` for the frames `rows`. A spliced frame starts `left` before its own."""
    frames, dim = features.shape
    inputs, step = weights.shape[0] - 1, weights.shape[1]
    # With the edges repeated, a spliced frame is one stretch of memory.
    padded = np.empty((frames - 1) * dim + inputs, np.float32)
    for place in range(len(padded) // dim):
        source, target = features[min(max(place - left, 0), frames - 1)], padded[place * dim :]
        for i in range(dim):
            target[i] = source[i]
    outputs, last = output.shape[1], len(rows) - 1
    # Four rows share each load of weights. At the end, the last row stands in for missing ones.
    for a in range(0, len(rows), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        xa = padded[dim * min(max(rows[a], 0), frames - 1) :]
        xb = padded[dim * min(max(rows[b], 0), frames - 1) :]
        xc = padded[dim * min(max(rows[c], 0), frames - 1) :]
        xd = padded[dim * min(max(rows[d], 0), frames - 1) :]
        for j in range(0, outputs, WIDTH):
            ya = yb = yc = yd = load(weights, inputs * step + j, WIDTH)
            for k in range(inputs):
                w = load(weights, k * step + j, WIDTH)
                ya, yb = ya + singles(xa[k]) * w, yb + singles(xb[k]) * w
                yc, yd = yc + singles(xc[k]) * w, yd + singles(xd[k]) * w
            store(output, a * outputs + j, outputs - j, ya)
            store(output, b * outputs + j, outputs - j, yb)
            store(output, c * outputs + j, outputs - j, yc)
            store(output, d * outputs + j, outputs - j, yd)


class FeatureSource(abc.ABC, Generic[Utterance]):
    """Training reads shards and decoding a data directory. Both get their features here."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._pipeline = FeaturePipeline(plan.pipeline, plan.stored_dim)
        self._online = online_cmvn_of(plan.pipeline, plan.stored_dim)

    @abc.abstractmethod
    def stored(self, table: str, utterance: Utterance) -> bytes:
        """A value in Kaldi's binary form."""

    @abc.abstractmethod
    def _of_speaker(self, table: str, utterance: Utterance) -> Float32s:
        """CMVN statistics or a transform, as `FeaturePipeline.prepare` gives them."""

    @abc.abstractmethod
    def _history(self, utterance: Utterance) -> Float64s:
        """For online CMVN, the statistics of the speaker's earlier utterances."""

    def features(self, utterance: Utterance, rows: Int32s | Int64s | None = None) -> Float32s:
        """The pipeline's output for the frames `rows`, or for all. Online CMVN computes all."""
        pipeline = self.plan.pipeline
        if rows is None or self._online is not None:
            stored = _decoded(self.stored("features", utterance))
        else:
            stored, rows = self._around("features", utterance, rows, self._pipeline.context)
        cmvn = None
        if self._online is not None:
            stored = self._online.apply(stored, self._history(utterance))
        elif pipeline.cmvn.norm_means:
            cmvn = self._of_speaker("cmvn", utterance)
        transform = (
            self._of_speaker(pipeline.transforms, utterance) if pipeline.transforms else None
        )
        return self._pipeline.apply(stored, cmvn, transform, rows)

    def features_with_ivectors(
        self, utterance: Utterance, rows: Int32s | Int64s | None = None
    ) -> Float32s:
        """`features`, and then each frame's online iVector as further columns."""
        features = self.features(utterance, rows)
        if not self.plan.ivector_dim:
            return features
        times = np.arange(len(features)) if rows is None else rows
        ivectors, chosen = self._around("ivectors", utterance, times // self.plan.ivector_period)
        repeated = ivectors.take(chosen, axis=0, mode="clip")
        return np.concatenate([features, repeated], axis=1)

    def network_input(self, utterance: Utterance, rows: Int32s | Int64s | None = None) -> Float32s:
        """`features_with_ivectors`, and then the speaker vector."""
        features = self.features_with_ivectors(utterance, rows)
        if (vector := self.speaker_vector(utterance)) is None:
            return features
        return np.hstack([features, np.broadcast_to(vector, (len(features), len(vector)))])

    def ivectors(self, utterance: Utterance) -> Float32s | None:
        return _decoded(self.stored("ivectors", utterance)) if self.plan.ivector_dim else None

    def speaker_vector(self, utterance: Utterance) -> Float32s | None:
        if not self.plan.speaker_dim:
            return None
        return VECTOR.decode(self.stored("speaker_vectors", utterance))

    def _around(
        self,
        table: str,
        utterance: Utterance,
        rows: NDArray[Any],
        context: tuple[int, int] = (0, 0),
    ) -> tuple[Float32s, NDArray[Any]]:
        """A stretch of a matrix that holds `rows` and their context, and their numbers in it.

        Rows beyond an edge of the matrix are beyond the same edge of the stretch.
        """
        return MATRIX.decode(self.stored(table, utterance)), rows

"""A quicker LDA pipeline for training, which runs it anew in every epoch."""

from pathlib import Path

import numpy as np

from egsmith.arrays import Float32s, Float64s, Int32s, Int64s
from egsmith.errors import DataError
from egsmith.features.pipeline import in_lanes, splice_and_map
from egsmith.jit import kernel
from egsmith.shards.catalog import Catalog

_MOST_BYTES_OF_MAPS = 1 << 26


class ComposedCatalog(Catalog):
    """CMVN, LDA and fMLLR are all affine, so they become one map for each speaker.

    Only so many maps are kept, so read utterances in their order. The features differ from
    `Catalog`'s by rounding.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        spec = self.plan.pipeline
        self._speakers = [self.utterances[table] for table in spec.tables]
        self._maps: dict[tuple[object, ...], Float32s] = {}
        if spec.splice is not None:
            self._left = spec.splice.left_context
            width, lda = self._left + 1 + spec.splice.right_context, np.array(spec.lda).T
            self._lda = np.zeros((width * self.plan.stored_dim + 1, lda.shape[1]))
            self._lda[: len(lda)] = lda

    def features(self, utterance: int, rows: Int32s | Int64s | None = None) -> Float32s:
        if self.plan.pipeline.splice is None or rows is None:
            return super().features(utterance, rows)
        output = np.empty((len(rows), self.plan.feature_dim), np.float32)
        self._write_features(utterance, np.asarray(rows, np.int64), output)
        return output

    def write_input(self, utterance: int, rows: Int64s, output: Float32s) -> None:
        """`network_input`, made in its place if nothing is appended to the features."""
        if self.plan.pipeline.splice is None or output.shape != (len(rows), self.plan.feature_dim):
            output[:] = self.network_input(utterance, rows)
        else:
            self._write_features(utterance, rows, output)

    def _write_features(self, utterance: int, rows: Int64s, output: Float32s) -> None:
        stored, rows = self._around("features", utterance, rows, self._pipeline.context)
        if stored.shape[1] != self.plan.stored_dim:
            with self.blame("features", utterance):
                raise DataError(
                    f"has dimension {stored.shape[1]} in its shard, not {self.plan.stored_dim}"
                )
        speaker = tuple([places.item(utterance) for places in self._speakers])
        if (weights := self._maps.get(speaker)) is None:
            weights = self._fold(utterance)
            if len(self._maps) * weights.nbytes > _MOST_BYTES_OF_MAPS:
                # Speakers come round in a cycle, so dropping the oldest would never give a hit.
                self._maps.popitem()
            self._maps[speaker] = weights
        splice_and_map(stored, rows, self._left, weights, output)

    def _fold(self, utterance: int) -> Float32s:
        spec, dim = self.plan.pipeline, self.plan.stored_dim
        before = np.eye(dim + 1, dim)
        if spec.cmvn.norm_means:
            scale, offset = self._of_speaker("cmvn", utterance)
            before *= scale
            before[-1] = offset
        if spec.transforms == "raw_transforms":
            before = _composed(before, self._transform(spec.transforms, utterance))
        whole = _composed(before, self._lda)
        if spec.transforms == "transforms":
            whole = _composed(whole, self._transform(spec.transforms, utterance))
        return in_lanes(whole)

    def _transform(self, table: str, utterance: int) -> Float64s:
        in_use = self._of_speaker(table, utterance)
        return np.ascontiguousarray(in_use[:, : len(in_use) - 1], np.float64)


@kernel
def _composed(first: Float64s, second: Float64s) -> Float64s:
    """`second` after `first`. If it takes several frames, `first` acts on each of them."""
    inputs, between = first.shape[0] - 1, first.shape[1]
    frames = (len(second) - 1) // between
    both = np.zeros((frames * inputs + 1, second.shape[1]))
    for j in range(both.shape[1]):
        both[-1, j] = second[-1, j]
    for frame in range(frames):
        for i in range(inputs + 1):
            total = both[frame * inputs + i if i < inputs else -1]
            for k in range(between):
                weight, row = first[i, k], second[frame * between + k]
                if weight != 0:
                    for j in range(len(total)):
                        total[j] += weight * row[j]
    return both

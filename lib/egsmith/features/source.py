"""A plan's features for an utterance, wherever its stored values come from."""

import abc
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Float32s, Float64s, Int32s, Int64s
from egsmith.features.online_cmvn import online_cmvn_of
from egsmith.features.pipeline import FeaturePipeline
from egsmith.features.plan import Plan
from egsmith.io.matrices import MATRIX, VECTOR

Utterance = TypeVar("Utterance")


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
            stored = MATRIX.decode(self.stored("features", utterance))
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
        return MATRIX.decode(self.stored("ivectors", utterance)) if self.plan.ivector_dim else None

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

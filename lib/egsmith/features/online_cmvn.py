"""Online CMVN: each frame is normalized by a window that ends with it.

Statistics are Kaldi's: a row of sums that ends with the count, and a row of sums of squares.
"""

import math
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bools, Float32s, Float64s
from egsmith.errors import DataError
from egsmith.features.plan import CmvnOptions, OnlineSpec, PipelineSpec
from egsmith.io.matrices import DOUBLE_MATRIX
from egsmith.jit import kernel

VARIANCE_FLOOR = 1e-20


class _Settings(NamedTuple):
    window: int
    speaker_frames: int
    global_frames: int
    norm_vars: bool


class OnlineCmvn:
    """Does what `apply-cmvn-online` does, to features of one dimension."""

    def __init__(self, cmvn: CmvnOptions, spec: OnlineSpec, dim: int) -> None:
        window = spec.window
        self._settings = _Settings(
            window.cmn_window, window.speaker_frames, window.global_frames, cmvn.norm_vars
        )
        self._global = DOUBLE_MATRIX.decode(spec.global_stats.encode())
        check_stats(self._global, dim)
        self._is_skipped = np.isin(np.arange(dim), cmvn.skip_dims)

    def apply(self, features: Float32s, history: Float64s) -> Float32s:
        """One whole utterance. `history` has the statistics of its speaker's earlier ones."""
        for stats in (history, self._global):
            check_stats(stats, features.shape[1])
        return _normalize(features, history, self._global, self._is_skipped, self._settings)


def online_cmvn_of(pipeline: PipelineSpec, dim: int) -> OnlineCmvn | None:
    if pipeline.online is None or not pipeline.needs_histories:
        return None
    return OnlineCmvn(pipeline.cmvn, pipeline.online, dim)


def check_stats(stats: Float64s, dim: int) -> None:
    if stats.shape != (2, dim + 1):
        rows, columns = stats.shape
        raise DataError(f"the CMVN statistics are {rows} x {columns}, not 2 x {dim + 1}")


def accumulate(stats: Float64s, features: Float32s) -> None:
    """Add all frames to `stats`."""
    check_stats(stats, features.shape[1])
    _accumulate(stats, features)


@kernel
def _accumulate(stats: Float64s, features: Float32s) -> None:
    for row in range(len(features)):
        _add_frame(stats, features, row, 1.0)


@kernel
def _add_frame(stats: Float64s, features: Float32s, row: int, weight: float) -> None:
    dim = features.shape[1]
    for i in range(dim):
        value = np.float64(features[row, i])
        stats[0, i] += weight * value
        stats[1, i] += weight * value * value
    stats[0, dim] += weight


@kernel
def _share(stats: Float64s, frames: float) -> float:
    """The factor by which `stats` count as `frames`."""
    return frames / stats[0, -1] if frames > 0 else 0.0


@kernel
def _normalize(
    features: Float32s, history: Float64s, corpus: Float64s, is_skipped: Bools, settings: _Settings
) -> Float32s:
    frames, dim = features.shape
    output = np.empty((frames, dim), np.float32)
    recent = np.zeros((2, dim + 1))
    for row in range(frames):
        _add_frame(recent, features, row, 1.0)
        if row >= settings.window:
            _add_frame(recent, features, row - settings.window, -1.0)

        # The speaker's past fills what the window lacks, and then the corpus does.
        count = recent[0, dim]
        of_history = _share(
            history, min(settings.window - count, settings.speaker_frames, history[0, dim])
        )
        count += of_history * history[0, dim]
        of_corpus = _share(corpus, min(settings.window - count, settings.global_frames))
        count += of_corpus * corpus[0, dim]

        # Values are rounded where Kaldi rounds them: at 100, a float's last place is worth 8e-6.
        reciprocal = np.float32(1 / count)
        for i in range(dim):
            total = recent[0, i] + of_history * history[0, i] + of_corpus * corpus[0, i]
            if is_skipped[i]:
                output[row, i] = features[row, i]
            elif settings.norm_vars:
                squares = recent[1, i] + of_history * history[1, i] + of_corpus * corpus[1, i]
                mean = total / count
                scale = 1 / math.sqrt(max(squares / count - mean * mean, VARIANCE_FLOOR))
                output[row, i] = features[row, i] * np.float32(scale) - np.float32(mean * scale)
            else:
                output[row, i] = features[row, i] - np.float32(reciprocal * total)
    return output

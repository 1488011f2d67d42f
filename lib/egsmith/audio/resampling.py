"""Changing the sample rate as Kaldi does, with a sinc filter under a raised-cosine window.

The filter is short, so it leaves images of the signal above the old Nyquist frequency. Features
show them, and so a better resampler would not give a model what its decoder will.
"""

import functools
import math

import numpy as np

from egsmith.arrays import Float32s, Int64s
from egsmith.jit import kernel

DECODER_CUTOFF = 1.0
"""The filter's cutoff in Kaldi's online decoders and Vosk, over the lower Nyquist frequency."""
OFFLINE_CUTOFF = 0.99
"""The same in `compute-mfcc-feats` and `compute-fbank-feats`."""

_ZEROS_ON_EACH_SIDE = 6


def resample(
    values: Float32s, old_rate: int, new_rate: int, cutoff: float = DECODER_CUTOFF
) -> Float32s:
    """From a vector of n samples, one of ceil(n * new_rate / old_rate). Silence surrounds it."""
    if old_rate == new_rate:
        return values
    starts, weights = _filters(old_rate, new_rate, cutoff)
    taps = weights.shape[1]
    padded = np.zeros(len(values) + 2 * taps, np.float32)
    padded[taps:-taps] = values
    resampled = np.empty(-(-len(values) * new_rate // old_rate), np.float32)
    period = old_rate // math.gcd(old_rate, new_rate)
    _apply_filters(padded, starts + taps, weights, period, resampled)
    return resampled


@functools.lru_cache(maxsize=8)
def _filters(old_rate: int, new_rate: int, cutoff: float) -> tuple[Int64s, Float32s]:
    """The two grids of samples meet at regular times, and each new sample between has a phase.

    Returns each phase's first old sample, counted from the last meeting, and phases x taps weights.
    """
    bandwidth = cutoff * min(old_rate, new_rate) / old_rate
    reach = _ZEROS_ON_EACH_SIDE / bandwidth
    centres = np.arange(new_rate // math.gcd(old_rate, new_rate)) * old_rate / new_rate
    starts = np.floor(centres - reach).astype(np.int64) + 1
    distances = starts[:, None] + np.arange(math.ceil(2 * reach)) - centres[:, None]
    window = np.cos(np.pi / 2 * np.clip(distances / reach, -1, 1)) ** 2
    return starts, (bandwidth * np.sinc(bandwidth * distances) * window).astype(np.float32)


@kernel
def _apply_filters(
    padded: Float32s, starts: Int64s, weights: Float32s, period: int, resampled: Float32s
) -> None:
    phases, taps = weights.shape
    phase = meeting = 0
    for index in range(len(resampled)):
        # Unsigned indexes spare Numba its test for negative ones.
        start = np.uint64(meeting + starts[phase])
        total = np.float32(0)
        for tap in range(taps):
            total += weights[phase, tap] * padded[start + np.uint64(tap)]
        resampled[index] = total
        phase += 1
        if phase == phases:
            phase = 0
            meeting += period

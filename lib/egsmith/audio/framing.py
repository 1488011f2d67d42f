"""Cutting audio into frames, each with dither of its own.

Kaldi draws new noise for every frame, even where frames overlap. kaldi-native-fbank does too, but
takes no seed, so it gets frames that are already dithered.
"""

import functools
import statistics

import numpy as np

from egsmith.arrays import Float32s
from egsmith.jit import kernel
from egsmith.randomness import random_bits

_BITS_A_DRAW = 12
_DRAWS_A_WORD = 64 // _BITS_A_DRAW


def frame_views(values: Float32s, length: int, shift: int, snip_edges: bool) -> Float32s:
    """A view of frames x `length` on a vector of samples, which may have no rows.

    With `snip_edges`, every frame lies within the samples. Without, there is a frame centred on
    each `shift` samples, and the audio is mirrored at its ends.
    """
    if snip_edges:
        count, first = (len(values) - length) // shift + 1, 0
    else:
        count, first = (len(values) + shift // 2) // shift, length + shift // 2 - length // 2
    if count <= 0:
        return np.empty((0, length), np.float32)
    if not snip_edges:
        values = np.pad(values, length, "symmetric")
    return np.lib.stride_tricks.sliding_window_view(values, length)[first::shift][:count]


def dithered(frames: Float32s, deviation: float, key: int, first_frame: int) -> Float32s:
    """A copy of frames x samples with Gaussian noise, which `key` and each frame's number fix."""
    noisy = np.array(frames, np.float32, order="C")
    if deviation:
        _add_noise(noisy, _normal_quantiles() * np.float32(deviation), key, first_frame)
    return noisy


@functools.cache
def _normal_quantiles() -> Float32s:
    """Equally likely values. Picking among them is many times quicker than Box and Muller's way."""
    count, normal = 1 << _BITS_A_DRAW, statistics.NormalDist()
    return np.array([normal.inv_cdf((i + 0.5) / count) for i in range(count)], np.float32)


@kernel
def _add_noise(frames: Float32s, quantiles: Float32s, key: int, first_frame: int) -> None:
    count, length = frames.shape
    mask = np.uint64((1 << _BITS_A_DRAW) - 1)
    for frame in range(count):
        for start in range(0, length, _DRAWS_A_WORD):
            bits = random_bits(key, (first_frame + frame) * length + start)
            for sample in range(start, min(start + _DRAWS_A_WORD, length)):
                frames[frame, np.uint64(sample)] += quantiles[bits & mask]
                bits >>= np.uint64(_BITS_A_DRAW)

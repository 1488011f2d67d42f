"""The random masks of training, as arrays that broadcast over time x sequences x dimension."""

import numpy as np
from numpy.random import Generator

from egsmith.arrays import Float32s, Int64s
from egsmith.nnet3.components.masks import (
    DropoutMaskComponent,
    GeneralDropoutComponent,
    SpecAugmentTimeMaskComponent,
)


def dropout(
    random: Generator, shape: tuple[int, ...], proportion: float, continuous: bool | None = False
) -> Float32s:
    """Zeros and ones, or else uniform in 1 plus or minus twice the proportion."""
    uniform = random.random(shape, np.float32)
    if continuous:
        return 1 + np.float32(2 * proportion) * (2 * uniform - 1)
    return (uniform >= proportion).astype(np.float32)


def gates(
    random: Generator, component: DropoutMaskComponent, frames: int, sequences: int
) -> Float32s:
    mask = dropout(
        random, (frames, sequences, component.dim), component.proportion, component.continuous
    )
    if component.dim in (2, 3) and not component.continuous:
        # An LSTM's input and forget gates share a draw, so that they seldom both close.
        uniform = random.random((frames, sequences))
        mask[..., 0] = uniform >= component.proportion
        mask[..., 1] = uniform < 1 - component.proportion
    return mask


def general(
    random: Generator, component: GeneralDropoutComponent, times: Int64s, sequences: int
) -> Float32s:
    """It spans one block of the dimension."""
    period, proportion = component.time_period, component.proportion
    periods, which = np.unique(times // period if period else [0], return_inverse=True)
    shape = (len(periods), sequences, component.block_dim)
    if component.max_band_proportion:
        mask = _bands(random, component, shape[0] * sequences).reshape(shape)
    else:
        mask = dropout(random, shape, proportion, component.continuous)
        if proportion < 1 and not component.continuous:
            mask /= 1 - proportion
    return mask[which]


def _bands(random: Generator, component: GeneralDropoutComponent, count: int) -> Float32s:
    """Each row lacks a band that wraps around. Mirroring half of a row may cut it in two."""
    dim = component.block_dim
    widths = random.integers(
        int(dim * component.max_band_proportion + 0.5), size=(count, 1), endpoint=True
    )
    bins = np.tile(np.arange(dim), (count, 1))
    for _ in range(component.max_band_regions - 1):
        starts = random.integers(dim, size=(count, 1))
        inside = (bins - starts) % dim
        bins = np.where(inside <= dim // 2, starts + dim // 2 - inside, bins)
    is_kept = (bins - random.integers(dim, size=(count, 1))) % dim >= widths
    return np.asarray(is_kept, np.float32)


def stretches(
    random: Generator, component: SpecAugmentTimeMaskComponent, frames: int, sequences: int
) -> Float32s:
    """Runs of zeros and ones take turns along time."""
    zeroed = component.zeroed_proportion
    longest_kept = min(max(int(component.max_frames * (1 - zeroed) / zeroed), 1), 1 << 30)
    # As in Kaldi, the chance of starting with ones, not with zeros, is the zeroed proportion.
    is_kept = (np.arange(frames)[:, None] + (random.random(sequences) < zeroed)) % 2 == 1
    lengths = random.integers(
        1, np.where(is_kept, longest_kept, component.max_frames), endpoint=True
    )
    runs = [ends.searchsorted(np.arange(frames), side="right") for ends in lengths.cumsum(axis=0).T]
    return np.take_along_axis(is_kept, np.transpose(runs), axis=0)[..., None].astype(np.float32)

"""The chunks into which Kaldi's decoders cut an utterance."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Int64s
from egsmith.options import Options, option

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True, kw_only=True)
class ChunkingOptions(Options):
    frames_per_chunk: int = option(50, "Input frames in a chunk, without context.", at_least=1)
    extra_left_context: int = option(0, "Frames before the network's own context.", at_least=0)
    extra_right_context: int = option(0, "Frames after the network's own context.", at_least=0)
    extra_left_context_initial: int = option(-1, "The first chunk's, unless -1.", at_least=-1)
    extra_right_context_final: int = option(-1, "The last chunk's, unless -1.", at_least=-1)
    online_ivector_period: int = option(10, "Frames for each row of the iVectors.", at_least=1)


class Chunks(NamedTuple):
    """Some of one shape."""

    firsts: Int64s
    """The number of each one's first output."""
    outputs: int
    extra_left: int
    extra_right: int


def cut(frames: int, factor: int, period: int, options: ChunkingOptions) -> Iterator[Chunks]:
    """Each chunk starts at a multiple of the subsampling `factor` and of the network's `period`."""
    step = math.lcm(factor, period)
    width, total = -(-options.frames_per_chunk // step) * step // factor, -(-frames // factor)
    by_shape = defaultdict(list)
    for first in range(0, total, width):
        left, right = options.extra_left_context, options.extra_right_context
        if first == 0 and options.extra_left_context_initial >= 0:
            left = options.extra_left_context_initial
        if first + width >= total and options.extra_right_context_final >= 0:
            right = options.extra_right_context_final
        by_shape[min(width, total - first), left, right].append(first)
    for (outputs, left, right), firsts in by_shape.items():
        at_once = max(1, _ROWS_AT_ONCE // (left + factor * outputs + right))
        for start in range(0, len(firsts), at_once):
            yield Chunks(np.array(firsts[start : start + at_once]), outputs, left, right)

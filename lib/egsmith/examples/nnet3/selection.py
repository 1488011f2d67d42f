"""Choosing the times that `--frame`, the contexts and `--frame-shift` leave in each example."""

import logging

import numpy as np

from egsmith.arrays import Bools, Int64s
from egsmith.errors import DataError
from egsmith.examples.nnet3.layout import FIRST_TIME, IS_MERGED, LAST_TIME, ROWS, Layout
from egsmith.examples.nnet3.options import EditOptions
from egsmith.examples.nnet3.trimming import trimmed
from egsmith.io.blocks import RecordBlock
from egsmith.randomness import derive_key, uniform

_log = logging.getLogger(__name__)


class FrameSelector:
    """Trims and shifts successive blocks. A random frame depends on the record's number alone."""

    def __init__(self, options: EditOptions) -> None:
        self._options = options
        self._key = derive_key(options.srand, "frame")
        self._seen = 0
        self._context = ContextLimit(options.left_context, options.right_context)

    def select(self, layout: Layout) -> RecordBlock:
        times = layout.ios[:, FIRST_TIME : LAST_TIME + 1].copy()
        records = self._narrow(layout, times) if self._options.trims else np.arange(len(layout))
        self._seen += len(layout)
        shifts = np.where(layout.named(b"ivector"), 0, self._options.frame_shift)
        return shifted(layout, records, times, shifts)

    def _narrow(self, layout: Layout, times: Int64s) -> Int64s:
        """Narrow `times`, and return the records that have the frame asked for."""
        options = self._options
        inputs, outputs = main_ios(layout)
        first, last = times[outputs].T
        has_frame = np.ones(len(layout), np.bool_)
        if options.frame == "random":
            first = last = self._random_times(first, last, layout.ios[outputs, ROWS])
        elif options.frame:
            frame = int(options.frame)
            has_frame = (first <= frame) & (frame <= last)
            first, last = np.where(has_frame, frame, first), np.where(has_frame, frame, last)
        times[outputs, 0], times[outputs, 1] = first, last
        records = np.flatnonzero(has_frame)
        self._context.narrow(times, inputs[records], times[outputs[records]])
        return records

    def _random_times(self, first: Int64s, last: Int64s, rows: Int64s) -> Int64s:
        """Subsampled outputs have rows only at every few times."""
        stride, rest = np.divmod(last - first, np.maximum(rows - 1, 1))
        stride = np.where((rest == 0) & (stride > 0), stride, 1)
        fractions = uniform(self._key, self._seen + np.arange(len(first)))
        times: Int64s = first + stride * (fractions * ((last - first) // stride + 1)).astype(int)
        return times


class ContextLimit:
    """Keeps at most so much context. A negative limit is none."""

    def __init__(self, left: int, right: int) -> None:
        self._left = left
        self._right = right
        self._warned: set[str] = set()

    def narrow(self, times: Int64s, inputs: Int64s, output_times: Int64s) -> None:
        """Narrow the rows `inputs` of `times`. Each has its output's first and last time."""
        first, last = output_times.T
        if self._left >= 0:
            self._check("left", self._left, first - times[inputs, 0])
            times[inputs, 0] = np.maximum(times[inputs, 0], first - self._left)
        if self._right >= 0:
            self._check("right", self._right, times[inputs, 1] - last)
            times[inputs, 1] = np.minimum(times[inputs, 1], last + self._right)

    def _check(self, side: str, wanted: int, held: Int64s) -> None:
        if side not in self._warned and (held < wanted).any():
            self._warned.add(side)
            _log.warning("%s-context is %d, but some examples have %d", side, wanted, held.min())


def main_ios(layout: Layout) -> tuple[Int64s, Int64s]:
    """Each record's `input` and `output`, for selecting frames."""
    is_merged = layout.ios[:, IS_MERGED] != 0
    refuse_ios(layout, is_merged, "is already merged, so its frames cannot be selected")
    return _only(layout, "input"), _only(layout, "output")


def shifted(layout: Layout, records: Int64s, times: Int64s, shifts: Int64s) -> RecordBlock:
    """`trimmed`, for shifts that may be too large."""
    overflows = (times[:, 0] + shifts < -(2**31)) | (times[:, 1] + shifts >= 2**31)
    refuse_ios(layout, overflows, "has times that would not fit in 32 bits")
    return trimmed(layout, records, times, shifts)


def _only(layout: Layout, name: str) -> Int64s:
    """The one input or output of each record that has this name."""
    found = np.flatnonzero(layout.named(name.encode()))
    counts = np.diff(np.searchsorted(found, layout.io_bounds))
    if len(wrong := np.flatnonzero(counts != 1)):
        raise DataError(
            f"example {layout.key(wrong[0])}: needs one matrix named {name} for its frames to be "
            f"selected, but has {counts[wrong[0]]}"
        )
    return found


def refuse_ios(layout: Layout, faulty_ios: Bools, cause: str) -> None:
    if faulty_ios.any():
        raise DataError(f"example {layout.key(layout.owners()[faulty_ios.argmax()])}: {cause}")

"""Which frames of its input a component reads for the output at one time."""

from collections.abc import Sequence
from typing import NamedTuple

from egsmith.arrays import Int64s


class Taps(NamedTuple):
    """The output at time t reads the input at t plus each offset, or zeros where it is missing."""

    offsets: Sequence[int]
    required: Sequence[int]
    """The offsets at which a missing input leaves no output."""
    fills_gaps: bool = False
    """Whether uneven times are filled up to an even grid, as Kaldi does. Nothing reads those rows,
    but the preconditioner of the input sees them."""


class Span(NamedTuple):
    """The output at time t sums the inputs that a stretch of time has. Any one is enough."""

    first: int
    last: int
    """Both ends count from the last multiple of `period` at or before t."""
    step: int
    """Only inputs at multiples of this are summed."""
    period: int
    only_at_period: bool
    """Whether there is no output between the multiples of `period`."""

    def places(self, times: Int64s, input_times: Int64s) -> tuple[Int64s, Int64s]:
        """For each of `times`, where its stretch starts and ends in the sorted `input_times`."""
        base = times - times % self.period
        starts = input_times.searchsorted(base + self.first)
        return starts, input_times.searchsorted(base + self.last, side="right")


Reach = Taps | Span

SAME_FRAME, NO_INPUT = Taps((0,), (0,)), Taps((), ())

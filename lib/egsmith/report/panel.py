"""A rectangle of a canvas with two scales, and the marks that are drawn on them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from egsmith.arrays import Float64s
from egsmith.report.canvas import GRID, MUTED, Area, Box, Canvas, Label, Lines
from egsmith.report.wording import brief


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    whole: bool = False
    """Whether ticks must be integers."""
    log: bool = False

    def fraction(self, values: ArrayLike) -> Float64s:
        inside: Float64s = np.clip(np.asarray(values, np.float64), self.low, self.high)
        if self.log:
            return Scale(math.log(self.low), math.log(self.high)).fraction(np.log(inside))
        return (inside - self.low) / (self.high - self.low)

    def ticks(self, most: int) -> list[float]:
        if self.log:
            first, last = math.ceil(math.log10(self.low)), math.floor(math.log10(self.high))
            return [10.0**power for power in range(first, last + 1, (last - first) // most + 1)]
        step = round_step((self.high - self.low) / most)
        step = max(step, 1) if self.whole else step
        first, last = math.ceil(self.low / step), math.floor(self.high / step + 1e-9)
        return [step * count for count in range(first, last + 1)]


def round_step(least: float) -> float:
    """The smallest of 1, 2, 5, 10, 20 and so on that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= least)


def scale_for(values: NDArray[Any]) -> Scale:
    """A scale that holds 0 and the values, with a little room above."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    whole = bool((values == values.round()).all())
    return (
        Scale(low, high + 0.06 * (high - low), whole) if high - low > 1e-30 else Scale(0, 1, True)
    )


@dataclass(frozen=True)
class Panel:
    canvas: Canvas
    left: float
    top: float
    width: float
    height: float
    across: Scale
    up: Scale

    @property
    def bottom(self) -> float:
        return self.top + self.height

    def x(self, values: ArrayLike) -> Float64s:
        return self.left + self.width * self.across.fraction(values)

    def y(self, values: ArrayLike) -> Float64s:
        return self.bottom - self.height * self.up.fraction(values)

    def y_axis(self, most_ticks: int, *, grid: bool = True) -> None:
        for tick in self.up.ticks(most_ticks):
            y = float(self.y(tick))
            self.canvas.add(Label(self.left - 6, y + 4, brief(tick), "end"))
            if grid:
                self.canvas.add(Box(self.left, y - 0.5, self.width, 1, GRID))

    def x_axis(self, title: str) -> None:
        self.canvas.add(Box(self.left, self.bottom, self.width, 1, MUTED))
        for tick in self.across.ticks(int(self.width / 55)):
            x = float(self.x(tick))
            self.canvas.add(Box(x - 0.5, self.bottom, 1, 4, MUTED))
            self.canvas.add(Label(x, self.bottom + 16, brief(tick), "middle"))
        self.canvas.add(Label(self.left + self.width / 2, self.bottom + 31, title, "middle"))

    def band(self, start: float, end: float, colour: str) -> None:
        """Fill the panel's height between two places."""
        left, right = self.x([start, end]).tolist()
        self.canvas.add(Box(left, self.top, max(right - left, 0.5), self.height, colour))

    def bars(self, values: ArrayLike, colour: str, *, start: float = 0, step: float = 1) -> None:
        """Bars that touch. Where several fall on one pixel, the tallest shows."""
        heights = np.asarray(values, np.float64)
        firsts = np.arange(0, len(heights), math.ceil(len(heights) / self.width) or 1)
        if len(firsts):
            edges = self.x(start + step * np.append(firsts, len(heights))).repeat(2)
            highest, lowest = (f.reduceat(heights, firsts) for f in (np.maximum, np.minimum))
            tops = np.pad(np.where(highest >= -lowest, highest, lowest).repeat(2), 1)
            self.canvas.add(Area(np.column_stack([edges, self.y(tops)]), colour))

    def columns(self, values: ArrayLike, colour: str, *, start: float, step: float = 1) -> None:
        """Bars with gaps between them, if there is room for gaps."""
        heights = np.asarray(values, np.float64)
        room = self.width * step / (self.across.high - self.across.low)
        if room < 5:
            self.bars(heights, colour, start=start, step=step)
            return
        x = self.x(start + step * (np.flatnonzero(heights) + 0.5))
        tops = np.minimum(self.y(heights[heights != 0]), self.bottom - 1)
        segments = np.column_stack([x, np.full(len(x), self.bottom), x, tops])
        self.canvas.add(Lines(segments, colour, min(0.82 * room, 48)))

    def dashes(self, frames: ArrayLike, values: ArrayLike, colour: str) -> None:
        """A level mark, one frame wide, for each value."""
        starts, y = self.x(frames), self.y(values)
        ends = np.maximum(self.x(np.add(frames, 1)), starts + 1)
        segments = np.unique(np.column_stack([starts, y, ends, y]).round(1), axis=0)
        self.canvas.add(Lines(segments, colour, 2.5))

"""One utterance or example, as tracks over a common axis of frames."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from egsmith.arrays import Bytes
from egsmith.report import canvas as paint
from egsmith.report.canvas import Box, Canvas, Label, Raster
from egsmith.report.panel import Panel, Scale, scale_for
from egsmith.report.wording import printable

_WIDTH, _LEFT, _RIGHT = 1100, 150, 18
_HEADING, _GAP, _FOOT = 30, 12, 26
_MOST_CELLS = (2000, 400)
_SPAN_COLOUR = "#dbe7f5"
_SMALLEST_NAME, _LARGEST_NAME = 7, 12
_LETTER_WIDTH = 0.66
"""As a share of the font's size."""
_RAMP = np.array([(23, 62, 115), (96, 150, 200), (246, 246, 243), (232, 158, 84), (150, 58, 20)])
_PALETTE = np.column_stack(
    [np.interp(np.linspace(0, 4, 64), range(5), channel) for channel in _RAMP.T]
).astype(np.uint8)

Span = tuple[int, int]


@dataclass(frozen=True)
class Track:
    """One row of a timeline. `draw` is given a panel with this `height` and `scale`."""

    title: str
    unit: str
    height: int
    extent: Span
    """Its first frame, and the one after its last."""
    scale: Scale
    draw: Callable[[Panel], None]


def heatmap(
    title: str,
    values: NDArray[Any],
    start: int = 0,
    step: int = 1,
    *,
    unit: str = "dimension",
    height: int = 104,
) -> Track:
    """(frames, dimensions) values, whose first row is at frame `start`."""
    extent = start, start + step * len(values)
    scale = Scale(-0.5, max(values.shape[1], 1) - 0.5, whole=True)

    def draw(panel: Panel) -> None:
        panel.y_axis(3, grid=False)
        if values.size:
            left, right = panel.x(extent).tolist()
            cells = _cells(values)
            panel.canvas.add(Raster(left, panel.top, right - left, panel.height, cells, _PALETTE))

    return Track(title, unit, height, extent, scale, draw)


def _cells(values: NDArray[Any]) -> Bytes:
    down, across = (math.ceil(n / most) for n, most in zip(values.shape, _MOST_CELLS, strict=True))
    shown = _finite(values[::down, ::across])
    # Each dimension has its own range: the first cepstrum would drown the others.
    axis = 0 if len(shown) > 2 else None
    scores = (shown - shown.mean(axis)) / (shown.std(axis) + 1e-20)
    cells: Bytes = np.clip(32 + 11 * scores, 0, 63).astype(np.uint8)
    return cells.T[::-1]


def marks(
    title: str, unit: str, frames: NDArray[Any], values: NDArray[Any], height: int = 58
) -> Track:
    """Labels, such as pdfs, at their frames. A frame may have several or none."""
    extent = (int(frames.min()), int(frames.max()) + 1) if len(frames) else (0, 1)

    def draw(panel: Panel) -> None:
        panel.y_axis(3)
        panel.dashes(frames, values, paint.INK)

    return Track(title, unit, height, extent, scale_for(values), draw)


def curve(
    title: str,
    unit: str,
    values: ArrayLike,
    colour: str = paint.BLUE,
    height: int = 58,
    *,
    start: int = 0,
    step: int = 1,
) -> Track:
    """One amount for each `step` frames, from `start`."""
    amounts = _finite(np.asarray(values))

    def draw(panel: Panel) -> None:
        panel.y_axis(3)
        panel.bars(amounts, colour, start=start, step=step)

    extent = start, start + step * len(amounts)
    return Track(title, unit, height, extent, scale_for(amounts), draw)


def named_spans(
    title: str, spans: Sequence[tuple[str, int, int]], extent: Span, *, is_bold: bool = False
) -> Track:
    """A box for each name, first frame and end that lies within `extent`, with the name inside."""
    first, last = extent

    def draw(panel: Panel) -> None:
        for name, start, end in (span for span in spans if span[1] < last and span[2] > first):
            left, right = panel.x([max(start, first), min(end, last)]).tolist()
            room = max(right - left - 1, 0.5)
            panel.canvas.add(Box(left + 0.5, panel.top, room, panel.height, _SPAN_COLOUR))
            # A name may reach a little over its box. One that would reach further is left out.
            size = min(_LARGEST_NAME, int((room + 2) / (_LETTER_WIDTH * len(printable(name)))))
            if size >= _SMALLEST_NAME:
                x, y = (left + right) / 2, panel.top + panel.height / 2 + size / 3
                panel.canvas.add(Label(x, y, name, "middle", paint.INK, size, is_bold))

    return Track(title, "", 20, extent, Scale(0, 1), draw)


def alignment_track(labels: ArrayLike, unit: str, start: int = 0, step: int = 1) -> Track:
    values = np.asarray(labels)
    return marks("Alignment", unit, start + step * np.arange(len(values)), values)


def depth_track(depths: ArrayLike, start: int = 0, step: int = 1) -> Track:
    return curve("Lattice depth", "arcs", depths, paint.GREEN, start=start, step=step)


def derivative_track(sizes: ArrayLike, criterion: str, start: int = 0, step: int = 1) -> Track:
    return curve("Derivative", f"{criterion}, L1 norm", sizes, paint.ORANGE, start=start, step=step)


def draw_tracks(
    title: str,
    tracks: Sequence[Track],
    *,
    shaded: Sequence[Span] = (),
    cuts: Sequence[int] = (),
    legend: dict[str, str] | None = None,
    axis: str = "frame",
) -> Canvas:
    height = _HEADING + sum(track.height + _GAP for track in tracks) + _FOOT
    canvas = Canvas(f"{title}, by {axis}", _WIDTH, height)
    shown = title if len(title) <= 64 else f"{title[:36]}…{title[-27:]}"
    canvas.add(Label(8, 17, shown, colour=paint.INK, size=13, bold=True))
    _draw_legend(canvas, legend or {})
    first, end = min(t.extent[0] for t in tracks), max(t.extent[1] for t in tracks)
    across, top = Scale(first, max(end, first + 1), whole=True), _HEADING
    for track in tracks:
        width = _WIDTH - _LEFT - _RIGHT
        panel = Panel(canvas, _LEFT, top, width, track.height, across, track.scale)
        for span in shaded:
            panel.band(*span, paint.SHADE)
        track.draw(panel)
        middle = top + track.height / 2 + (-2 if track.unit else 4)
        canvas.add(Label(8, middle, track.title, colour=paint.INK, size=12, bold=True))
        canvas.add(Label(8, middle + 14, track.unit))
        top += track.height + _GAP
    for x in panel.x(cuts).tolist():
        canvas.add(Box(x - 1, _HEADING, 2, panel.bottom - _HEADING, paint.RED))
    panel.x_axis(axis)
    return canvas


def _draw_legend(canvas: Canvas, legend: dict[str, str]) -> None:
    x = float(_WIDTH - _RIGHT)
    for text, colour in reversed(legend.items()):
        x -= 6 * len(text) + 30
        canvas.add(Box(x + 10, 7, 12, 12, colour), Label(x + 27, 17, text))


def _finite(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.where(np.isfinite(values), values, 0).astype(np.float64).clip(-1e100, 1e100)

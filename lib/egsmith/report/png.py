"""A canvas as a PNG file."""

import io
import warnings

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Polygon, Rectangle
from matplotlib.style import context

from egsmith.report.canvas import Area, Box, Canvas, Label, Lines, Raster, Shape
from egsmith.report.wording import printable

# At 72 units an inch, a unit of the canvas is one of Matplotlib's points.
_UNITS_PER_INCH, _PIXELS_PER_UNIT = 72, 1.5
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


def to_png(canvas: Canvas) -> bytes:
    # The user's matplotlibrc could send keys through TeX.
    with context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((canvas.width / _UNITS_PER_INCH, canvas.height / _UNITS_PER_INCH))
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        for order, shape in enumerate(canvas.shapes):
            _draw(axes, shape, order)
        axes.set(xlim=(0, canvas.width), ylim=(canvas.height, 0))
        file = io.BytesIO()
        figure.savefig(file, format="png", dpi=_UNITS_PER_INCH * _PIXELS_PER_UNIT)
    return file.getvalue()


def _draw(axes: Axes, shape: Shape, order: int) -> None:
    match shape:
        case Box(x, y, width, height, colour):
            axes.add_artist(Rectangle((x, y), width, height, facecolor=colour, zorder=order))
        case Lines(segments, colour, width):
            ends = list(segments.reshape(-1, 2, 2))
            axes.add_artist(LineCollection(ends, colors=colour, linewidths=width, zorder=order))
        case Area(corners, colour):
            axes.add_artist(Polygon(corners, facecolor=colour, zorder=order))
        case Label(x, y, text, anchor, colour, size, bold):
            axes.text(
                x,
                y,
                printable(text),
                color=colour,
                fontsize=size,
                fontweight="bold" if bold else "normal",
                horizontalalignment=_ALIGNMENTS[anchor],
                parse_math=False,
                zorder=order,
            )
        case Raster(x, y, width, height, cells, palette):
            extent = (x, x + width, y + height, y)
            axes.imshow(
                palette[cells], extent=extent, aspect="auto", interpolation="nearest", zorder=order
            )

"""A picture as a list of shapes, which becomes SVG in a page or a PNG file.

Units are pixels, from the top left. Pages do without Matplotlib, whose import alone would take
longer than all the rest of a report.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from egsmith.arrays import Bytes, Float64s

INK, MUTED, GRID, SHADE = "#1c2733", "#5b6875", "#e3e8ed", "#e9edf1"
BLUE, PALE_BLUE, GREEN, ORANGE, RED = "#2563a8", "#a9c7e8", "#23856d", "#d97a1e", "#c62f3e"


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: str


class Lines(NamedTuple):
    """Rows of x1, y1, x2 and y2."""

    segments: Float64s
    colour: str
    width: float = 1.0


class Area(NamedTuple):
    """A polygon, as rows of x and y."""

    corners: Float64s
    colour: str


class Label(NamedTuple):
    """`y` is the baseline."""

    x: float
    y: float
    text: str
    anchor: Literal["start", "middle", "end"] = "start"
    colour: str = MUTED
    size: int = 11
    bold: bool = False


class Raster(NamedTuple):
    """`cells` index the RGB rows of `palette`."""

    x: float
    y: float
    width: float
    height: float
    cells: Bytes
    palette: Bytes


Shape = Box | Lines | Area | Label | Raster


@dataclass
class Canvas:
    description: str
    width: int
    height: int
    shapes: list[Shape] = field(default_factory=list)

    def add(self, *shapes: Shape) -> None:
        self.shapes += shapes

"""A canvas as inline SVG, whose text stays text."""

import base64
import io
from html import escape

from egsmith.report.canvas import Area, Box, Canvas, Label, Lines, Raster, Shape
from egsmith.report.wording import printable


def to_svg(canvas: Canvas) -> str:
    return (
        f'<svg viewBox="0 0 {canvas.width} {canvas.height}" role="img" '
        f'aria-label="{escape(printable(canvas.description))}">'
        f"{''.join(map(_element, canvas.shapes))}</svg>"
    )


def _element(shape: Shape) -> str:
    match shape:
        case Box():
            return f'<rect {_place(shape)} fill="{shape.colour}"/>'
        case Lines(segments, colour, width):
            path = "".join("M{:.1f} {:.1f} {:.1f} {:.1f}".format(*row) for row in segments.tolist())
            return f'<path d="{path}" stroke="{colour}" stroke-width="{width:g}"/>'
        case Area(corners, colour):
            points = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners.tolist())
            return f'<polygon points="{points}" fill="{colour}"/>'
        case Label(x, y, text, anchor, colour, size, bold):
            weight = ' font-weight="600"' if bold else ""
            return (
                f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}" '
                f'font-size="{size}"{weight}>{escape(printable(text))}</text>'
            )
        case Raster():
            data = base64.b64encode(_indexed_png(shape)).decode()
            return (
                f'<image {_place(shape)} preserveAspectRatio="none" '
                f'style="image-rendering:pixelated" href="data:image/png;base64,{data}"/>'
            )


def _place(shape: Box | Raster) -> str:
    return 'x="{:.1f}" y="{:.1f}" width="{:.2f}" height="{:.2f}"'.format(*shape[:4])


def _indexed_png(raster: Raster) -> bytes:
    from PIL import Image

    image, file = Image.fromarray(raster.cells), io.BytesIO()
    image.putpalette(raster.palette.tobytes())
    image.save(file, "PNG")
    return file.getvalue()

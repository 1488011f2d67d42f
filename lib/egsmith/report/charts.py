"""The small charts of a report. One that would say nothing, such as one bar, is None."""

import math

import numpy as np

from egsmith.arrays import Float64s
from egsmith.report.canvas import BLUE, GREEN, Canvas, Label
from egsmith.report.facts import ProductFacts
from egsmith.report.panel import Panel, Scale, round_step, scale_for

_MOST_BINS = 60
# Bars that differ by less look alike.
_LEAST_SPREAD = 0.1


def length_histogram(counts_by_length: list[int]) -> Canvas | None:
    step = int(round_step(max(len(counts_by_length) / _MOST_BINS, 1)))
    counts = np.bincount(np.arange(len(counts_by_length)) // step, counts_by_length, 1)
    if np.count_nonzero(counts) < 2:
        return None
    across = Scale(0, len(counts) * step, whole=True)
    panel = chart_panel("Segments", "label frames", across, scale_for(counts), width=530)
    panel.columns(counts, BLUE, start=0, step=step)
    return panel.canvas


def archive_chart(product: ProductFacts) -> Canvas | None:
    sizes = np.array([archive.size for archive in product.archives], np.float64)
    if not differ(sizes):
        return None
    unit, name = (1e6, "MB") if sizes.max(initial=0) >= 1e6 else (1e3, "kB")
    across = Scale(0.5, max(len(sizes), 1) + 0.5, whole=True)
    if len(sizes) <= _MOST_BINS:
        title = "archive"
    else:
        # In their own order, a small archive would hide behind its neighbours.
        sizes, title = np.sort(sizes)[::-1], "archives, largest first"
    panel = chart_panel(f"Size in {name}", title, across, scale_for(sizes / unit))
    panel.columns(sizes / unit, BLUE, start=0.5)
    return panel.canvas


def label_chart(product: ProductFacts) -> Canvas | None:
    weights = np.sort(np.array(product.label_weights, np.float64))[::-1]
    if not differ(weights) or np.count_nonzero(weights) < 2:
        return None
    power = math.ceil(math.log10(weights.max(initial=1) * 1.05))
    across = Scale(0, max(len(weights), 1), whole=True)
    panel = chart_panel("Frames", "pdfs, commonest first", across, Scale(0.5, 10**power, log=True))
    panel.bars(weights, GREEN)
    return panel.canvas


def differ(heights: Float64s) -> bool:
    """Whether a chart of these heights would have several bars, and show them to differ."""
    return len(heights) > 1 and bool(np.ptp(heights) > _LEAST_SPREAD * np.abs(heights).max())


def chart_panel(measure: str, x_title: str, across: Scale, up: Scale, width: int = 340) -> Panel:
    canvas = Canvas(f"{measure} by {x_title}", width, 190)
    panel = Panel(canvas, 42, 24, width - 58, 130, across, up)
    canvas.add(Label(0, 11, measure))
    panel.y_axis(5)
    panel.x_axis(x_title)
    return panel

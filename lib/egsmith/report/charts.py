"""The small charts of a report."""

import math

import numpy as np

from egsmith.report.canvas import BLUE, GREEN, Canvas, Label
from egsmith.report.facts import ProductFacts
from egsmith.report.panel import Panel, Scale, round_step, scale_for

_MOST_BINS = 60


def length_histogram(counts_by_length: list[int]) -> Canvas:
    step = int(round_step(max(len(counts_by_length) / _MOST_BINS, 1)))
    counts = np.bincount(np.arange(len(counts_by_length)) // step, counts_by_length, 1)
    across = Scale(0, len(counts) * step, whole=True)
    panel = chart_panel("Segments", "label frames", across, scale_for(counts), width=530)
    panel.columns(counts, BLUE, start=0, step=step)
    return panel.canvas


def archive_chart(product: ProductFacts) -> Canvas:
    sizes = np.array([archive.size for archive in product.archives], np.float64)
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


def label_chart(product: ProductFacts) -> Canvas:
    weights = np.sort(np.array(product.label_weights, np.float64))[::-1]
    power = math.ceil(math.log10(weights.max(initial=1) * 1.05))
    across = Scale(0, max(len(weights), 1), whole=True)
    panel = chart_panel("Frames", "pdfs, commonest first", across, Scale(0.5, 10**power, log=True))
    panel.bars(weights, GREEN)
    return panel.canvas


def chart_panel(measure: str, x_title: str, across: Scale, up: Scale, width: int = 340) -> Panel:
    canvas = Canvas(f"{measure} by {x_title}", width, 190)
    panel = Panel(canvas, 42, 24, width - 58, 130, across, up)
    canvas.add(Label(0, 11, measure))
    panel.y_axis(5)
    panel.x_axis(x_title)
    return panel

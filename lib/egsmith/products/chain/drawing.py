"""A supervision against time: the pdfs that each frame permits, with their share of the paths."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from egsmith.arrays import Bytes, Int64s
from egsmith.errors import UnusableUtteranceError
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.label_shares import label_shares
from egsmith.hmm.posteriors import Posteriors
from egsmith.report import canvas as paint
from egsmith.report.canvas import Label, Raster
from egsmith.report.panel import Panel, Scale
from egsmith.report.timeline import Track, curve

_ROW_HEIGHT, _LEAST_HEIGHT, _MOST_HEIGHT = 10, 60, 320
_MOST_COLUMNS = 900
# Beside thinner rows, a number could belong to any of several.
_MOST_NAMED_ROWS = 64
_FONT_SIZE, _DIGIT_WIDTH = 9, 6
_SHADES = 32
# After the background, even the least share has a colour that shows.
_PALETTE = np.vstack(
    [(250, 251, 252), np.linspace((196, 217, 240), (16, 50, 100), _SHADES)]
).astype(np.uint8)


def supervision_tracks(
    supervision: Supervision, start: int = 0, step: int = 1, names: Mapping[int, str] = {}
) -> list[Track]:
    """Draw the first sequence of a supervision whose labels are pdfs plus one.

    Its frame i covers `step` frames of the timeline, from `start + i * step`. A graph that is too
    large gets a note, and one with no path of the supervision's length is a DataError.
    A pdf that is in `names` has that name before its number.
    """
    try:
        shares = pdf_shares(supervision)
    except UnusableUtteranceError as error:
        extent = start, start + step * supervision.frames_per_sequence
        note = f"Not drawn: {error}."

        def draw(panel: Panel) -> None:
            panel.canvas.add(Label(panel.left + 6, panel.top + 19, note))

        return [Track("Supervision", "", 30, extent, Scale(0, 1), draw)]
    return share_tracks(shares, "pdf", start, step, names)


def pdf_shares(supervision: Supervision) -> Posteriors:
    shares = label_shares(supervision)
    return dataclasses.replace(shares, labels=shares.labels - 1)


def share_tracks(
    shares: Posteriors, unit: str, start: int = 0, step: int = 1, names: Mapping[int, str] = {}
) -> list[Track]:
    """A row for each label, and then how many labels each frame has.

    Rows are in the order in which their labels first appear, so speech runs down the diagonal.
    """
    extent = start, start + step * len(shares)
    counts = np.diff(shares.bounds)
    frames = np.arange(len(shares)).repeat(counts)
    labels, firsts, label_of_entry = np.unique(
        shares.labels, return_index=True, return_inverse=True
    )
    # Of labels that begin together, the one with more of its weight early comes first.
    weights = shares.weights.astype(np.float64) + 1e-30
    centres = np.bincount(label_of_entry, weights * frames) / np.bincount(label_of_entry, weights)
    order = np.lexsort((centres, frames[firsts]))
    rows = np.argsort(order)[label_of_entry]
    height = min(max(_ROW_HEIGHT * len(labels), _LEAST_HEIGHT), _MOST_HEIGHT)

    def draw_shares(panel: Panel) -> None:
        left, right = panel.x(extent).tolist()
        cells = _cells(rows, frames, shares)
        panel.canvas.add(Raster(left, panel.top, right - left, panel.height, cells, _PALETTE))
        if len(labels) <= _MOST_NAMED_ROWS:
            texts = [f"{names.get(each, '')} {each}".lstrip() for each in labels[order].tolist()]
            _name_rows(panel, texts, start + step * frames[firsts[order]])

    caption = f"{unit}; dark: more paths"
    return [
        Track("Supervision", caption, height, extent, Scale(0, len(labels)), draw_shares),
        curve("Permitted", f"{unit}s", counts, paint.GREEN, start=start, step=step),
    ]


def _cells(rows: Int64s, frames: Int64s, shares: Posteriors) -> Bytes:
    """Where several entries fall on one pixel, the largest shows."""
    num_rows = int(rows.max()) + 1
    height, width = min(num_rows, _MOST_HEIGHT), min(len(shares), _MOST_COLUMNS)
    # The root lets small shares differ visibly.
    shades = 1 + np.sqrt(np.nan_to_num(shares.weights)) * (_SHADES - 1)
    cells = np.zeros((height, width), np.uint8)
    places = rows * height // num_rows, frames * width // len(shares)
    np.maximum.at(cells, places, shades.round().astype(np.uint8))
    return cells


def _name_rows(panel: Panel, labels: list[str], first_frames: Int64s) -> None:
    """Write each label just before its row begins, where the picture is blank, if there is room."""
    spacing = panel.height / len(labels)
    last_x = last_y = -math.inf
    for row, (text, x) in enumerate(zip(labels, panel.x(first_frames), strict=True)):
        y = panel.top + (row + 0.5) * spacing + _FONT_SIZE / 3
        if y - last_y >= _FONT_SIZE or x - last_x >= _DIGIT_WIDTH * (len(text) + 1):
            panel.canvas.add(Label(float(x) - 3, y, text, "end", size=_FONT_SIZE))
            last_x, last_y = x, y

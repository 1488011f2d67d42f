"""The report's picture of one utterance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from egsmith.products.discriminative.facts import UtteranceDrawing
from egsmith.report import canvas as paint
from egsmith.report.canvas import Canvas
from egsmith.report.panel import Panel, Scale
from egsmith.report.timeline import (
    Heatmap,
    Span,
    Track,
    alignment_track,
    depth_track,
    derivative_track,
    draw_tracks,
)


def draw_utterance(drawing: UtteranceDrawing, criterion: str) -> Canvas:
    """An utterance with its cuts and excised frames."""
    tracks: list[Track] = [
        Heatmap("Features", np.array(drawing.features, ndmin=2)),
        alignment_track(drawing.pdfs, "pdf"),
        depth_track(drawing.depths),
        derivative_track(drawing.derivative, criterion),
        _Segments(drawing),
    ]
    legend = {"needed": paint.BLUE, "kept for context": paint.PALE_BLUE, "excised": paint.SHADE}
    legend |= {"forced cut": paint.RED} if drawing.forced_cuts else {}
    excised = _runs(~np.array(drawing.kept, bool))
    return draw_tracks(drawing.key, tracks, shaded=excised, cuts=drawing.forced_cuts, legend=legend)


@dataclass(frozen=True, eq=False)
class _Segments:
    drawing: UtteranceDrawing
    title, unit, height = "Segments", "", 20
    extent, scale = (0, 1), Scale(0, 1)

    def draw(self, panel: Panel) -> None:
        kept, needed = np.array(self.drawing.kept, bool), np.array(self.drawing.needed, bool)
        for start, end in self.drawing.pieces:
            for colour, chosen in ((paint.PALE_BLUE, kept), (paint.BLUE, kept & needed)):
                for first, last in _runs(chosen[start:end]):
                    panel.band(start + first, start + last, colour)
            left, right = panel.x([start, end]).tolist()
            top, bottom = panel.top, panel.bottom
            corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
            outline = np.hstack([corners, np.roll(corners, 1, axis=0)])
            panel.canvas.add(paint.Lines(outline, paint.INK, 1.2))


def _runs(chosen: NDArray[np.bool_]) -> list[Span]:
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))

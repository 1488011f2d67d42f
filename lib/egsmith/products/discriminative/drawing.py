"""The report's picture of one utterance."""

import functools

import numpy as np
from numpy.typing import NDArray

from egsmith.products.discriminative.facts import UtteranceDrawing
from egsmith.report import canvas as paint
from egsmith.report import timeline
from egsmith.report.panel import Panel, Scale
from egsmith.report.timeline import Span, Track, draw_tracks


def draw_utterance(drawing: UtteranceDrawing, criterion: str) -> paint.Canvas:
    """An utterance with its cuts and excised frames."""
    draw_segments = functools.partial(_draw_segments, drawing)
    tracks = [
        timeline.heatmap("Features", np.array(drawing.features, ndmin=2)),
        timeline.alignment_track(drawing.pdfs, "pdf"),
        timeline.depth_track(drawing.depths),
        timeline.derivative_track(drawing.derivative, criterion),
        Track("Segments", "", height=20, extent=(0, 1), scale=Scale(0, 1), draw=draw_segments),
    ]
    legend = {"needed": paint.BLUE, "kept for context": paint.PALE_BLUE, "excised": paint.SHADE}
    legend |= {"forced cut": paint.RED} if drawing.forced_cuts else {}
    excised = _runs(~np.array(drawing.kept, bool))
    return draw_tracks(drawing.key, tracks, shaded=excised, cuts=drawing.forced_cuts, legend=legend)


def _draw_segments(drawing: UtteranceDrawing, panel: Panel) -> None:
    kept, needed = np.array(drawing.kept, bool), np.array(drawing.needed, bool)
    for start, end in drawing.pieces:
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

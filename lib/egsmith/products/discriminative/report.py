"""What the report says of splitting, packing and verification."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.io.codec import read_object
from egsmith.io.text import encode_text
from egsmith.lattice.options import HASH_ACOUSTIC_SCALE
from egsmith.products.discriminative.facts import UtteranceDrawing, Verification, split_counts
from egsmith.products.discriminative.options import CRITERIA, FILES
from egsmith.report import canvas as paint
from egsmith.report import timeline
from egsmith.report.facts import ProductFacts, ProductReport, Tile
from egsmith.report.page import render
from egsmith.report.panel import Panel, Scale
from egsmith.report.speech import SpeechFiles, aligned_phones, speech_tracks
from egsmith.report.timeline import Span, Track, draw_tracks
from egsmith.report.wording import counted, percent, small
from egsmith.shards.catalog import Catalog
from egsmith.shards.stored import load_document
from egsmith.steps.report import product_facts


@dataclass(frozen=True)
class DiscriminativeFacts:
    criterion: str
    statistics: SplitStatistics
    piece_lengths: list[int]
    """Element n counts the pieces with n label frames."""
    feature_rows: int
    """Of all pieces, context included."""
    combine_max_length: int | None
    verification: Verification
    drawing: UtteranceDrawing | None
    transcript: Sequence[str] = ()
    said: Sequence[Track] = ()
    """These two are of the utterance in `drawing`."""

    @property
    def is_verified(self) -> bool:
        return self.verification.unexplained <= self.verification.limit


def gather(
    criterion: str, combine_max_length: int | None, speech: SpeechFiles, model: Path, jobs: int
) -> ProductReport:
    counts = split_counts(jobs)
    product = product_facts(FILES, [each.label_weights for each in counts])
    statistics = sum((each.statistics for each in counts), SplitStatistics())
    lengths = zip_longest(*(each.piece_lengths for each in counts), fillvalue=0)
    context_rows = statistics.segments_kept * (product.left_context + product.right_context)
    degs = DiscriminativeFacts(
        criterion=criterion,
        statistics=statistics,
        piece_lengths=list(map(sum, lengths)),
        feature_rows=statistics.frames_after_excise + context_rows,
        combine_max_length=combine_max_length,
        verification=load_document(FILES.verification, Verification),
        drawing=next((each.drawing for each in counts if each.drawing), None),
    )
    if degs.drawing:
        transcript = speech.transcript(degs.drawing.key)
        said = _speech_tracks(degs.drawing.key, transcript, speech, model)
        degs = dataclasses.replace(degs, transcript=transcript, said=said)
    return describe(product, degs)


def _speech_tracks(
    key: str, transcript: list[str], speech: SpeechFiles, model: Path
) -> list[Track]:
    with Catalog(FILES.work) as catalog:
        # A drawing has the key as text, so it spells out any bytes that are no UTF-8.
        found = np.flatnonzero(catalog.utterances["key"] == encode_text(key))
        if not (len(found) and (names := speech.phone_names())):
            return []
        alignment = catalog.alignment(int(found[0]))
    phones = aligned_phones(read_object(model, TRANSITION_MODEL, root=speech.root), alignment)
    return speech_tracks(phones, names, transcript, (0, len(alignment)))


def describe(product: ProductFacts, degs: DiscriminativeFacts) -> ProductReport:
    criterion = CRITERIA[degs.criterion]
    kept = percent(degs.statistics.frames_after_excise, degs.statistics.frames)
    verdict, tone = ("Verified", "good") if degs.is_verified else ("Not verified", "bad")
    return ProductReport(
        name=product.name,
        title=f"Discriminative examples for {criterion}",
        facts=dataclasses.replace(product, labels_note="after excising"),
        lines=_lines(degs),
        tiles=[
            Tile(kept, f"of frames kept for {criterion}"),
            Tile(verdict, f"unexplained change: {small(degs.verification.unexplained)}", tone),
        ],
        html=render(
            (resources.files(__package__) / "report.html").read_text("utf-8"),
            degs=degs,
            criterion=criterion,
            examples=product.examples,
            hash_scale=HASH_ACOUSTIC_SCALE,
            draw_utterance=draw_utterance,
            length_quantile=length_quantile,
        ),
        links={"splitting": "Splitting", "verification": "Verification"},
    )


def length_quantile(counts_by_length: list[int], share: float) -> int:
    """The least length that `share` of the segments do not exceed."""
    return int(np.searchsorted(np.cumsum(counts_by_length), share * sum(counts_by_length)))


def _lines(facts: DiscriminativeFacts) -> list[str]:
    counts, check = facts.statistics, facts.verification
    cuts = counted(counts.forced_cuts, "forced cut")
    if counts.forced_cuts:
        cuts += f" (a trainer's gradient moves by {small(check.forced_cuts_in_training)})"
    verdict = "verified" if facts.is_verified else "NOT verified"
    return [
        f"splitting: kept {percent(counts.frames_after_excise, counts.frames)} of the frames in "
        f"{counted(counts.segments_kept, 'segment')}, with {cuts}",
        f"{verdict}: the gradient hash moved by {small(check.total)} (compression "
        f"{small(check.compression)}, forced cuts {small(check.forced_cuts)}, unexplained "
        f"{small(check.unexplained)}, limit {small(check.limit)})",
    ]


def draw_utterance(
    drawing: UtteranceDrawing, criterion: str, said: Sequence[Track] = ()
) -> paint.Canvas:
    """An utterance with its cuts and excised frames, and with any tracks of what is `said`."""
    draw_segments = functools.partial(_draw_segments, drawing)
    tracks = [
        timeline.heatmap("Features", np.array(drawing.features, ndmin=2)),
        *said,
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

"""What the report says of splitting, packing and verification."""

import dataclasses
from dataclasses import dataclass
from importlib import resources
from itertools import zip_longest

import numpy as np

from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.lattice.options import HASH_ACOUSTIC_SCALE
from egsmith.products.discriminative.drawing import draw_utterance
from egsmith.products.discriminative.facts import UtteranceDrawing, Verification, split_counts
from egsmith.products.discriminative.options import CRITERIA
from egsmith.report.facts import ProductFacts, ProductReport, Tile
from egsmith.report.page import render
from egsmith.report.wording import counted, percent, small
from egsmith.shards import layout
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

    @property
    def is_verified(self) -> bool:
        return self.verification.unexplained <= self.verification.limit


def gather(criterion: str, combine_max_length: int | None, jobs: int) -> ProductReport:
    counts = split_counts(jobs)
    product = product_facts("degs", [each.label_weights for each in counts])
    statistics = sum((each.statistics for each in counts), SplitStatistics())
    lengths = zip_longest(*(each.piece_lengths for each in counts), fillvalue=0)
    context_rows = statistics.segments_kept * (product.left_context + product.right_context)
    degs = DiscriminativeFacts(
        criterion=criterion,
        statistics=statistics,
        piece_lengths=list(map(sum, lengths)),
        feature_rows=statistics.frames_after_excise + context_rows,
        combine_max_length=combine_max_length,
        verification=load_document(layout.whole("degs", "verification", "json"), Verification),
        drawing=next((each.drawing for each in counts if each.drawing), None),
    )
    return describe(product, degs)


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

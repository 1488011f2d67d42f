"""What the jobs of one step measure, for the steps after it and for the report."""

from dataclasses import dataclass

from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.shards import layout
from egsmith.shards.stored import load_document


@dataclass(frozen=True)
class UtteranceDrawing:
    """One utterance, frame by frame."""

    key: str
    features: list[list[float]]
    pdfs: list[int]
    depths: list[int]
    derivative: list[float]
    needed: list[bool]
    kept: list[bool]
    pieces: list[tuple[int, int]]
    """The first frame of each piece, and the one after its last."""
    forced_cuts: list[int]


@dataclass(frozen=True)
class Verification:
    """Each part of the change in the gradient hash, relative to the hash before splitting."""

    total: float
    compression: float
    forced_cuts: float
    """With the stored costs, so it includes the rescoring of the pieces that were cut."""
    unexplained: float
    limit: float
    forced_cuts_in_training: float
    """What a trainer sees of the cuts: both sides are rescored."""
    numerator_weight: float
    denominator_weight: float


@dataclass(frozen=True)
class SplitCounts:
    statistics: SplitStatistics
    piece_lengths: list[int]
    """Element n counts the pieces with n label frames."""
    label_weights: list[float]
    drawing: UtteranceDrawing | None


@dataclass(frozen=True)
class ShuffleCounts:
    """The whole product's."""

    pieces: int
    archives: int
    frames: int


def split_counts(jobs: int) -> list[SplitCounts]:
    return [load_document(layout.counts("degs", job + 1), SplitCounts) for job in range(jobs)]

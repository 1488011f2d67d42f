"""What the jobs of one step count, for the steps after it and for the report."""

from dataclasses import dataclass

from egsmith.corpus.stored import load_document
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.recipe import layout
from egsmith.recipe.layout import Product
from egsmith.report.facts import UtteranceDrawing


@dataclass(frozen=True)
class SpillTally:
    """`examples` and `archives` are those of the whole product; the rest is one job's."""

    examples: int
    archives: int
    label_weights: list[float]
    lost_frames: int = 0


@dataclass(frozen=True)
class SplitTally:
    statistics: SplitStatistics
    piece_lengths: list[int]
    label_weights: list[float]
    drawing: UtteranceDrawing | None


@dataclass(frozen=True)
class ShuffleTally:
    """The whole product's."""

    pieces: int
    archives: int
    frames: int


def spill_tallies(product: Product, jobs: int) -> list[SpillTally]:
    paths = (layout.part(product, "tally", job + 1, "json") for job in range(jobs))
    return [load_document(path, SpillTally) for path in paths]


def split_tallies(jobs: int) -> list[SplitTally]:
    paths = (layout.part("degs", "tally", job + 1, "json") for job in range(jobs))
    return [load_document(path, SplitTally) for path in paths]


def shuffle_tally() -> ShuffleTally:
    return load_document(layout.part("degs", "order", 1, "json"), ShuffleTally)

"""What the jobs of one step measure, for the steps after it and for the report."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from egsmith.examples.discriminative.hashing import GradientHash
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.products.discriminative.options import FILES
from egsmith.shards.catalog import Catalog
from egsmith.shards.stored import load_arrays, load_document, save_arrays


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
    return [load_document(path, SplitCounts) for path in FILES.counts.of_all(jobs)]


def empty_hash(catalog: Catalog) -> GradientHash:
    plan = catalog.plan
    return GradientHash.zeros(plan.num_pdfs, plan.input_dim)


def save_hashes(path: Path, **hashes: GradientHash) -> None:
    encoded = {name: bytearray(value.encode()) for name, value in hashes.items()}
    save_arrays(path, **encoded)


def sum_hashes(paths: Iterable[Path]) -> dict[str, GradientHash]:
    totals: dict[str, GradientHash] = {}
    for path in paths:
        for name, data in load_arrays(path).items():
            value = GradientHash.decode(data.tobytes())
            totals[name] = totals[name] + value if name in totals else value
    return totals

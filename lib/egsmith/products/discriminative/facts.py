"""What the steps of `degs/` measure, and the sizes that follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from egsmith.examples.discriminative.hashing import GradientHash
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.products.discriminative.options import FILES, PriorsOptions
from egsmith.products.frames.randomize import example_size
from egsmith.recipe.options import Quota
from egsmith.shards.catalog import Catalog
from egsmith.shards.stored import load_arrays, load_document, save_arrays
from egsmith.steps.output_size import OutputSizes, Size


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


def archive_quota(samples_per_iter: int, num_jobs_nnet: int | None) -> Quota:
    return Quota(
        "samples-per-iter", samples_per_iter, counts_frames=True, training_jobs=num_jobs_nnet
    )


def pieces_size(sizes: OutputSizes, statistics: SplitStatistics, quota: Quota) -> Size:
    """The archives without their lattices. `statistics` may be those of a sample."""
    plan, scale = sizes.plan, sizes.frames / max(statistics.frames, 1)
    pieces = round(statistics.segments_kept * scale)
    archives = quota.archives(pieces, sizes.frames)
    rows = statistics.frames_after_excise * scale
    rows += pieces * (plan.left_context + plan.right_context)
    size = rows * (plan.input_dim + 4)
    sizes.check_bytes(size, sizes.frames, example_size(plan, 1, 1).cause)
    sizes.check_archives(archives, quota.amount)
    return Size(archives, size)


def priors_size(sizes: OutputSizes, options: PriorsOptions) -> Size:
    utterances = len(sizes.lengths) * sizes.scale
    frames = sizes.frames * min(1, options.num_utts_subset / utterances)
    each = example_size(sizes.plan, 1, 1)
    sizes.check_bytes(frames * each.bytes, frames, each.cause)
    archives = min(options.num_archives_priors, options.num_utts_subset, round(utterances))
    return Size(0, frames * each.bytes, side_bytes=frames * each.bytes, side_archives=archives)

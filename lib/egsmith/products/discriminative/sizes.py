"""How large the parts of `degs/` will be. Each function refuses a part that would pass a limit."""

from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.products.discriminative.options import PriorsOptions
from egsmith.products.frames.randomize import example_size
from egsmith.recipe.options import Quota
from egsmith.steps.output_size import OutputSizes, Size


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

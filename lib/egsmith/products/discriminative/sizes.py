"""How large the parts of `degs/` will be. Each function refuses a part that would pass a limit."""

from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.products.frames.sizes import example_size
from egsmith.steps.output_size import OutputSizes, Size


def pieces_size(sizes: OutputSizes, statistics: SplitStatistics, samples_per_iter: int) -> Size:
    """`degs.N.ark` without its lattices. `statistics` may be those of a sample."""
    plan, scale = sizes.plan, sizes.frames / max(statistics.frames, 1)
    pieces = round(statistics.segments_kept * scale)
    archives = min(pieces, sizes.frames // samples_per_iter + 1)
    rows = statistics.frames_after_excise * scale
    rows += pieces * (plan.left_context + plan.right_context)
    size = rows * (plan.input_dim + 4)
    sizes.check_bytes(size, sizes.frames, example_size(plan, 1).cause)
    sizes.check_archives(archives, samples_per_iter)
    return Size(archives, size)


def priors_size(sizes: OutputSizes, num_utts_subset: int) -> Size:
    frames = sizes.frames * min(1, num_utts_subset / (len(sizes.lengths) * sizes.scale))
    each = example_size(sizes.plan, 1)
    sizes.check_bytes(frames * each.bytes, frames, each.cause)
    return Size(0, frames * each.bytes)

"""Which minibatches a rank's workers yield, so that all ranks yield equally many.

Ranks tell each other nothing, so that number does not depend on a rank's number of workers: it is
the least that any rank would have with one worker.
"""

from collections.abc import Callable

Sizes = list[list[int]]
"""For each worker, the examples in each of its minibatches."""

# Each further worker ends with partial minibatches, for which others must be left out.
_MOST_LOST_TO_WORKERS = 0.02


def divide_among_workers(
    sizes_with: Callable[[int], Sizes], workers: int, count: int
) -> tuple[Sizes, list[int]]:
    """What each active worker makes, and how many of its first minibatches it yields.

    `sizes_with(n)` is for n workers. Fewer than `workers` are active if all of them would make
    fewer than `count` minibatches, or lose too much.
    """
    (alone,) = sizes_with(1)
    enough = sum(alone[:count]) - _MOST_LOST_TO_WORKERS * sum(alone)
    while workers > 1:
        sizes = sizes_with(workers)
        kept = _kept(sizes, count)
        examples = sum(sum(own[:number]) for own, number in zip(sizes, kept, strict=True))
        if sum(kept) == count and examples >= enough:
            return sizes, kept
        workers = -(-workers // 2)
    return [alone], [count]


def _kept(sizes: Sizes, count: int) -> list[int]:
    """The smallest of the workers' last minibatches is left out, until `count` remain."""
    kept = list(map(len, sizes))
    for _ in range(sum(kept) - count):
        lasts = [(sizes[worker][n - 1], worker) for worker, n in enumerate(kept) if n]
        kept[min(lasts)[1]] -= 1
    return kept

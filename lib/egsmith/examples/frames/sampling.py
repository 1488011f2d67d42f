"""Which frames are drawn, and where in the output each draw goes.

Frames are numbered through the corpus. Any range of them can work out its own draws, so the
result does not depend on how the corpus is divided among jobs.
"""

import decimal
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import DataError, OptionError
from egsmith.examples.frames.options import SamplingOptions
from egsmith.hmm.posteriors import Posteriors
from egsmith.jit import kernel
from egsmith.randomness import derive_key, permute, random_bits, uniform

MAX_CLASSES = 1 << 20
MAX_DRAWS = 1 << 62

_FRAMES_AT_ONCE = 1 << 14
_POINTS_AT_ONCE = 1 << 11
_LINE_LENGTH = 1 << 61


@dataclass(frozen=True, eq=False)
class Draws:
    """Frame `frames[i]` takes the output position `positions[i]`. Frames rise, and may repeat."""

    frames: Int64s
    positions: Int64s
    label_scales: Float32s | None


def frame_classes(posteriors: Posteriors) -> Int64s:
    """For each frame, 1 + its heaviest label (the first, in a tie), or 0 if it has none."""
    sizes = np.diff(posteriors.bounds)
    starts = posteriors.bounds[:-1][sizes > 0]
    if len(starts) < len(posteriors.labels):
        frames = np.repeat(np.arange(len(sizes)), sizes)
        starts = np.lexsort((-posteriors.weights, frames))[starts]
    classes = np.zeros(len(sizes), np.int64)
    classes[sizes > 0] = posteriors.labels[starts].astype(np.int64) + 1
    if classes.max(initial=0) > MAX_CLASSES:
        raise DataError(
            f"has the label {classes.max() - 1}, but frequency-power allows {MAX_CLASSES} pdfs"
        )
    return classes


def add_class_counts(counts: Int64s, classes: Int64s) -> Int64s:
    """`counts`, lengthened as needed, with `classes` counted in."""
    total = np.bincount(classes, minlength=len(counts))
    total[: len(counts)] += counts
    return total


def count_draws(options: SamplingOptions, total: int) -> int:
    """The exact number of examples: epochs, taken as written in decimal, round down."""
    epochs = max(options.num_epochs or 0, 0)
    count = int(Fraction(str(epochs)) * int(total)) if epochs else int(options.num_samples or 0)
    if total < 1:
        raise DataError("there are no frames to draw from")
    if not 0 < count <= MAX_DRAWS:
        amount = f"num-epochs {epochs}" if epochs else f"num-samples {count}"
        raise OptionError(
            f"{amount} of {total} frames gives {'too many' if count else 'no'} examples"
        )
    return count


class Sampler:
    """The `count` draws from `total` frames, or from as many examples of several frames.

    Epoch e fills the positions from e * `total` on, and the last may be partial. Unless
    `frequency_power` is 1, `class_counts` must count the `frame_classes` of the whole corpus.
    """

    def __init__(
        self, options: SamplingOptions, total: int, class_counts: Int64s | None = None
    ) -> None:
        self.total = int(total)
        self.count = count_draws(options, total)
        self.epochs = -(-self.count // self.total)
        self.weighted = options.frequency_power != 1
        self._seed = options.srand
        if not self.weighted:
            return
        if class_counts is None or class_counts.sum() != total:
            raise OptionError(f"frequency-power needs the class counts of all {total} frames")
        self._widths = _class_widths(class_counts, options.frequency_power)
        self._length = int(self._widths @ class_counts)
        self._scales: Float32s = (self._length / (self.total * self._widths.astype(float))).astype(
            np.float32
        )

    def epoch_size(self, epoch: int) -> int:
        return min(self.total, self.count - epoch * self.total)

    def label_scales(self, classes: Int64s) -> Float32s:
        """For a `weighted` sampler, the factor that makes up for how often each class is drawn.

        It is 1 / (`total` x the chance that one draw picks a given frame of that class).
        """
        return self._scales[classes]

    def draws(
        self,
        first: int,
        end: int,
        *,
        classes: Int64s | None = None,
        counts_before: Int64s | None = None,
        epoch: int | None = None,
    ) -> Iterator[Draws]:
        """The draws of the frames from `first` up to `end`, in one epoch or all, a few at a time.

        A `weighted` sampler needs those frames' classes, and the class counts of all before them.
        """
        if not 0 <= first <= end <= self.total:
            raise OptionError(f"frames {first} to {end} do not lie within {self.total} frames")
        epochs = range(self.epochs) if epoch is None else [range(self.epochs)[epoch]]
        if not self.weighted:
            for number in epochs:
                yield from self._permuted(number, first, end)
            return
        if classes is None or counts_before is None:
            raise OptionError("frequency-power needs classes and the counts of those before")
        if (len(classes), counts_before.sum()) != (end - first, first):
            raise OptionError(
                f"frames {first} to {end} do not go with {len(classes)} classes "
                f"and {counts_before.sum()} frames counted before them"
            )
        known = min(len(counts_before), len(self._widths))
        low = int(self._widths[:known] @ counts_before[:known])
        for start in range(0, len(classes), _FRAMES_AT_ONCE):
            some = classes[start : start + _FRAMES_AT_ONCE]
            ends = low + np.cumsum(self._widths[some])
            for number in epochs:
                for owners, positions in self._hits(number, low, ends):
                    yield Draws(first + start + owners, positions, self._scales[some[owners]])
            low = int(ends[-1])

    def _permuted(self, epoch: int, first: int, end: int) -> Iterator[Draws]:
        key = derive_key(self._seed, "epoch", epoch)
        for start in range(first, end, _FRAMES_AT_ONCE):
            frames = np.arange(start, min(start + _FRAMES_AT_ONCE, end))
            places = permute(key, self.total, frames)
            kept = places < self.epoch_size(epoch)
            if kept.any():
                yield Draws(frames[kept], epoch * self.total + places[kept], None)

    def _hits(self, epoch: int, low: int, ends: Int64s) -> Iterator[tuple[Int64s, Int64s]]:
        """Each frame owns a stretch of a line, as long as it is likely. Points fall on the line.

        The points are independent and uniform. Halving the line again and again, with a coin for
        each point, finds those on one stretch without making the others. Their ranks along the
        line, permuted, are their positions.
        """
        size = self.epoch_size(epoch)
        high = int(ends[-1])
        key, order = (derive_key(self._seed, use, epoch) for use in ("points", "order of points"))
        pending = [(0, self._length, 0, size)]
        while pending:
            start, end, rank, count = pending.pop()
            if count == 0 or end <= low or start >= high:
                continue
            if count > _POINTS_AT_ONCE:
                middle = (start + end) // 2
                left = _heads(key, start, end, count)
                pending += [(middle, end, rank + left, count - left), (start, middle, rank, left)]
                continue
            fractions = np.sort(uniform(derive_key(key, start, end), np.arange(count)))
            points = np.minimum(start + (fractions * (end - start)).astype(np.int64), end - 1)
            if len(inside := np.flatnonzero((points >= low) & (points < high))):
                positions = epoch * self.total + permute(order, size, rank + inside)
                yield np.searchsorted(ends, points[inside], "right"), positions


def _class_widths(counts: Int64s, power: float) -> Int64s:
    """Whole numbers in proportion to count^(power - 1), whose sum over all frames fits an int64.

    Decimal powers are the same on every CPU, and sums of integers the same in any order.
    """
    with decimal.localcontext(decimal.Context(prec=20)):
        exponent = decimal.Decimal(str(power)) - 1
        listed = counts.tolist()
        weights = {count: decimal.Decimal(count) ** exponent for count in set(listed) - {0}}
        unit = _LINE_LENGTH / sum(
            (count * weights[count] for count in listed if count), start=decimal.Decimal(0)
        )
        widths = {count: max(1, int(unit * weight)) for count, weight in weights.items()}
    return np.array([widths.get(count, 1) for count in listed], np.int64)


# Neighbouring ranges of frames share the costly splits near the top.
@functools.lru_cache(maxsize=4096)
def _heads(key: int, start: int, end: int, tosses: int) -> int:
    return _count_heads(derive_key(key, start, end), tosses)


@kernel
def _count_heads(key: int, tosses: int) -> int:
    heads = 0
    for word in range((tosses + 63) // 64):
        bits = random_bits(key, word) >> np.uint64(max(0, 64 * (word + 1) - tosses))
        # The compiler turns this loop into one instruction.
        while bits:
            bits &= bits - np.uint64(1)
            heads += 1
    return heads

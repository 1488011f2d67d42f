"""Which chunk sizes suit an utterance, by Kaldi's rule.

A split is any number of chunks of the usual size and at most two of the other sizes. It costs 1
for each frame that it covers twice, beyond the overlap asked for, and 2 for each that it misses.
All splits that cost less than the best plus 2 are candidates. The sums are in float32 because
Kaldi's are, and that decides ties.
"""

from itertools import combinations, combinations_with_replacement, count

import numpy as np

from egsmith.arrays import Int64s

_MARGIN = np.float32(1.9999)


class SplitTable:
    def __init__(self, sizes: tuple[int, ...], overlap: int) -> None:
        self.usual = sizes[0]
        self._stride = self.usual - overlap
        self._shared = np.float32(overlap) / np.float32(self.usual)
        self._longest = 2 * max(sizes) + self.usual
        self._twice = set(combinations(sorted(set(sizes[1:])), 2))
        self._known: dict[int, list[Int64s]] = {}
        self._splits: list[tuple[tuple[int, ...], int]] = []
        durations, largest = [], []
        other_sizes = sorted(set(sizes) - {self.usual})
        for how_many in range(3):
            for others in combinations_with_replacement(other_sizes, how_many):
                for repeats in count(0 if others else 1):
                    split = self._spell_out(others, repeats)
                    if (duration := self._duration(split)) > self._longest + self.usual:
                        break
                    self._splits.append((others, repeats))
                    durations.append(duration)
                    largest.append(split[-1])
        self._durations = np.array(durations, np.float32)
        self._largest = np.array(largest)

    def candidates(self, length: int) -> tuple[list[Int64s], int]:
        """Splits as rising sizes, and the number of usual chunks to add to whichever is chosen."""
        extra = max(0, -((self._longest - length) // self._stride))
        length -= extra * self._stride
        if length not in self._known:
            self._known[length] = self._cheapest(length)
        return self._known[length], extra

    def _cheapest(self, length: int) -> list[Int64s]:
        excess = self._durations - np.float32(length)
        costs = np.where(excess > 0, excess, -2 * excess)
        costs[self._largest > length] = np.inf
        chosen = np.flatnonzero(costs < costs.min() + _MARGIN)
        splits = [tuple(self._spell_out(*self._splits[i]).tolist()) for i in chosen]
        # Kaldi lists a bare pair of other sizes in both orders, which doubles its chance.
        splits += [split[::-1] for split in splits if split in self._twice]
        return [np.array(sorted(split), np.int64) for split in sorted(splits)]

    def _spell_out(self, others: tuple[int, ...], repeats: int) -> Int64s:
        split = np.full(len(others) + repeats, self.usual, np.int64)
        split[: len(others)] = others
        return np.sort(split)

    def _duration(self, split: Int64s) -> np.float32:
        """The frames that rising sizes span when each pair overlaps as asked."""
        overlaps = self._shared * split[:-1].astype(np.float32)
        return np.float32(np.subtract.accumulate(np.append(np.float32(split.sum()), overlaps))[-1])

"""Word errors: the fewest edits that turn a reference transcript into a recognized one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class WordErrors:
    """Counts for references of `words` words. Add them up with `sum(counts, WordErrors())`."""

    words: int = 0
    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0

    def __add__(self, other: "WordErrors") -> "WordErrors":
        return WordErrors(
            self.words + other.words,
            self.substitutions + other.substitutions,
            self.deletions + other.deletions,
            self.insertions + other.insertions,
        )

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def rate(self) -> float:
        """Errors for each reference word, which may pass 1. An empty reference counts as one."""
        return self.errors / max(self.words, 1)


def count_errors(reference: Sequence[str], hypothesis: Sequence[str]) -> WordErrors:
    """Compare two lists of words. The total is that of Kaldi's `compute-wer`.

    Of several alignments with the fewest errors, the one with the most correct words counts.
    """
    numbers = {word: number for number, word in enumerate(hypothesis)}
    heard = np.array([numbers[word] for word in hypothesis], np.int64)
    # A cost is `edit` for each error plus 1 for each substitution, so one number holds both counts.
    edit = len(reference) + 1
    inserted = edit * np.arange(len(heard) + 1)
    costs = inserted
    for word in reference:
        paired = costs[:-1] + (edit + 1) * (heard != numbers.get(word, -1))
        costs = costs + edit
        np.minimum(costs[1:], paired, out=costs[1:])
        costs = np.minimum.accumulate(costs - inserted) + inserted
    errors, substitutions = divmod(int(costs[-1]), edit)
    deletions = (errors - substitutions + len(reference) - len(hypothesis)) // 2
    return WordErrors(len(reference), substitutions, deletions, errors - substitutions - deletions)

"""What each utterance of a frame-level product is for."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Int64s
from egsmith.corpus.catalog import share_by_weight
from egsmith.corpus.stored import load_arrays, save_arrays
from egsmith.recipe import layout
from egsmith.recipe.layout import Product


@dataclass(frozen=True)
class Roles:
    examples: Int64s
    """How many each utterance of the catalog gives."""
    validation: Int64s
    train_subset: Int64s

    def save(self, product: Product) -> None:
        save_arrays(layout.whole(product, "roles"), **vars(self))

    @classmethod
    def load(cls, product: Product) -> "Roles":
        return cls(**load_arrays(layout.whole(product, "roles")))

    def training_examples(self) -> Int64s:
        counts = self.examples.copy()
        counts[self.validation] = 0
        return counts

    def share(self, job: int, jobs: int) -> Iterator[tuple[int, int, int]]:
        """A job's training utterances, each with the first and end numbers of its examples."""
        counts = self.training_examples()
        ends = np.cumsum(counts)
        for utterance in share_by_weight(counts, job, jobs):
            if counts[utterance]:
                yield utterance, int(ends[utterance] - counts[utterance]), int(ends[utterance])

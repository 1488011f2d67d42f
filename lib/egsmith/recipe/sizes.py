"""The sizes that decide how much memory a job needs. Snakemake reads them, so no Numba here."""

import math
from typing import NamedTuple


class ExampleSize(NamedTuple):
    """Of a usual example. Estimates of disk space and requests for memory both start from it."""

    frames: float
    """Those that it has labels for."""
    stride: float
    """The frames from its start to the next example's."""
    bytes: float
    """In an archive."""
    cause: str
    """The options that make it so large, for messages."""


class Quota(NamedTuple):
    """How much goes into one file, as a key of the config gives it: in frames or in examples."""

    key: str
    amount: int
    counts_frames: bool
    training_jobs: int | None = None
    """Where each job of a trainer has archives of its own, the number of those jobs."""

    def archives(self, examples: int, frames: int) -> int:
        """As many as Kaldi's scripts make, but fewer if one would be empty."""
        total = frames if self.counts_frames else examples
        if self.training_jobs is None:
            return min(examples, total // self.amount + 1)
        each_iteration = self.amount * self.training_jobs
        nearest = (2 * total + each_iteration) // (2 * each_iteration)
        return self.training_jobs * max(1, min(nearest, examples // self.training_jobs))

    def examples(self, frames_each: float) -> int:
        return math.ceil(self.amount / frames_each) if self.counts_frames else self.amount

    def frames(self, frames_each: float) -> int:
        return self.amount if self.counts_frames else math.ceil(self.amount * frames_each)


class SubsetQuotas(NamedTuple):
    """Those of each diagnostic set, and of the two parts of the combination set."""

    diagnostic: Quota
    train_combine: Quota
    valid_combine: Quota


class DrawCount(NamedTuple):
    """How many examples the archives hold."""

    examples: int
    cause: str = ""
    """The option that makes them other than one pass over the corpus, for messages."""

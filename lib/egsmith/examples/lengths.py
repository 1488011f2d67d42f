"""Whether an utterance's labels and iVectors last as long as its features."""

from dataclasses import dataclass
from typing import Any, TypeVar

from egsmith.arrays import Int64s

Counts = TypeVar("Counts", int, Int64s)


@dataclass(frozen=True)
class LengthRule:
    """How many labels and iVectors an utterance's frames call for.

    The methods take the counts of one utterance and return one answer, or take arrays with a
    count for each utterance and return an array.
    """

    subsampling: int = 1
    """Frames for each label."""
    tolerance: int = 0
    """In labels."""
    ivector_tolerance: int = 0
    """In frames."""
    allows_full_rate: bool = True
    """Whether there may instead be a label for every frame."""
    allows_one_period: bool = True
    """Whether iVectors may be off by one period, however small `ivector_tolerance` is."""
    lattice_subsampling: int = 1
    """A lattice's frames for each label."""
    origin: str = ""
    """The options that set these rates, for messages."""

    def expected_labels(self, frames: Counts) -> Counts:
        return -(-frames // self.subsampling)

    def refuses_labels(self, frames: Counts, labels: Counts) -> Any:
        wrong = abs(labels - self.expected_labels(frames)) > self.tolerance
        return wrong & (abs(labels - frames) > self.tolerance) if self.allows_full_rate else wrong

    def refuses_ivectors(self, frames: Counts, ivectors: Counts, period: int) -> Any:
        tolerance = max(self.ivector_tolerance, period if self.allows_one_period else 0)
        return (ivectors == 0) | (abs(ivectors * period - frames) > tolerance)


def label_step(labels: int, frames: int, factor: int) -> int:
    """The labels for each output: `factor` if their number is nearer to that of the `frames`."""
    return factor if abs(labels - frames) < abs(labels - -(-frames // factor)) else 1

"""What the step measures."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PreconditionFacts:
    """Mean log-probabilities of the validation examples."""

    before: float
    plain: float
    plain_step: float
    preconditioned: float
    preconditioned_step: float

"""Putting a gradient to use: the best step along it, judged on validation examples."""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from egsmith.nnet2.component import Trainable
from egsmith.nnet2.model import AcousticModel
from egsmith.nnet2.network import repeatable_arithmetic
from egsmith.nnet2.objective import Minibatch, score_batches
from egsmith.progress import tracked

_log = logging.getLogger(__name__)

# The first trials move the parameters by these powers of _RATIO times their own length: from
# below the rounding of single precision to far beyond any use.
_RATIO = 4.0
_POWERS = range(-13, 3)
_MOST_EXTENSIONS = 16
_REFINEMENTS = 12
_GOLDEN_SHARE = (3 - math.sqrt(5)) / 2
# Rounding alone moves a mean log-probability by less than this.
_LEAST_GAIN = 1e-6


class ScoredStep(NamedTuple):
    """A multiple of a direction, and the mean log-probability once that is added to the model."""

    size: float
    log_prob: float


@dataclass(frozen=True, eq=False)
class Update:
    """The best step along each gradient. `model` is the original after the `preconditioned` one."""

    model: AcousticModel
    log_prob_before: float
    plain: ScoredStep
    preconditioned: ScoredStep


def stepped(model: AcousticModel, direction: AcousticModel, size: float) -> AcousticModel:
    """The model with `size` times `direction` added to its trainable layers, and all else kept."""
    if size == 0:
        return model
    with repeatable_arithmetic():
        return model.with_components(
            layer.with_parameters(layer.parameters + size * change.parameters.astype(np.float64))
            if isinstance(layer, Trainable) and isinstance(change, Trainable)
            else layer
            for layer, change in zip(
                model.network.components, direction.network.components, strict=True
            )
        )


def best_step(
    model: AcousticModel, direction: AcousticModel, validation: Callable[[], Iterable[Minibatch]]
) -> ScoredStep:
    """Search along `direction`. Each call of `validation` must give the same minibatches."""

    def log_prob(size: float) -> float:
        trial = stepped(model, direction, size)
        if not math.isfinite(_length(trial)):
            return -math.inf
        value = score_batches(trial.network, validation()).log_prob
        _log.debug("a step of %g gives %.6f", size, value)
        return value

    length = _length(direction)
    if length == 0:
        return ScoredStep(0.0, log_prob(0.0))
    return maximize(log_prob, (_length(model) or 1.0) / length)


def maximize(objective: Callable[[float], float], unit: float) -> ScoredStep:
    """The best size from 0 up: a geometric grid around `unit`, then golden sections of the best.

    A size whose objective is not finite loses. Sizes have four digits, so can be quoted exactly.
    """

    def attempt(power: float) -> ScoredStep:
        size = float(f"{unit * _RATIO**power:.4g}")
        value = objective(size)
        return ScoredStep(size, value if math.isfinite(value) else -math.inf)

    start = ScoredStep(0.0, objective(0.0))
    grid = {power: attempt(power) for power in tracked(_POWERS, "step sizes", len(_POWERS))}
    peak = max(grid, key=lambda power: grid[power].log_prob)
    while peak == max(grid) < _POWERS[-1] + _MOST_EXTENSIONS:
        grid[peak + 1] = attempt(peak + 1)
        peak += grid[peak + 1].log_prob > grid[peak].log_prob
    best = grid[peak]
    low, middle, high = peak - 1.0, float(peak), peak + 1.0
    for _ in range(_REFINEMENTS):
        farther = high if high - middle > middle - low else low
        power = middle + _GOLDEN_SHARE * (farther - middle)
        if (trial := attempt(power)).log_prob > best.log_prob:
            best = trial
            middle, power = power, middle
        low, high = (power, high) if power < middle else (low, power)
    return best if best.log_prob > start.log_prob + _LEAST_GAIN else start


def _length(model: AcousticModel) -> float:
    layers = [layer for layer in model.network.components if isinstance(layer, Trainable)]
    return math.sqrt(sum(np.square(layer.parameters, dtype=np.float64).sum() for layer in layers))

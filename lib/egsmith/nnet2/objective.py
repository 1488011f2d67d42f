"""The objective of frame-level training: the weighted log-probability of the labels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Floats, Int64s
from egsmith.errors import DataError
from egsmith.hmm.posteriors import Posteriors
from egsmith.nnet2.network import Network, repeatable_arithmetic


class Minibatch(NamedTuple):
    """Input as `Network.forward` takes it, and labels for each row of its output."""

    chunks: Floats
    labels: Posteriors


@dataclass(frozen=True)
class Score:
    """Sums over frames, which add up with `+`."""

    frames: int = 0
    weight: float = 0.0
    total_log_prob: float = 0.0
    correct_weight: float = 0.0

    def __add__(self, other: "Score") -> "Score":
        return Score(
            self.frames + other.frames,
            self.weight + other.weight,
            self.total_log_prob + other.total_log_prob,
            self.correct_weight + other.correct_weight,
        )

    @property
    def log_prob(self) -> float:
        """The mean log-probability of a label."""
        return self.total_log_prob / self.weight if self.weight else math.nan

    @property
    def accuracy(self) -> float:
        """The share of the labels' weight that is on their frames' likeliest pdfs."""
        return self.correct_weight / self.weight if self.weight else math.nan

    def check(self) -> None:
        """Refuse sums that have no meaningful mean."""
        if self.frames == 0:
            raise DataError("there are no examples")
        if not math.isfinite(self.total_log_prob):
            raise DataError(
                f"the log-probability is {self.total_log_prob}: the network overflows, "
                "or does not give probabilities"
            )
        if self.weight <= 0:
            raise DataError(f"the labels of {self.frames} frames weigh {self.weight:g} in all")


def score_batches(network: Network, batches: Iterable[Minibatch]) -> Score:
    """Score a network. The caller checks the result, which overflow may have made NaN."""
    total = Score()
    with repeatable_arithmetic():
        for chunks, labels in batches:
            total += score_output(network, network.forward(chunks), labels)
    return total


def score_output(network: Network, y: Floats, labels: Posteriors) -> Score:
    if len(labels) != len(y):
        raise DataError(f"{len(y)} frames of output have {len(labels)} frames of labels")
    labels.check_labels(network.output_dim)
    rows = _rows(labels)
    weights = labels.weights.astype(np.float64)
    chosen = y[rows, labels.labels].astype(np.float64)
    logs = chosen if network.gives_logs else np.log(chosen)
    correct = y.argmax(axis=1)[rows] == labels.labels
    sums = weights.sum(), (weights * logs).sum(), weights[correct].sum()
    return Score(len(y), *map(float, sums))


def output_derivative(network: Network, y: Floats, labels: Posteriors) -> Floats:
    """The derivative of `total_log_prob` with respect to the network's output `y`."""
    places = _rows(labels), labels.labels
    dy = np.zeros_like(y)
    np.add.at(dy, places, labels.weights if network.gives_logs else labels.weights / y[places])
    return dy


def _rows(labels: Posteriors) -> Int64s:
    return np.repeat(np.arange(len(labels)), np.diff(labels.bounds))

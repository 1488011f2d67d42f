"""The two totals of the chain objective, by the forward algorithm in float64.

The objective of a sequence is the numerator's log total less the denominator's.
"""

import graphlib
import math

import numpy as np

from egsmith.arrays import Float64s, Floats, Int32s
from egsmith.errors import DataError, OptionError
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.initial import check_denominator, initial_probabilities
from egsmith.fst.acceptor import EPSILON, Acceptor
from egsmith.io.casts import as_reals
from egsmith.jit import inline_kernel, kernel

OUTPUT_LIMIT = 30.0
"""The denominator takes outputs beyond plus or minus this as equal to it, as Kaldi's does."""


def numerator_total(supervision: Supervision, outputs: Floats) -> float:
    """The log of the summed weight of a supervision's paths, or -inf if none has its length.

    `outputs` is frames x pdfs. If there are several sequences, one follows another.
    The supervision's own weight is not applied.
    """
    outputs = _checked_outputs(outputs)
    if outputs.shape != (supervision.num_frames, supervision.label_dim):
        raise DataError(
            f"the outputs are {len(outputs)} x {outputs.shape[1]}, but the supervision has "
            f"{supervision.num_frames} frames and {supervision.label_dim} pdfs"
        )
    parts = np.split(outputs, len(supervision.graphs))
    return sum(
        _log_total(graph, _epsilon_order(graph), part)
        for graph, part in zip(supervision.graphs, parts, strict=True)
    )


class Denominator:
    """A denominator graph, which a sequence may enter and leave at any state."""

    def __init__(self, graph: Acceptor) -> None:
        self._graph = check_denominator(graph)
        self._initial = initial_probabilities(self._graph)
        self._probabilities = np.exp(-self._graph.costs.astype(np.float64))
        self._least_pdfs = int(self._graph.labels.max())

    def total(self, outputs: Floats, *, leak: float = 0.0) -> float:
        """The log of the summed weight of all paths, for one sequence's frames x pdfs.

        Before the first frame and after each, `leak` times the whole mass is added, spread by the
        initial probabilities.
        """
        if not 0 <= leak < 1:
            raise OptionError(f"the leak must be at least 0 and below 1, not {leak:g}")
        outputs = _checked_outputs(outputs)
        if outputs.shape[1] < self._least_pdfs:
            raise DataError(
                f"the denominator graph has the pdf {self._least_pdfs - 1}, but the outputs have "
                f"only {outputs.shape[1]} columns"
            )
        likelihoods = np.exp(np.clip(outputs, -OUTPUT_LIMIT, OUTPUT_LIMIT))
        return _leaky_total(
            self._graph, self._probabilities, self._initial, likelihoods, float(leak)
        )


def _checked_outputs(outputs: Floats) -> Float64s:
    values: Float64s = np.require(as_reals(outputs, "outputs", np.float64), None, ("C", "A", "W"))
    if values.ndim != 2:
        raise DataError(f"the outputs must be frames x pdfs, but have the shape {values.shape}")
    if not np.isfinite(values).all():
        raise DataError("the outputs have a value that is NaN or infinite")
    return values


def _epsilon_order(graph: Acceptor) -> Int32s:
    """The states at either end of an epsilon, so ordered that all epsilons lead forward."""
    is_epsilon = graph.labels == EPSILON
    if not is_epsilon.any():
        return np.empty(0, np.int32)
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    sources, targets = graph.sources()[is_epsilon], graph.targets[is_epsilon]
    for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
        sorter.add(target, source)
    try:
        return np.array(list(sorter.static_order()), np.int32)
    except graphlib.CycleError:
        raise DataError("the supervision has a cycle of epsilons") from None


@kernel
def _log_total(graph: Acceptor, epsilon_order: Int32s, outputs: Float64s) -> float:
    """Visits only the states that each frame reaches, which in a constrained graph are few."""
    states = len(graph.finals)
    scores, next_scores = np.full(states, -np.inf), np.full(states, -np.inf)
    active, next_active = np.empty(states, np.int32), np.empty(states, np.int32)
    count = _reach(scores, active, 0, graph.start, 0.0)
    for frame in range(len(outputs) + 1):
        for state in epsilon_order:
            for arc in range(graph.bounds[state], graph.bounds[state + 1]):
                if graph.labels[arc] == EPSILON:
                    score = scores[state] - graph.costs[arc]
                    count = _reach(scores, active, count, graph.targets[arc], score)
        if frame == len(outputs):
            break
        reached = 0
        for i in range(count):
            state = active[i]
            for arc in range(graph.bounds[state], graph.bounds[state + 1]):
                if graph.labels[arc] != EPSILON:
                    score = scores[state] - graph.costs[arc] + outputs[frame, graph.labels[arc] - 1]
                    reached = _reach(next_scores, next_active, reached, graph.targets[arc], score)
            scores[state] = -np.inf
        scores, next_scores = next_scores, scores
        active, next_active = next_active, active
        count = reached
    total = -np.inf
    for i in range(count):
        total = np.logaddexp(total, scores[active[i]] - graph.finals[active[i]])
    return total


@inline_kernel
def _reach(scores: Float64s, active: Int32s, count: int, state: int, score: float) -> int:
    """Add paths to a state, and give the new number of active states."""
    if scores[state] > -np.inf:
        scores[state] = np.logaddexp(scores[state], score)
    elif score > -np.inf:
        scores[state] = score
        active[count] = state
        count += 1
    return count


@kernel
def _leaky_total(
    graph: Acceptor, probabilities: Float64s, initial: Float64s, likelihoods: Float64s, leak: float
) -> float:
    states = len(initial)
    arrived, leaving = initial.copy(), np.empty(states, np.float64)
    log_total = 0.0
    for frame in range(len(likelihoods) + 1):
        mass = 0.0
        for state in range(states):
            mass += arrived[state]
        if mass == 0:
            return -np.inf
        log_total += math.log(mass)
        if frame == len(likelihoods):
            break
        for state in range(states):
            leaving[state] = arrived[state] / mass + leak * initial[state]
            arrived[state] = 0.0
        for state in range(states):
            for arc in range(graph.bounds[state], graph.bounds[state + 1]):
                weight = probabilities[arc] * likelihoods[frame, graph.labels[arc] - 1]
                arrived[graph.targets[arc]] += leaving[state] * weight
    return log_total + math.log1p(leak)

"""Moving weight along an acceptor's paths, until all states have one total."""

import numpy as np

from egsmith.arrays import Float32s, Float64s
from egsmith.fst.acceptor import Acceptor
from egsmith.jit import kernel
from egsmith.jit.elementary import portable_exp, portable_log

_MOST_ITERATIONS = 200
_CHECK_PERIOD = 5
_TOLERANCE = 0.01 / 1024
# Without it, the iteration would never settle on a periodic graph.
_INERTIA = 0.1


@kernel
def to_probabilities(costs: Float32s) -> Float64s:
    """The same bits on every CPU."""
    result = np.empty(len(costs), np.float64)
    for i in range(len(costs)):
        result[i] = portable_exp(-np.float64(costs[i]))
    return result


@kernel
def to_costs(values: Float64s) -> Float32s:
    """The inverse of `to_probabilities`."""
    costs = np.empty(len(values), np.float32)
    for i in range(len(values)):
        costs[i] = -portable_log(values[i])
    return costs


@kernel
def pushed(graph: Acceptor) -> Acceptor:
    """Make the probabilities of each state's arcs and end sum alike, as `fstpushspecial` does.

    Each path keeps its cost. The graph must be trimmed and not empty, but its total may be
    infinite. The sums agree to 1e-5, unless 200 iterations do not get that far.
    """
    potentials = _dominant_eigenvector(graph)
    for state in range(len(potentials)):
        potentials[state] = -portable_log(potentials[state])
    costs, finals = np.empty_like(graph.costs), np.empty_like(graph.finals)
    for state in range(len(finals)):
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            costs[arc] = graph.costs[arc] + potentials[graph.targets[arc]] - potentials[state]
        finals[state] = graph.finals[state] + potentials[graph.start] - potentials[state]
    return Acceptor(graph.start, graph.bounds, graph.labels, graph.targets, costs, finals)


@kernel
def _dominant_eigenvector(graph: Acceptor) -> Float64s:
    """By power iteration, of the probabilities when each end leads back to the start."""
    states = len(graph.finals)
    of_arcs, of_ends = to_probabilities(graph.costs), to_probabilities(graph.finals)
    vector, product = np.full(states, 1.0), np.empty(states, np.float64)
    for iteration in range(_MOST_ITERATIONS):
        least, most, largest = np.inf, 0.0, 0.0
        for state in range(states):
            total = of_ends[state] * vector[graph.start]
            for arc in range(graph.bounds[state], graph.bounds[state + 1]):
                total += of_arcs[arc] * vector[graph.targets[arc]]
            least = min(least, total / vector[state])
            most = max(most, total / vector[state])
            product[state] = total + _INERTIA * vector[state]
            largest = max(largest, product[state])
        # Stopping when Kaldi does leaves its residue, so that costs are later rounded as its are.
        if iteration % _CHECK_PERIOD == 1 and iteration > 1 and most <= least * (1 + _TOLERANCE):
            break
        for state in range(states):
            vector[state] = product[state] / largest
    return vector

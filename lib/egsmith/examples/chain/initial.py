"""Where in the denominator graph a chunk may begin, since it is cut from anywhere in a sentence."""

import numpy as np

from egsmith.arrays import Float64s
from egsmith.errors import DataError
from egsmith.fst.acceptor import EPSILON, Acceptor, checked
from egsmith.fst.pushing import to_probabilities
from egsmith.jit import kernel

STEPS = 100


def check_denominator(graph: Acceptor) -> Acceptor:
    """The graph as kernels take it. Refuses one that cannot be a denominator graph."""
    graph = checked(graph)
    if graph.num_arcs == 0:
        raise DataError("the denominator graph has no arcs")
    if graph.labels.min() == EPSILON:
        raise DataError("the denominator graph has an epsilon, but each arc needs a pdf")
    return graph


def initial_probabilities(denominator: Acceptor) -> Float64s:
    """(states,): the mean occupancy over the first 100 frames from the start state."""
    occupancy = _mean_occupancy(check_denominator(denominator))
    if not np.isfinite(occupancy).all():
        raise DataError(
            f"the denominator graph has no path of {STEPS} frames, or a state that leads nowhere"
        )
    return occupancy


@kernel
def _mean_occupancy(graph: Acceptor) -> Float64s:
    states = len(graph.finals)
    of_arcs, totals = to_probabilities(graph.costs), to_probabilities(graph.finals)
    for state in range(states):
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            totals[state] += of_arcs[arc]
    mean, leaving = np.zeros(states, np.float64), np.empty(states, np.float64)
    arrived = np.zeros(states, np.float64)
    arrived[graph.start] = 1.0
    for _ in range(STEPS):
        # What the final states took is given back to the rest.
        mass = 0.0
        for state in range(states):
            mass += arrived[state]
        for state in range(states):
            mean[state] += arrived[state] / (mass * STEPS)
            leaving[state] = arrived[state] / (mass * totals[state])
            arrived[state] = 0.0
        for state in range(states):
            share, first, end = leaving[state], graph.bounds[state], graph.bounds[state + 1]
            # With unsigned indexes, Numba does not look for negative ones.
            for arc in range(np.uint64(first), np.uint64(end)):
                arrived[np.uint32(graph.targets[arc])] += share * of_arcs[arc]
    return mean

"""Small random acceptors, and their paths by brute force."""

import math

import numpy as np

from egsmith.fst.acceptor import from_arcs


def paths(graph, longest):
    """The labels and cost of each path of at most `longest` labels. No cycle may be all epsilon."""
    if graph.start < 0:
        return []
    bounds, labels, targets = graph.bounds.tolist(), graph.labels.tolist(), graph.targets.tolist()
    found, stack = [], [(graph.start, (), 0.0)]
    while stack:
        state, said, cost = stack.pop()
        if cost + graph.finals[state] < math.inf:
            found.append((said, cost + float(graph.finals[state])))
        for arc in range(bounds[state], bounds[state + 1]):
            longer = (*said, labels[arc]) if labels[arc] else said
            if len(longer) <= longest:
                stack.append((targets[arc], longer, cost + float(graph.costs[arc])))
    return found


def best_costs(graph, longest):
    """The cheapest path's cost for each sequence of labels."""
    return dict(sorted(paths(graph, longest), key=lambda path: -path[1]))


def random_acceptor(seed, states=6, arcs=12, labels=3):
    """Without epsilons. It may have cycles, and states that lie on no path."""
    rng = np.random.default_rng(seed)
    ends = rng.integers(states, size=(arcs, 2)).tolist()
    return from_arcs(
        [(*pair, int(rng.integers(labels)) + 1, float(rng.integers(8)) / 4) for pair in ends],
        {int(state): float(rng.integers(4)) / 4 for state in rng.integers(states, size=2)},
    )


def connected_acceptor(seed, states=5, arcs=10):
    """A random acceptor with a ring through all its states, so that each lies on a path."""
    graph = random_acceptor(seed, states, arcs)
    ring = [(state, (state + 1) % states, 1, 1.0) for state in range(states)]
    return from_arcs(graph.to_arcs() + ring, dict(enumerate(graph.finals.tolist())))

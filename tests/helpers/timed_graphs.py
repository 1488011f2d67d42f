"""Small random graphs in which each state has one time."""

import numpy as np

from egsmith.fst.acceptor import from_arcs, trimmed


def random_timed(seed, frames=5, width=3, labels=3, *, weighted=True):
    """Trimmed, with states in order of time. Costs are quarters, so that sums are exact."""
    rng = np.random.default_rng(seed)

    def cost():
        return float(rng.integers(-2, 8)) / 4 if weighted else 0.0

    arcs = [
        (
            time * width + state,
            (time + 1) * width + int(rng.integers(width)),
            int(rng.integers(labels)) + 1,
            cost(),
        )
        for time in range(frames)
        for state in range(width)
        for _ in range(rng.integers(1, 4))
    ]
    return trimmed(from_arcs(arcs, {frames * width + state: cost() for state in range(width)}))


def state_times(graph):
    """Each state's time. States must be in that order."""
    times = {0: 0}
    for source, target, _, _ in graph.to_arcs():
        assert times.setdefault(target, times[source] + 1) == times[source] + 1
    ordered = [times[state] for state in range(graph.num_states)]
    assert graph.start == 0
    assert ordered == sorted(ordered)
    return ordered


def is_deterministic(graph):
    ways = {(source, label) for source, _, label, _ in graph.to_arcs()}
    return len(ways) == graph.num_arcs and bool(graph.labels.all())


def fewest_states(costs):
    """How many distinct futures, up to a constant, the prefixes of weighted sequences have."""
    futures = {}
    for labels, cost in costs.items():
        for cut in range(len(labels) + 1):
            futures.setdefault(labels[:cut], {})[labels[cut:]] = cost
    return len(
        {
            frozenset((rest, cost - min(future.values())) for rest, cost in future.items())
            for future in futures.values()
        }
    )

"""Random paths through chunks' graphs, and their weight in the denominator graph."""

import math

import numpy as np

from egsmith.arrays import Bytes, Float64s, Int32s, Int64s
from egsmith.errors import DataError
from egsmith.examples.chain import wire
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.frames import find_times, random_labels, timed
from egsmith.examples.chain.initial import check_denominator, initial_probabilities
from egsmith.examples.chain.layout import (
    FRAMES,
    GRAPHS_END,
    IS_CONSTRAINED,
    SUPERVISION_END,
    ChainLayout,
)
from egsmith.examples.chain.lengths import check_lengths, some_path_fits
from egsmith.examples.nnet3.layout import END, VALUES
from egsmith.fst.acceptor import EPSILON, Acceptor
from egsmith.fst.compact import unpack_graph
from egsmith.jit import kernel
from egsmith.jit.unaligned import load_float32, load_int32
from egsmith.randomness import random_fraction


def random_path(supervision: Supervision, key: int) -> Int32s:
    """The (frames,) pdfs of one path through a supervision of one sequence, without epsilons.

    A constrained graph must be in order of time, as Kaldi's trainer needs it.
    """
    graph, frames = supervision.graphs[0], supervision.frames_per_sequence
    if supervision.is_constrained:
        if timed(graph, frames).graph is not graph:
            raise DataError("its graph has states that are on no path, or out of order")
        return random_labels(graph, frames, key) - 1
    pdfs = np.empty(frames, np.int32)
    if not _walk_cyclic(graph, key, pdfs):
        raise DataError(f"its graph has no path of {frames} frames")
    return pdfs


class PathScorer:
    """Sums a denominator graph's paths that have given pdfs. They may start and end in any state.

    That is the denominator's total on outputs that permit only those pdfs. Few states are on such
    paths, so only the first frame takes longer in a larger graph.
    """

    def __init__(self, denominator: Acceptor, initial: Float64s | None = None) -> None:
        """`initial` is that of another scorer of this graph. It takes long to compute."""
        self._graph = check_denominator(denominator)
        if initial is None or initial.shape != self._graph.finals.shape:
            initial = initial_probabilities(self._graph)
        self.initial = initial
        self.least_pdfs = int(self._graph.labels.max())

    def log_total(self, pdfs: Int32s) -> float:
        """Of (frames,) pdfs. It is -inf if no path has them."""
        return _log_total(self._graph, self.initial, pdfs + np.int32(1))


def count_paths(layout: ChainLayout, keys: list[int], counts: Int64s) -> tuple[Float64s, int]:
    """Add the pdfs of a path of each example to `counts`, after `checked_sizes` has passed them.

    The path is the example's alignment, or else `random_path` with its entry in `keys`. An
    end-to-end example has no times, and adds nothing. Returns each example's sum of derivative
    weights, and the arcs of all.
    """
    outputs = layout.ios[layout.outputs()]
    weights = np.zeros(len(outputs))
    done, arcs = _count(layout.data, outputs, np.array(keys, np.int64), counts, weights)
    if done < len(outputs):
        check_lengths(layout)
        raise DataError(
            f"example {layout.key(done)}: its graph has epsilons, or states that are on no path "
            "or out of order"
        )
    return weights, arcs


@kernel
def _count(
    data: Bytes, outputs: Int64s, keys: Int64s, counts: Int64s, weights: Float64s
) -> tuple[int, int]:
    """The outputs that come before one with a faulty graph, and their arcs."""
    arcs = 0
    for number, output in enumerate(outputs):
        graph, frames = unpack_graph(data, output[VALUES]), output[FRAMES]
        if output[IS_CONSTRAINED]:
            if find_times(graph)[1] != frames:
                return number, arcs
            for label in random_labels(graph, frames, keys[number]):
                counts[label - 1] += 1
        else:
            is_sound = some_path_fits(graph, frames)
            for label in graph.labels:
                is_sound &= label != EPSILON
            if not is_sound:
                return number, arcs
            end = output[SUPERVISION_END] - len(wire.SUPERVISION_END)
            is_aligned = end - output[GRAPHS_END] > len(wire.UNCONSTRAINED_END)
            for at in range(end - 4 * frames * is_aligned, end, 4):
                counts[load_int32(data, at)] += 1
        for at in range(output[END] - 4 * frames, output[END], 4):
            weights[number] += load_float32(data, at)
        arcs += len(graph.labels)
    return len(outputs), arcs


@kernel
def _log_total(graph: Acceptor, initial: Float64s, labels: Int32s) -> float:
    states = len(initial)
    shares, arrived = initial.copy(), np.zeros(states, np.float64)
    # The states that have a share of the mass, and those that are reached from them.
    active, reached = np.empty(states, np.int32), np.empty(states, np.int32)
    for state in range(states):
        active[state] = state
    count, total = states, 0.0
    for label in labels:
        found, mass = 0, 0.0
        for state in active[:count]:
            # With unsigned indexes, Numba does not look for negative ones.
            for arc in range(np.uint64(graph.bounds[state]), np.uint64(graph.bounds[state + 1])):
                if graph.labels[arc] != label:
                    continue
                target = graph.targets[arc]
                flow = shares[state] * math.exp(-np.float64(graph.costs[arc]))
                if flow > 0 and arrived[target] == 0:
                    reached[found] = target
                    found += 1
                arrived[target] += flow
                mass += flow
        if not mass > 0:
            return -np.inf
        total += math.log(mass)
        for state in reached[:found]:
            shares[state], arrived[state] = arrived[state] / mass, 0.0
        active, reached, count = reached, active, found
    return total


@kernel
def _walk_cyclic(graph: Acceptor, key: int, pdfs: Int32s) -> bool:
    frames, states = len(pdfs), len(graph.finals)
    # Whether a path that is in a state at a time can end after the last frame.
    can_end = np.zeros((frames + 1, states), np.bool_)
    for state in range(states):
        can_end[frames, state] = graph.finals[state] < np.inf
    for frame in range(frames - 1, -1, -1):
        for state in range(states):
            for arc in range(graph.bounds[state], graph.bounds[state + 1]):
                if can_end[frame + 1, graph.targets[arc]]:
                    can_end[frame, state] = True
                    break
    state = graph.start
    if not can_end[0, state]:
        return False
    for frame in range(frames):
        first, arcs = graph.bounds[state], graph.bounds[state + 1] - graph.bounds[state]
        choice = int(random_fraction(key, frame) * arcs)
        while not can_end[frame + 1, graph.targets[first + choice]]:
            choice = (choice + 1) % arcs
        pdfs[frame] = graph.labels[first + choice] - 1
        state = graph.targets[first + choice]
    return True

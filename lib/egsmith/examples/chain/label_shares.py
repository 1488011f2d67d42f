"""The labels that a supervision permits on each frame, and how much of its weight each has."""

import numpy as np

from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.examples.chain.example import Supervision
from egsmith.fst.acceptor import EPSILON, Acceptor, checked
from egsmith.hmm.posteriors import Posteriors
from egsmith.lattice.compact import FINAL, GRAPH, LENGTH, SOURCE, TARGET, Lattice
from egsmith.lattice.expansion import expand
from egsmith.lattice.forward_backward import arc_posteriors, arc_scores
from egsmith.lattice.frames import LABEL

MOST_ARCS = 1 << 22
"""The work budget, in states and arcs once self-loops are unrolled. One takes 120 bytes."""


def label_shares(supervision: Supervision) -> Posteriors:
    """For each frame of the first sequence, its labels in order, with their shares of the paths.

    Paths count by their weights, so these are the numerator's posteriors if all outputs are equal.
    A graph with no path of the right length is a DataError, and one past the work budget an
    UnusableUtteranceError.
    """
    graph = checked(supervision.graphs[0])
    frames = supervision.frames_per_sequence
    is_constrained = supervision.is_constrained
    size = (graph.num_states + graph.num_arcs) * (1 if is_constrained else frames + 1)
    if size > MOST_ARCS:
        raise UnusableUtteranceError(
            f"the graph has {size:,} states and arcs over time, and the limit is {MOST_ARCS:,}",
            "graph too large",
        )
    lattice = _as_lattice(graph)
    length = frames * supervision.num_sequences if is_constrained else frames
    try:
        with located("read as a lattice"):
            expanded = expand(lattice if is_constrained else _unrolled(lattice, frames))
    except UnusableUtteranceError:
        raise DataError(f"the graph has no path of {length} frames") from None
    if expanded.num_frames != length:
        raise DataError(f"the graph's paths have {expanded.num_frames} frames, not {length}")
    posteriors, _ = arc_posteriors(expanded, arc_scores(expanded, 0.0))
    first = slice(expanded.bounds[frames])
    keys = expanded.arc_frames[first].astype(np.int64) << 32 | expanded.arcs[first, LABEL]
    cells, cell_of_arc = np.unique(keys, return_inverse=True)
    shares = np.bincount(cell_of_arc, posteriors[first]).clip(0, 1)
    bounds = np.searchsorted(cells >> 32, np.arange(frames + 1))
    return Posteriors(bounds, cells.astype(np.int32), shares.astype(np.float32))


def _as_lattice(graph: Acceptor) -> Lattice:
    """With the labels in place of transition-ids."""
    final_states = np.flatnonzero(graph.finals < np.inf)
    sources = np.concatenate([final_states, graph.sources()])
    arcs = np.zeros((len(sources), 4), np.int32)
    arcs[:, SOURCE] = sources
    arcs[:, TARGET] = np.concatenate([np.full(len(final_states), FINAL), graph.targets])
    arcs[len(final_states) :, LENGTH] = graph.labels != EPSILON
    costs = np.zeros((len(sources), 2), np.float32)
    costs[:, GRAPH] = np.concatenate([graph.finals[final_states], graph.costs])
    order = np.argsort(sources, kind="stable")
    labels = graph.labels[graph.labels != EPSILON]
    return Lattice(graph.num_states, graph.start, arcs[order], costs[order], labels)


def _unrolled(lattice: Lattice, frames: int) -> Lattice:
    """The paths of that many frames, through a copy of the states for each time."""
    times = np.arange(frames + 1, dtype=np.int32).repeat(len(lattice.arcs))
    arcs = np.tile(lattice.arcs, (frames + 1, 1))
    is_final = arcs[:, TARGET] == FINAL
    arrivals = times + arcs[:, LENGTH]
    arcs[:, SOURCE] += times * lattice.num_states
    arcs[~is_final, TARGET] += arrivals[~is_final] * lattice.num_states
    kept = np.where(is_final, times == frames, arrivals <= frames)
    costs = np.tile(lattice.costs, (frames + 1, 1))[kept]
    labels = np.tile(lattice.transition_ids, frames)
    return Lattice(lattice.num_states * (frames + 1), lattice.start, arcs[kept], costs, labels)

"""Whether a chunk's graph fits its length, shown by a path through it."""

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError
from egsmith.examples.chain.example import Supervision
from egsmith.fst.acceptor import Acceptor
from egsmith.jit import kernel
from egsmith.randomness import random_fraction

_NO_PATH = -1


def random_path(supervision: Supervision, key: int) -> Int32s:
    """The (frames,) pdfs of one path through a decoded supervision of one sequence.

    Refuses a graph that a trainer would: one with an epsilon or an unknown pdf, or with no path of
    the supervision's length. A constrained graph must be in order of time, with no other paths.
    """
    graph, frames = supervision.graphs[0], supervision.frames_per_sequence
    if not _has_labels_within(graph, supervision.label_dim):
        raise DataError(
            f"its graph is empty, or has a label that is not from 1 to {supervision.label_dim}"
        )
    pdfs = np.empty(frames, np.int32)
    if not supervision.is_constrained:
        if not _walk_cyclic(graph, key, pdfs):
            raise DataError(f"its graph has no path of {frames} frames")
    elif (length := _walk_timed(graph, key, pdfs)) != frames:
        found = "are not all of one length" if length == _NO_PATH else f"have {length} frames"
        raise DataError(f"it has {frames} frames to supervise, but its graph's paths {found}")
    return pdfs


@kernel
def _has_labels_within(graph: Acceptor, highest: int) -> bool:
    fits = len(graph.labels) > 0
    for label in graph.labels:
        fits &= 1 <= label <= highest
    return fits


@kernel
def _walk_timed(graph: Acceptor, key: int, pdfs: Int32s) -> int:
    """The length of all paths. `pdfs` is filled if it has that length."""
    times = np.full(len(graph.finals), _NO_PATH, np.int64)
    times[graph.start] = 0
    length = _NO_PATH
    for state in range(len(times)):
        is_end = graph.bounds[state] == graph.bounds[state + 1]
        if times[state] == _NO_PATH or is_end != (graph.finals[state] < np.inf):
            return _NO_PATH
        if is_end:
            if length != _NO_PATH and length != times[state]:
                return _NO_PATH
            length = times[state]
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            target = graph.targets[arc]
            if times[target] != _NO_PATH and times[target] != times[state] + 1:
                return _NO_PATH
            times[target] = times[state] + 1
    if length == len(pdfs):
        state = graph.start
        for frame in range(length):
            arcs = graph.bounds[state + 1] - graph.bounds[state]
            arc = graph.bounds[state] + int(random_fraction(key, frame) * arcs)
            pdfs[frame] = graph.labels[arc] - 1
            state = graph.targets[arc]
    return length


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

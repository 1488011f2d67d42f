"""A random path through a chunk's graph."""

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.frames import random_labels, timed
from egsmith.fst.acceptor import Acceptor
from egsmith.jit import kernel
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

"""Checking that the paths of a supervision have as many labels as it has frames."""

import numpy as np

from egsmith.arrays import Bools, Bytes, Int64s
from egsmith.errors import DataError
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.layout import FRAMES, GRAPHS_END, IS_CONSTRAINED, ChainLayout
from egsmith.examples.nnet3.layout import ROWS, VALUES
from egsmith.fst.acceptor import EPSILON, Acceptor
from egsmith.fst.compact import graph_size, unpack_graph
from egsmith.jit import inline_kernel, kernel

_UNREACHED = -1


def fits(supervision: Supervision) -> bool:
    """Whether all paths have the right length or, if unconstrained, some path of each graph."""
    if supervision.is_constrained:
        return all_paths_fit(supervision.graphs[0], supervision.num_frames)
    frames = supervision.frames_per_sequence
    return all(some_path_fits(graph, frames) for graph in supervision.graphs)


def misfits(layout: ChainLayout) -> Int64s:
    """The outputs, as rows of `layout.ios`, for which `fits` would be false."""
    outputs = layout.outputs()
    return outputs[~_fit(layout.data, layout.ios, outputs)]


def check_lengths(layout: ChainLayout) -> None:
    """Refuse the first of any `misfits` by its key."""
    for output in misfits(layout)[:1]:
        frames, rows, is_constrained = layout.ios[output, [FRAMES, ROWS, IS_CONSTRAINED]]
        fault = "paths do not all have" if is_constrained else "paths all lack"
        raise DataError(
            f"example {layout.key(layout.owners()[output])}: {layout.name(output)} has "
            f"{rows if is_constrained else frames} frames, but a graph whose {fault} that length"
        )


@kernel
def all_paths_fit(graph: Acceptor, frames: int) -> bool:
    """Whether each state has one time, and there are paths, which all end after `frames`."""
    start, bounds, labels, targets, costs, finals = graph
    times, queue = np.full(len(finals), _UNREACHED, np.int32), np.empty(len(finals), np.int32)
    times[start] = 0
    queue[0] = start
    done, found = 0, 1
    has_path = False
    while done < found:
        state = queue[done]
        done += 1
        if finals[state] < np.inf:
            has_path = True
            if times[state] != frames:
                return False
        for arc in range(bounds[state], bounds[state + 1]):
            if costs[arc] == np.inf:
                continue
            time = times[state] + (labels[arc] != EPSILON)
            if times[targets[arc]] == _UNREACHED:
                times[targets[arc]] = time
                queue[found] = targets[arc]
                found += 1
            elif times[targets[arc]] != time:
                return False
    return has_path


@kernel
def some_path_fits(graph: Acceptor, frames: int) -> bool:
    """Whether a path has that many labels. The graph may have cycles."""
    start, bounds, labels, targets, costs, finals = graph
    if _has_path_to_pad(graph, frames):
        return True
    # Row `time % 2` lists the states of that time, and has the time at which each was last listed.
    active = np.empty((2, len(finals)), np.int32)
    listed = np.full((2, len(finals)), _UNREACHED, np.int64)
    counts = np.zeros(2, np.int64)
    active[0, 0] = start
    listed[0, start] = 0
    counts[0] = 1
    for time in range(frames + 1):
        done = 0
        while done < counts[time & 1]:
            state = active[time & 1, done]
            done += 1
            if time == frames and finals[state] < np.inf:
                return True
            for arc in range(bounds[state], bounds[state + 1]):
                then = time + (labels[arc] != EPSILON)
                row = then & 1
                if listed[row, targets[arc]] != then and costs[arc] < np.inf:
                    listed[row, targets[arc]] = then
                    active[row, counts[row]] = targets[arc]
                    counts[row] += 1
        if done == 0:
            break
        counts[time & 1] = 0
    return False


@inline_kernel
def _has_path_to_pad(graph: Acceptor, frames: int) -> bool:
    """Whether a search by levels finds a path of at most `frames` labels that has a self-loop.

    Such a path has any greater length too. It is the usual case, and takes one visit to a state.
    """
    start, bounds, labels, targets, costs, finals = graph
    lengths, queue = np.full(len(finals), _UNREACHED, np.int32), np.empty(len(finals), np.int32)
    has_loop = np.zeros(len(finals), np.bool_)
    lengths[start], queue[0] = 0, start
    done, found = 0, 1
    while done < found:
        state = queue[done]
        done += 1
        first_new = found
        for arc in range(bounds[state], bounds[state + 1]):
            if costs[arc] < np.inf and labels[arc] != EPSILON:
                has_loop[state] |= targets[arc] == state
                if lengths[targets[arc]] == _UNREACHED:
                    lengths[targets[arc]], queue[found] = lengths[state] + 1, targets[arc]
                    found += 1
        for place in range(first_new, found):
            has_loop[queue[place]] = has_loop[state]
        if has_loop[state] and finals[state] < np.inf:
            return bool(lengths[state] <= frames)
    return False


@kernel
def fewest_labels(graph: Acceptor) -> int:
    """Those of the shortest path of a graph that has a path, and no epsilons."""
    depths = np.full(len(graph.finals), _UNREACHED, np.int32)
    queue = np.empty(len(graph.finals), np.int32)
    depths[graph.start], queue[0] = 0, graph.start
    done, found = 0, 1
    while done < found and graph.finals[queue[done]] == np.inf:
        state = queue[done]
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            if depths[graph.targets[arc]] == _UNREACHED:
                depths[graph.targets[arc]], queue[found] = depths[state] + 1, graph.targets[arc]
                found += 1
        done += 1
    return int(depths[queue[min(done, found - 1)]])


@kernel
def _fit(data: Bytes, ios: Int64s, outputs: Int64s) -> Bools:
    found = np.ones(len(outputs), np.bool_)
    for number, output in enumerate(outputs):
        position = ios[output, VALUES]
        while position < ios[output, GRAPHS_END]:
            graph = unpack_graph(data, position)
            if ios[output, IS_CONSTRAINED]:
                found[number] &= all_paths_fit(graph, ios[output, ROWS])
            else:
                found[number] &= some_path_fits(graph, ios[output, FRAMES])
            position = graph_size(data, position)[2]
    return found

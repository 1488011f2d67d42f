"""Forward-backward on a numerator graph, in the log domain and in float64.

It visits only the states that each frame reaches, which in a constrained graph are few. It first
finds which outputs it will read, so that no others need leave the device that they are on.
"""

import graphlib
import math
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float64s, Int32s, Int64s
from egsmith.errors import DataError
from egsmith.fst.acceptor import EPSILON, Acceptor
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.growing import grown


class _Trellis(NamedTuple):
    """What a graph reaches. `states` has a run for each time from 0, and `pdfs` for each frame."""

    epsilon_order: Int32s
    state_bounds: Int64s
    states: Int32s
    pdf_bounds: Int64s
    pdfs: Int32s


class Numerator:
    """The paths of `frames` labels in a graph of a `Supervision` with `num_pdfs` labels."""

    def __init__(self, graph: Acceptor, frames: int, num_pdfs: int) -> None:
        self._graph = graph
        self._num_pdfs = num_pdfs
        self._trellis = _unroll(graph, _epsilon_order(graph), frames, num_pdfs)

    def places(self) -> Int64s:
        """The distinct outputs that it reads, each as frame * num_pdfs + pdf."""
        sizes = np.diff(self._trellis.pdf_bounds)
        return np.repeat(np.arange(len(sizes)) * self._num_pdfs, sizes) + self._trellis.pdfs

    def total(self, outputs: Float64s, posteriors: Float64s | None = None) -> float:
        """The log of the paths' summed weight, or -inf if there are none.

        `outputs` has a value for each of the `places`. Any `posteriors` is filled likewise.
        """
        shape = self._trellis.pdfs.shape
        if outputs.shape != shape or (posteriors is not None and posteriors.shape != shape):
            raise ValueError(f"the numerator reads {shape[0]} outputs")
        row = np.empty(self._num_pdfs, np.float64)
        total, alphas = _forward(self._graph, self._trellis, outputs, row)
        if posteriors is not None and math.isfinite(total):
            _backward(self._graph, self._trellis, outputs, row, alphas, total, posteriors)
        return total


def _epsilon_order(graph: Acceptor) -> Int32s:
    """The states that epsilons leave, so ordered that all epsilons lead forward."""
    is_epsilon = graph.labels == EPSILON
    if not is_epsilon.any():
        return np.empty(0, np.int32)
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    sources, targets = graph.sources()[is_epsilon], graph.targets[is_epsilon]
    for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
        sorter.add(target, source)
    try:
        order = np.array(list(sorter.static_order()), np.int32)
    except graphlib.CycleError:
        raise DataError("the supervision has a cycle of epsilons") from None
    return order[np.isin(order, sources)]


@kernel
def _unroll(graph: Acceptor, epsilon_order: Int32s, frames: int, num_pdfs: int) -> _Trellis:
    start, bounds, labels, targets, costs, finals = graph
    state_times, pdf_times = np.full(len(finals), -1, np.int64), np.full(num_pdfs, -1, np.int64)
    state_bounds, pdf_bounds = np.zeros(frames + 2, np.int64), np.zeros(frames + 1, np.int64)
    states, pdfs = np.empty(len(finals), np.int32), np.empty(num_pdfs, np.int32)
    count = _reach(states, 0, state_times, start, 0)
    pdf_count = 0
    for time in range(frames + 1):
        for state in epsilon_order:
            if state_times[state] == time:
                for arc in range(bounds[state], bounds[state + 1]):
                    if labels[arc] == EPSILON and costs[arc] < np.inf:
                        count = _reach(states, count, state_times, targets[arc], time)
        state_bounds[time + 1] = count
        if time == frames:
            break
        if count + len(finals) > len(states):
            states = grown(states, count + len(finals))
        if pdf_count + num_pdfs > len(pdfs):
            pdfs = grown(pdfs, pdf_count + num_pdfs)
        for node in range(state_bounds[time], state_bounds[time + 1]):
            for arc in range(bounds[states[node]], bounds[states[node] + 1]):
                if labels[arc] != EPSILON and costs[arc] < np.inf:
                    count = _reach(states, count, state_times, targets[arc], time + 1)
                    pdf_count = _reach(pdfs, pdf_count, pdf_times, labels[arc] - 1, time)
        pdf_bounds[time + 1] = pdf_count
    return _Trellis(epsilon_order, state_bounds, states[:count], pdf_bounds, pdfs[:pdf_count])


@inline_kernel
def _reach(reached: Int32s, count: int, times: Int64s, item: int, time: int) -> int:
    """List a state or pdf unless it is listed for this time, and give the list's new length."""
    if times[item] == time:
        return count
    times[item] = time
    reached[count] = item
    return count + 1


@kernel
def _forward(
    graph: Acceptor, trellis: _Trellis, outputs: Float64s, row: Float64s
) -> tuple[float, Float64s]:
    """The log total, and the log weight of the paths to each of the trellis's states."""
    start, bounds, labels, targets, costs, finals = graph
    epsilon_order, state_bounds, states, pdf_bounds, pdfs = trellis
    frames = len(pdf_bounds) - 1
    scores, alphas = np.full(len(finals), -np.inf), np.empty(len(states), np.float64)
    scores[start] = 0.0
    for time in range(frames + 1):
        for state in epsilon_order:
            for arc in range(bounds[state], bounds[state + 1]):
                if labels[arc] == EPSILON:
                    _add_paths(scores, targets[arc], scores[state] - costs[arc])
        for node in range(state_bounds[time], state_bounds[time + 1]):
            alphas[node] = scores[states[node]]
            scores[states[node]] = -np.inf
        if time == frames:
            break
        for place in range(pdf_bounds[time], pdf_bounds[time + 1]):
            row[pdfs[place]] = outputs[place]
        for node in range(state_bounds[time], state_bounds[time + 1]):
            for arc in range(bounds[states[node]], bounds[states[node] + 1]):
                if labels[arc] != EPSILON and costs[arc] < np.inf:
                    score = alphas[node] - costs[arc] + row[labels[arc] - 1]
                    _add_paths(scores, targets[arc], score)
    total = -np.inf
    for node in range(state_bounds[frames], len(states)):
        total = np.logaddexp(total, alphas[node] - finals[states[node]])
    return total, alphas


@inline_kernel
def _add_paths(scores: Float64s, state: int, score: float) -> None:
    scores[state] = np.logaddexp(scores[state], score) if scores[state] > -np.inf else score


@kernel
def _backward(
    graph: Acceptor,
    trellis: _Trellis,
    outputs: Float64s,
    row: Float64s,
    alphas: Float64s,
    total: float,
    posteriors: Float64s,
) -> None:
    """A state's posterior is shared among the arcs into it, by what each gave to its alpha."""
    _, bounds, labels, targets, costs, finals = graph
    epsilon_order, state_bounds, states, pdf_bounds, pdfs = trellis
    frames = len(pdf_bounds) - 1
    # Alphas and posteriors by state, of the time that was last done.
    scores, occupancies = np.full(len(finals), -np.inf), np.zeros(len(finals), np.float64)
    of_nodes, of_pdfs = np.zeros(len(states), np.float64), np.zeros(len(row), np.float64)
    for node in range(state_bounds[frames], len(states)):
        of_nodes[node] = math.exp(alphas[node] - finals[states[node]] - total)
    for time in range(frames, 0, -1):
        for node in range(state_bounds[time], state_bounds[time + 1]):
            scores[states[node]] = alphas[node]
            occupancies[states[node]] = of_nodes[node]
        for i in range(len(epsilon_order) - 1, -1, -1):
            state = epsilon_order[i]
            for arc in range(bounds[state], bounds[state + 1]):
                if labels[arc] == EPSILON:
                    score = scores[state] - costs[arc]
                    occupancies[state] += _share(score, targets[arc], scores, occupancies)
        for place in range(pdf_bounds[time - 1], pdf_bounds[time]):
            row[pdfs[place]] = outputs[place]
        for node in range(state_bounds[time - 1], state_bounds[time]):
            for arc in range(bounds[states[node]], bounds[states[node] + 1]):
                if labels[arc] != EPSILON and costs[arc] < np.inf:
                    score = alphas[node] - costs[arc] + row[labels[arc] - 1]
                    share = _share(score, targets[arc], scores, occupancies)
                    of_nodes[node] += share
                    of_pdfs[labels[arc] - 1] += share
        for place in range(pdf_bounds[time - 1], pdf_bounds[time]):
            posteriors[place] = of_pdfs[pdfs[place]]
            of_pdfs[pdfs[place]] = 0.0
        for node in range(state_bounds[time], state_bounds[time + 1]):
            scores[states[node]] = -np.inf
            occupancies[states[node]] = 0.0


@inline_kernel
def _share(score: float, target: int, scores: Float64s, occupancies: Float64s) -> float:
    """The posterior of an arc by which paths of the log weight `score` reach `target`."""
    if occupancies[target] == 0:
        return 0.0
    return float(occupancies[target] * math.exp(score - scores[target]))

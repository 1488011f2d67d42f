"""Lattices with one arc a frame, the form that every algorithm works on."""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Float64s, Floats, Int32s
from egsmith.errors import DataError
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.casts import as_integers
from egsmith.jit import inline_kernel, kernel
from egsmith.lattice.compact import ACOUSTIC, FINAL, GRAPH, LENGTH, SOURCE, TARGET, WORD, Lattice
from egsmith.lattice.options import HASH_ACOUSTIC_SCALE

LABEL = 2
MAX_ARCS = 1 << 26


class FrameLattice(NamedTuple):
    """Frame t has the arcs `bounds[t]:bounds[t + 1]`, in any order. Make one with `expand`.

    `arcs` has the columns SOURCE, TARGET and LABEL (a transition-id, at most `max_id`), and `costs`
    GRAPH and ACOUSTIC. The `widths[t]` states at time t are numbered from 0. The first and the last
    time have one state each, and every state lies on a path between those two.
    """

    bounds: Int32s
    widths: Int32s
    arcs: Int32s
    costs: Float64s
    max_id: int

    @property
    def num_frames(self) -> int:
        return len(self.bounds) - 1

    @property
    def depths(self) -> Int32s:
        """The number of arcs on each frame."""
        return np.diff(self.bounds)

    @property
    def arc_frames(self) -> Int32s:
        return np.repeat(np.arange(self.num_frames, dtype=np.int32), self.depths)

    def check_model(self, transitions: TransitionModel) -> None:
        if self.max_id > transitions.num_transition_ids:
            transitions.check_ids(np.array([self.max_id], np.int32), "the lattice")

    def checked_alignment(self, alignment: Int32s, transitions: TransitionModel) -> Int32s:
        """An alignment that kernels may use with this lattice and model."""
        alignment = np.array(as_integers(alignment, "transition-ids"))
        if alignment.shape != (self.num_frames,):
            raise DataError(
                f"the alignment has {alignment.size} frames, but the lattice has {self.num_frames}"
            )
        self.check_model(transitions)
        check_alignment_ids(alignment, transitions)
        return alignment


def check_alignment_ids(alignment: Int32s, transitions: TransitionModel) -> None:
    """`TransitionModel.check_ids`, several times quicker when they are right."""
    if not all_between(alignment, 1, transitions.num_transition_ids):
        transitions.check_ids(alignment)


def rescore(
    lattice: FrameLattice, log_likelihoods: Floats, transitions: TransitionModel
) -> FrameLattice:
    """Replace the acoustic costs from a (frames, pdfs) matrix, as a trainer does."""
    lattice.check_model(transitions)
    if log_likelihoods.shape != (lattice.num_frames, transitions.num_pdfs):
        raise DataError(
            f"the log-likelihoods are {' x '.join(map(str, log_likelihoods.shape))}, but there are "
            f"{lattice.num_frames} frames and {transitions.num_pdfs} pdfs"
        )
    used = log_likelihoods[lattice.arc_frames, transitions.pdfs[lattice.arcs[:, LABEL]]]
    if not np.isfinite(used).all():
        raise DataError("a log-likelihood is NaN or infinite")
    costs = lattice.costs.copy()
    costs[:, ACOUSTIC] = -used
    return lattice._replace(costs=costs)


def collapse(
    lattice: FrameLattice, alignment: Int32s, transitions: TransitionModel
) -> FrameLattice:
    """Give all arcs of a frame that share a pdf one transition-id, so that more paths merge.

    That is the alignment's if it is among them: boosting must not take a right phone for wrong.
    `alignment` must come from `lattice.checked_alignment`.
    """
    if len(lattice.arcs) == lattice.num_frames:
        return lattice
    arcs = lattice.arcs.copy()
    collapse_arcs(lattice.bounds, arcs, alignment, transitions.pdfs, transitions.num_pdfs)
    return lattice._replace(arcs=arcs)


def to_compact(lattice: FrameLattice) -> Lattice:
    """The compact form, without words or epsilons, in topological order and with one final state.

    Costs move forwards, so that the best path's whole cost is the final weight and arcs hold only
    differences from it. Rounding them to float32 then hardly changes a posterior.
    """
    arcs, costs, ids = compact_arrays(lattice.bounds, lattice.widths, lattice.arcs, lattice.costs)
    return Lattice(int(arcs[-1, SOURCE]) + 1, 0, arcs, costs, ids)


@kernel
def all_between(values: Int32s, lowest: int, highest: int) -> bool:
    inside = True
    for i in range(len(values)):
        inside &= lowest <= values[i] <= highest
    return inside


@kernel
def collapse_arcs(
    bounds: Int32s, arcs: Int32s, alignment: Int32s, pdfs: Int32s, num_pdfs: int
) -> None:
    """`collapse`, in place."""
    chosen = np.empty(num_pdfs, np.int32)
    for frame in range(len(alignment)):
        first, end = bounds[frame], bounds[frame + 1]
        if end - first == 1:
            continue
        aligned = False
        for arc in range(first, end):
            chosen[pdfs[arcs[arc, LABEL]]] = arcs[arc, LABEL]
            aligned |= arcs[arc, LABEL] == alignment[frame]
        if aligned:
            chosen[pdfs[alignment[frame]]] = alignment[frame]
        for arc in range(first, end):
            arcs[arc, LABEL] = chosen[pdfs[arcs[arc, LABEL]]]


@kernel
def compact_arrays(
    bounds: Int32s, widths: Int32s, arcs: Int32s, costs: Float64s
) -> tuple[Int32s, Float32s, Int32s]:
    """The arrays of `to_compact`. The last arc is the final weight of the last state."""
    num_states = 0
    for time in range(len(widths)):
        num_states += widths[time]
    entering, first_arc = np.empty(num_states, np.int32), np.empty(num_states, np.int32)
    next_arc, targets = np.empty(len(arcs), np.int32), np.empty(len(arcs), np.int32)
    best = np.empty((num_states, 2), np.float64)
    for state in range(num_states):
        entering[state], first_arc[state] = 0, -1
    best[0, GRAPH] = best[0, ACOUSTIC] = 0.0
    base = 0
    for frame in range(len(bounds) - 1):
        for arc in range(bounds[frame + 1] - 1, bounds[frame] - 1, -1):
            source, target = base + arcs[arc, SOURCE], base + widths[frame] + arcs[arc, TARGET]
            targets[arc] = target
            next_arc[arc], first_arc[source] = first_arc[source], arc
            graph = best[source, GRAPH] + costs[arc, GRAPH]
            acoustic = best[source, ACOUSTIC] + costs[arc, ACOUSTIC]
            if entering[target] == 0 or (
                graph - best[target, GRAPH]
                < HASH_ACOUSTIC_SCALE * (best[target, ACOUSTIC] - acoustic)
            ):
                best[target, GRAPH], best[target, ACOUSTIC] = graph, acoustic
            entering[target] += 1
        base += widths[frame]
    # States inside a linear path get the number -1, and vanish.
    numbers = np.empty(num_states, np.int32)
    junctions = 0
    count = len(arcs) + 1
    for state in range(num_states):
        if entering[state] == 1 and first_arc[state] >= 0 and next_arc[first_arc[state]] < 0:
            numbers[state] = -1
            count -= 1
        else:
            numbers[state] = junctions
            junctions += 1
    new_arcs, new_costs = np.empty((count, 4), np.int32), np.empty((count, 2), np.float32)
    ids = np.empty(len(arcs), np.int32)
    row = written = 0
    for state in range(num_states):
        head = first_arc[state] if numbers[state] >= 0 else -1
        while head >= 0:
            arc = head
            length = 0
            graph, acoustic = best[state, GRAPH], best[state, ACOUSTIC]
            while True:
                ids[written + length] = arcs[arc, LABEL]
                graph, acoustic = graph + costs[arc, GRAPH], acoustic + costs[arc, ACOUSTIC]
                target = targets[arc]
                length += 1
                if numbers[target] >= 0:
                    break
                arc = first_arc[target]
            new_arcs[row, SOURCE], new_arcs[row, TARGET] = numbers[state], numbers[target]
            new_arcs[row, WORD], new_arcs[row, LENGTH] = 0, length
            new_costs[row, GRAPH] = graph - best[target, GRAPH]
            new_costs[row, ACOUSTIC] = acoustic - best[target, ACOUSTIC]
            row += 1
            written += length
            head = next_arc[head]
    new_arcs[row, SOURCE], new_arcs[row, TARGET] = junctions - 1, FINAL
    new_arcs[row, WORD] = new_arcs[row, LENGTH] = 0
    new_costs[row, GRAPH] = best[num_states - 1, GRAPH]
    new_costs[row, ACOUSTIC] = best[num_states - 1, ACOUSTIC]
    return new_arcs, new_costs, ids


@inline_kernel
def plain_arrays(
    lattice: FrameLattice, acoustic_factor: float, final_cost: float
) -> tuple[Int32s, Float32s, Int32s]:
    """The arrays of a `Lattice` with the same arcs, in order of time, that is an acceptor.

    Acoustic costs are multiplied by `acoustic_factor`. The last arc is the last state's final
    weight, whose graph cost is `final_cost`.
    """
    bounds, widths, arcs, costs, _ = lattice
    count = len(arcs)
    new_arcs, new_costs = np.empty((count + 1, 4), np.int32), np.empty((count + 1, 2), np.float32)
    ids, cursors = np.empty(count, np.int32), np.empty(count + 1, np.int32)
    here = 0
    for frame in range(len(bounds) - 1):
        first, end, there = bounds[frame], bounds[frame + 1], here + widths[frame]
        # A counting sort by source.
        cursors[0] = first
        for state in range(widths[frame]):
            cursors[state + 1] = 0
        for arc in range(first, end):
            cursors[arcs[arc, SOURCE] + 1] += 1
        for state in range(widths[frame]):
            cursors[state + 1] += cursors[state]
        for arc in range(first, end):
            row = cursors[arcs[arc, SOURCE]]
            cursors[arcs[arc, SOURCE]] = row + 1
            new_arcs[row, SOURCE] = here + arcs[arc, SOURCE]
            new_arcs[row, TARGET] = there + arcs[arc, TARGET]
            new_arcs[row, WORD] = ids[row] = arcs[arc, LABEL]
            new_arcs[row, LENGTH] = 1
            new_costs[row, GRAPH] = costs[arc, GRAPH]
            new_costs[row, ACOUSTIC] = acoustic_factor * costs[arc, ACOUSTIC]
        here = there
    new_arcs[count, SOURCE], new_arcs[count, TARGET] = here, FINAL
    new_arcs[count, WORD] = new_arcs[count, LENGTH] = 0
    new_costs[count, GRAPH], new_costs[count, ACOUSTIC] = final_cost, 0.0
    return new_arcs, new_costs, ids

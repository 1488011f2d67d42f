"""Collapsing a stretch's transition-ids as Kaldi's nnet3 examples have them.

Kaldi means to keep one transition-id for each frame and pdf. But it finds a state's frame in the
whole lattice's table, under the number that the state has in the stretch. So the states that share
their transition-ids are runs of neighbours in its order, and not frames. No pdf changes, but this
decides which paths determinization merges, and so it shows in the objective.

Kaldi copies the arcs that follow an epsilon, and may label each copy apart. Here they have one
label, as if they left the surviving state before them.
"""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Int32s
from egsmith.jit import inline_kernel
from egsmith.lattice.compact import FINAL, LENGTH, SOURCE, TARGET
from egsmith.lattice.state_times import (
    DEAD,
    FIRST_ARC,
    FIRST_ID,
    FRAMES_LEFT,
    NEXT_ARC,
    TimedLattice,
)

_NEXT_STATE = -1


class LabelOrder(NamedTuple):
    """A lattice with one transition-id an arc, with its states by time and then topologically.

    Frame t has `steps[bounds[t]:bounds[t + 1]]`. A step is an arc's place in the lattice's `ids`,
    or _NEXT_STATE for a state that outlasts the removal of epsilons. Time t has `widths[t]` states.
    """

    steps: Int32s
    bounds: Int32s
    widths: Int32s


@inline_kernel
def label_order(lattice: TimedLattice) -> LabelOrder:
    arcs, _, _, _, states, links, frames, _ = lattice
    finished, survives = _depth_first(lattice)
    # The first pass counts. The second fills each frame from its end, and so reverses the order.
    bounds, widths = np.zeros(frames + 2, np.int32), np.zeros(frames + 1, np.int32)
    steps = np.empty(0, np.int32)
    for is_filling in range(2):
        move = -1 if is_filling else 1
        for item in finished:
            state = ~item if item < 0 else arcs[item, SOURCE]
            time = frames - states[state, FRAMES_LEFT]
            if item >= 0:
                for frame in range(time + 1, time + arcs[item, LENGTH]):
                    bounds[frame] += 2 * move
                    if is_filling:
                        steps[bounds[frame]] = _NEXT_STATE
                        steps[bounds[frame] + 1] = links[item, FIRST_ID] + frame - time
                        widths[frame] += 1
                continue
            arc = states[state, FIRST_ARC]
            while arc >= 0:
                if arcs[arc, LENGTH] and states[arcs[arc, TARGET], FRAMES_LEFT] != DEAD:
                    bounds[time] += move
                    if is_filling:
                        steps[bounds[time]] = links[arc, FIRST_ID]
                arc = links[arc, NEXT_ARC]
            bounds[time] += move * survives[state]
            if is_filling and survives[state]:
                steps[bounds[time]] = _NEXT_STATE
            widths[time] += is_filling
        if not is_filling:
            for time in range(frames + 1):
                bounds[time + 1] += bounds[time]
            steps = np.empty(bounds[frames], np.int32)
    return LabelOrder(steps, bounds, widths)


@inline_kernel
def collapse_stretch(
    order: LabelOrder,
    span: tuple[int, int],
    ids: Int32s,
    pdfs: Int32s,
    num_pdfs: int,
    labels: Int32s,
) -> None:
    """Put in `labels`, which is as long as the lattice's `ids`, the new ids of a span of frames."""
    steps, bounds, widths = order
    chosen, runs = np.empty(num_pdfs, np.int32), np.full(num_pdfs, -1, np.int32)
    run, left = 0, widths[0]
    for step in range(bounds[span[0]], bounds[span[1]]):
        place = steps[step]
        if place != _NEXT_STATE:
            pdf = pdfs[ids[place]]
            if runs[pdf] != run:
                runs[pdf], chosen[pdf] = run, ids[place]
            labels[place] = chosen[pdf]
        # All states of the first frame become one.
        elif step >= bounds[span[0] + 1]:
            left -= 1
            if left == 0 and run + 1 < len(widths):
                run += 1
                left = widths[run]


@inline_kernel
def _depth_first(lattice: TimedLattice) -> tuple[Int32s, Int32s]:
    """The live arcs, and the complements of the live states, as a search finishes with them.

    Also, for each state, whether an arc with a transition-id enters it.
    """
    arcs, _, _, order, states, links, _, _ = lattice
    finished = np.empty(len(arcs) + len(order), np.int32)
    survives, is_seen = np.zeros(len(states), np.int32), np.zeros(len(states), np.bool_)
    entered_by = np.empty(len(states), np.int32)
    state = order[len(order) - 1]
    entered_by[state], is_seen[FINAL] = -1, True
    arc, count = states[state, FIRST_ARC], 0
    while True:
        if arc < 0:
            finished[count] = ~state
            count += 1
            arc = entered_by[state]
            if arc < 0:
                return finished[:count], survives
            state = arcs[arc, SOURCE]
        target = arcs[arc, TARGET]
        if states[target, FRAMES_LEFT] != DEAD:
            if not is_seen[target]:
                is_seen[target], entered_by[target] = True, arc
                state, arc = target, states[target, FIRST_ARC]
                continue
            survives[target] |= arcs[arc, LENGTH] > 0
            finished[count] = arc
            count += 1
        arc = links[arc, NEXT_ARC]

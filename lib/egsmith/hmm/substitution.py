"""Putting an HMM in the place of each arc of a graph."""

import numpy as np

from egsmith.arrays import Float32s, Int32s
from egsmith.fst.acceptor import EPSILON, Acceptor
from egsmith.hmm.moves import (
    DESTINATION,
    EMITTER,
    EXIT,
    FIRST_MOVE,
    NO_LOOP,
    SELF_LOOP,
    TRANSITION,
    Moves,
)
from egsmith.jit import kernel
from egsmith.jit.growing import ABSENT, new_index, number_row

# An HMM in context is a row: where its states are in `Moves`, then each one's first transition-id.
TOPOLOGY_ROW, FIRST_IDS = range(2)

# A state of the result is a row: the state between phones that lies ahead, the HMM on the way
# there with the state reached in it, and the transition-id that may repeat, or EPSILON.
_AHEAD, _HMM, _HMM_STATE, _LOOP_ID = range(4)


@kernel
def substituted(
    graph: Acceptor, hmms: Int32s, moves: Moves, id_costs: Float32s, weighted: bool, room: int
) -> tuple[Acceptor, bool]:
    """The graph of transition-ids, and whether it fit into `room` arcs.

    In `graph`, the label n stands for row n - 1 of `hmms`. An arc's cost goes on its first frame.
    """
    states, index = np.empty((room + 2, 4), np.int32), new_index(room)
    bounds, finals = np.empty(room + 2, np.int64), np.empty(room + 1, np.float32)
    labels, targets = np.empty(room, np.int32), np.empty(room, np.int32)
    costs = np.empty(room, np.float32)
    # The start is left out of the index, so that nothing returns to it.
    states[0, _AHEAD], states[0, _HMM_STATE], states[0, _LOOP_ID] = graph.start, EXIT, EPSILON
    done = num_arcs = bounds[0] = 0
    found = 1
    fits = True
    while done < found and fits:
        ahead, loop_id = states[done, _AHEAD], states[done, _LOOP_ID]
        # Inside a phone there is one HMM to go on with. After it, each arc begins another.
        is_inside = states[done, _HMM_STATE] != EXIT
        first, stop = (0, 1) if is_inside else (graph.bounds[ahead], graph.bounds[ahead + 1])
        finals[done] = np.inf if is_inside else graph.finals[ahead]
        for arc in range(first, stop):
            hmm = states[done, _HMM] if is_inside else graph.labels[arc] - 1
            row = hmms[hmm, TOPOLOGY_ROW] + (states[done, _HMM_STATE] if is_inside else 0)
            for move in range(moves.states[row, FIRST_MOVE], moves.states[row + 1, FIRST_MOVE]):
                if num_arcs == room:
                    fits = False
                    break
                first_id = hmms[hmm, FIRST_IDS + moves.moves[move, EMITTER]]
                loop, to = moves.moves[move, SELF_LOOP], moves.moves[move, DESTINATION]
                states[found, _AHEAD] = ahead if is_inside else graph.targets[arc]
                states[found, _HMM] = ABSENT if to == EXIT else hmm
                states[found, _HMM_STATE] = to
                states[found, _LOOP_ID] = EPSILON if loop == NO_LOOP else first_id + loop
                targets[num_arcs] = number_row(index, states, found)
                found += targets[num_arcs] == found
                labels[num_arcs] = first_id + moves.moves[move, TRANSITION]
                costs[num_arcs] = 0 if is_inside else graph.costs[arc]
                if weighted:
                    costs[num_arcs] += moves.costs[move] + id_costs[labels[num_arcs]]
                num_arcs += 1
        if loop_id != EPSILON and num_arcs == room:
            fits = False
        elif loop_id != EPSILON:
            labels[num_arcs], targets[num_arcs] = loop_id, done
            costs[num_arcs] = id_costs[loop_id] if weighted else 0
            num_arcs += 1
        done += 1
        bounds[done] = num_arcs
    result = Acceptor(
        0,
        bounds[: done + 1],
        labels[:num_arcs],
        targets[:num_arcs],
        costs[:num_arcs],
        finals[:done],
    )
    return result, fits

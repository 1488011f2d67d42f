"""Giving each arc of a phone acceptor the window of phones that the tree asks about."""

import numpy as np

from egsmith.arrays import Int32s
from egsmith.fst.acceptor import EPSILON, Acceptor
from egsmith.jit import kernel
from egsmith.jit.growing import new_index, number_row

# Stands for the phones after the last one. The tree sees 0, as it does before the first.
_END = -1


@kernel
def in_context(
    phones: Acceptor, width: int, central_position: int, room: int
) -> tuple[Acceptor, Int32s, bool]:
    """An acceptor whose label n stands for row n - 1 of the windows, and whether it fit.

    `phones` has a start and no epsilons, and `room` is the most arcs to make. A phone's window is
    known only once its right context has been read. So with a right context, paths begin with
    epsilons, and each cost comes that many phones early.
    """
    # A state is a state of `phones`, and the last `width - 1` phones on the way there.
    states, state_index = np.empty((room + 2, width), np.int32), new_index(room + 1)
    windows, window_index = np.empty((room + 1, width), np.int32), new_index(room)
    bounds, finals = np.empty(room + 2, np.int64), np.empty(room + 1, np.float32)
    labels, targets = np.empty(room, np.int32), np.empty(room, np.int32)
    costs = np.empty(room, np.float32)
    beyond = len(phones.finals)
    looks_ahead = central_position < width - 1
    for position in range(width):
        states[0, position] = 0 if position else phones.start
    found = number_row(state_index, states, 0) + 1
    done = num_arcs = num_windows = bounds[0] = 0
    while done < found:
        state = states[done, 0]
        first = phones.bounds[state]
        last = phones.bounds[min(state + 1, beyond)]
        final = phones.finals[state] if state < beyond else np.float32(0)
        is_pending = looks_ahead and states[done, central_position + 1] != _END
        finals[done] = np.inf if is_pending else final
        # One more arc leads from a final state towards the end of the pending phones.
        stop = last + (is_pending and final < np.inf)
        if num_arcs + stop - first > room:
            break
        for arc in range(first, stop):
            phone = phones.labels[arc] if arc < last else _END
            for position in range(1, width):
                windows[num_windows, position - 1] = max(states[done, position], 0)
                states[found, position - 1] = states[done, position]
            windows[num_windows, width - 1] = max(phone, 0)
            states[found, width - 1] = phone
            states[found, 0] = phones.targets[arc] if arc < last else beyond
            targets[num_arcs] = number_row(state_index, states, found)
            found += targets[num_arcs] == found
            labels[num_arcs] = EPSILON
            if windows[num_windows, central_position]:
                labels[num_arcs] = number_row(window_index, windows, num_windows) + 1
                num_windows = max(num_windows, labels[num_arcs])
            costs[num_arcs] = phones.costs[arc] if arc < last else final
            num_arcs += 1
        done += 1
        bounds[done] = num_arcs
    graph = Acceptor(
        0,
        bounds[: done + 1],
        labels[:num_arcs],
        targets[:num_arcs],
        costs[:num_arcs],
        finals[:done],
    )
    return graph, windows[:num_windows], done == found

"""OpenFst's property bits. Its programs trust those in a file, so each is worked out exactly."""

import numpy as np

from egsmith.arrays import Bools, Int32s
from egsmith.fst.acceptor import EPSILON, Acceptor
from egsmith.jit import inline_kernel, kernel

# A property has two bits: the one named here if it holds, and the next if it does not. Those of
# labels are repeated for inputs and outputs.
ACCEPTOR = 1 << 16
DETERMINISTIC = 1 << 18 | 1 << 20
HAS_EPSILONS = 1 << 22 | 1 << 24 | 1 << 26
LABELS_SORTED = 1 << 28 | 1 << 30
WEIGHTED = 1 << 32
CYCLIC = 1 << 34
START_IN_CYCLE = 1 << 36
STATES_SORTED = 1 << 38
ACCESSIBLE = 1 << 40
COACCESSIBLE = 1 << 42
STRING = 1 << 44
WEIGHTED_CYCLES = 1 << 46

_OF_ARCS = ACCEPTOR | DETERMINISTIC | HAS_EPSILONS | LABELS_SORTED | WEIGHTED | STRING
_OF_PATHS = CYCLIC | START_IN_CYCLE | STATES_SORTED | ACCESSIBLE | COACCESSIBLE | WEIGHTED_CYCLES
_UNSEEN = _OPEN = -1


@kernel
def properties(graph: Acceptor) -> int:
    """The bits of all properties, as OpenFst would find them."""
    if _arcs_rise(graph):
        components, leads_to_final, reached = _sorted_components(graph)
    else:
        components, leads_to_final, reached = _components(graph)
    _, bounds, labels, targets, costs, finals = graph
    states = len(finals)
    held = ACCEPTOR | LABELS_SORTED | STATES_SORTED | COACCESSIBLE
    held |= ACCESSIBLE if reached == states else 0
    held |= STRING if graph.start <= 0 else 0
    labels_rise = True
    for state in range(states):
        first, end = bounds[state], bounds[state + 1]
        if not leads_to_final[state]:
            held &= ~COACCESSIBLE
        if finals[state] != 0 and finals[state] != np.inf:
            held |= WEIGHTED
        if (end - first != 1) if finals[state] == np.inf else (state != states - 1):
            held &= ~STRING
        for arc in range(first, end):
            is_weighted = costs[arc] != 0 and costs[arc] != np.inf
            held |= WEIGHTED if is_weighted else 0
            held |= HAS_EPSILONS if labels[arc] == EPSILON else 0
            previous = labels[arc - 1] if arc > first else -1
            labels_rise &= labels[arc] > previous
            held &= ~(LABELS_SORTED * (labels[arc] < previous))
            held &= ~(STATES_SORTED * (targets[arc] <= state))
            held &= ~(STRING * (targets[arc] != state + 1))
            if components[targets[arc]] == components[state]:
                held |= CYCLIC
                held |= WEIGHTED_CYCLES if is_weighted else 0
                held |= START_IN_CYCLE if state == graph.start else 0
    held |= DETERMINISTIC if labels_rise or _is_deterministic(graph) else 0
    return held | ((_OF_ARCS | _OF_PATHS) & ~held) << 1


@kernel
def _is_deterministic(graph: Acceptor) -> bool:
    _, bounds, labels, _, _, finals = graph
    size = 2
    for state in range(len(finals)):
        while size < 2 * (bounds[state + 1] - bounds[state]):
            size *= 2
    # Arcs hashed by label. A slot that holds an earlier state's arc is free.
    slots = np.full(size, -1, np.int64)
    for state in range(len(finals)):
        for arc in range(bounds[state], bounds[state + 1]):
            slot = (labels[arc] * 2654435761 >> 16) & (size - 1)
            while slots[slot] >= bounds[state]:
                if labels[slots[slot]] == labels[arc]:
                    return False
                slot = (slot + 1) & (size - 1)
            slots[slot] = arc
    return True


@inline_kernel
def _arcs_rise(graph: Acceptor) -> bool:
    rise = graph.start == 0
    for state in range(len(graph.finals)):
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            rise &= graph.targets[arc] > state
    return bool(rise)


@inline_kernel
def _sorted_components(graph: Acceptor) -> tuple[Int32s, Bools, int]:
    """`_components` without a search, for a graph whose arcs rise from its start state, 0."""
    _, bounds, _, targets, _, finals = graph
    states = len(finals)
    components, leads_to_final = np.empty(states, np.int32), np.empty(states, np.bool_)
    is_reached = np.zeros(states, np.bool_)
    is_reached[0] = True
    reached = 0
    for state in range(states):
        components[state] = state
        reached += is_reached[state]
        for arc in range(bounds[state], bounds[state + 1]):
            is_reached[targets[arc]] |= is_reached[state]
    for state in range(states - 1, -1, -1):
        leads = finals[state] < np.inf
        for arc in range(bounds[state], bounds[state + 1]):
            leads |= leads_to_final[targets[arc]]
        leads_to_final[state] = leads
    return components, leads_to_final, reached


@kernel
def _components(graph: Acceptor) -> tuple[Int32s, Bools, int]:
    """Tarjan's search for strongly connected components.

    Returns each state's component, whether it leads to a final state, and the number of states
    that the start leads to.
    """
    start, bounds, _, targets, _, finals = graph
    states = len(finals)
    order, components = np.full(states, _UNSEEN, np.int32), np.full(states, _OPEN, np.int32)
    lowest, next_arc = np.empty(states, np.int32), np.empty(states, np.int64)
    path, waiting = np.empty(states + 1, np.int32), np.empty(states, np.int32)
    leads_to_final = np.empty(states, np.bool_)
    seen = reached = num_waiting = 0
    for number in range(states):
        path[0] = (start + number) % states
        depth = 1 if order[path[0]] == _UNSEEN else 0
        while depth:
            state = path[depth - 1]
            if order[state] == _UNSEEN:
                order[state] = lowest[state] = seen
                seen += 1
                next_arc[state] = bounds[state]
                leads_to_final[state] = finals[state] < np.inf
                waiting[num_waiting] = state
                num_waiting += 1
            if next_arc[state] < bounds[state + 1]:
                target = targets[next_arc[state]]
                if order[target] == _UNSEEN:
                    # This arc is met again when the search comes back.
                    path[depth] = target
                    depth += 1
                    continue
                if components[target] == _OPEN:
                    lowest[state] = min(lowest[state], lowest[target])
                leads_to_final[state] |= leads_to_final[target]
                next_arc[state] += 1
                continue
            depth -= 1
            while lowest[state] == order[state] and components[state] == _OPEN:
                num_waiting -= 1
                components[waiting[num_waiting]] = state
                leads_to_final[waiting[num_waiting]] = leads_to_final[state]
        if number == 0:
            reached = seen
    return components, leads_to_final, reached

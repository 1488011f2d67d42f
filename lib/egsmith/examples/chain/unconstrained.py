"""Freeing a chunk from its inner timing: the same HMM states in turn, each for any time."""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bools, Int32s, Int64s
from egsmith.examples.chain.normalization import FEW_STATES
from egsmith.fst.acceptor import EPSILON, Acceptor
from egsmith.fst.acyclic import minimized_acyclic
from egsmith.fst.budget import STEPS_PER_STATE, spend
from egsmith.fst.buffers import filled, label_of, new_buffer, packed, target_of
from egsmith.fst.determinization import determinized
from egsmith.fst.epsilons import without_epsilons
from egsmith.fst.minimization import minimized
from egsmith.hmm.transition_model import TransitionModel
from egsmith.jit import kernel
from egsmith.jit.growing import ABSENT, KEY, VALUE, new_table, slot_of


class SelfLoops(NamedTuple):
    """For each transition-id: its pdf, whether it is a self-loop, and the label of the self-loop
    that may follow it. That is its HMM state's self-loop pdf plus one, or EPSILON.
    """

    pdfs: Int32s
    is_loop: Bools
    loop_labels: Int32s


def self_loops(transitions: TransitionModel) -> SelfLoops:
    is_loop, loop_labels = [False], [EPSILON]
    for phone, index, _, loop_pdf in transitions.tuples.tolist():
        loops = [to == index for to, _ in transitions.topology.state(phone, index).transitions]
        is_loop += loops
        loop_labels += [loop_pdf + 1 if any(loops) else EPSILON] * len(loops)
    return SelfLoops(transitions.pdfs, np.array(is_loop), np.array(loop_labels, np.int32))


@kernel
def unconstrained(chunk: Acceptor, loops: SelfLoops, budget: Int64s) -> Acceptor:
    """A deterministic graph of pdfs plus one, from a constrained chunk of transition-ids.

    Self-loops follow their forward transitions, and cost nothing. A sequence of HMM states costs
    what its cheapest timing did.
    """
    if len(chunk.finals) > FEW_STATES:
        chunk = minimized_acyclic(determinized(chunk, budget), budget)
        if len(chunk.finals) == 0:
            return chunk
    graph = without_epsilons(_loops_as_epsilons(chunk, loops.is_loop), budget)
    graph = minimized_acyclic(determinized(graph, budget), budget)
    return minimized(determinized(_with_loops(graph, loops, budget), budget))


@kernel
def _loops_as_epsilons(chunk: Acceptor, is_loop: Bools) -> Acceptor:
    """Those of the first frame stay, since they are all that is left of a state that was cut."""
    labels = chunk.labels.copy()
    for arc in range(chunk.bounds[1], len(labels)):
        if is_loop[labels[arc]]:
            labels[arc] = EPSILON
    return Acceptor(chunk.start, chunk.bounds, labels, chunk.targets, chunk.costs, chunk.finals)


@kernel
def _with_loops(graph: Acceptor, loops: SelfLoops, budget: Int64s) -> Acceptor:
    """Label with pdfs, and copy each state for each self-loop that may follow an arc into it."""
    if len(graph.finals) == 0:
        return graph
    copies = np.empty(len(graph.labels) + 1, np.int64)
    copy_entered = np.empty(len(graph.labels), np.int32)
    table = new_table(len(graph.labels))
    copies[0] = packed(EPSILON, graph.start)
    states = 1
    arcs = graph.bounds[graph.start + 1] - graph.bounds[graph.start]
    for arc in range(len(graph.labels)):
        target = graph.targets[arc]
        copy = packed(loops.loop_labels[graph.labels[arc]], target)
        slot = slot_of(table, copy)
        if table[slot, VALUE] == ABSENT:
            table[slot, KEY] = copies[states] = copy
            table[slot, VALUE] = states
            states += 1
            arcs += graph.bounds[target + 1] - graph.bounds[target] + 1
        copy_entered[arc] = table[slot, VALUE]
    if not spend(budget, arcs + STEPS_PER_STATE * states):
        states = arcs = 0
    result = new_buffer(states, arcs)
    arcs = 0
    for new in range(states):
        loop_label, state = label_of(copies[new]), target_of(copies[new])
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            result.labels[arcs] = loops.pdfs[graph.labels[arc]] + 1
            result.targets[arcs] = copy_entered[arc]
            result.costs[arcs] = graph.costs[arc]
            arcs += 1
        if loop_label != EPSILON:
            result.labels[arcs] = loop_label
            result.targets[arcs] = new
            result.costs[arcs] = 0.0
            arcs += 1
        result.finals[new] = graph.finals[state]
        result.bounds[new + 1] = arcs
    return filled(result, states)

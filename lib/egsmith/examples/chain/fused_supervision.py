"""From stored lattices to their supervisions in one kernel, for the usual small lattice.

Such a lattice is little work, and a call from Python for each stage would be most of its time.
The stages are those of `PhoneAligner` and `SupervisionBuilder`. Whatever they would refuse, or
try again with more room, is left to them.
"""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bytes, Int64s
from egsmith.examples.chain.supervision import SupervisionTables, permit, phone_graph
from egsmith.examples.chain.unrolling import unrolled
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.buffers import new_buffer, with_room
from egsmith.fst.epsilons import without_epsilons
from egsmith.hmm.context import in_context
from egsmith.hmm.expansion import SPARE_ROOM, first_unknown_phone, look_up_hmms, merge_equal_hmms
from egsmith.hmm.substitution import FIRST_IDS, substituted
from egsmith.jit import inline_borrowing_kernel, kernel
from egsmith.lattice.binary import unpack_compact
from egsmith.lattice.paths import NO_FAULT, first_fault
from egsmith.lattice.phone_alignment import LatticeTables, first_room
from egsmith.lattice.phone_division import PHONE_CHANGES, divide
from egsmith.lattice.state_times import as_float64, timed_arrays
from egsmith.lattice.word_epsilons import remove_word_epsilons

MOST_BYTES = 1 << 16
"""Of a lattice. A larger one gains nothing, and its rooms might pass the stages' limits."""

# Of a lattice, for each state and arc of its supervision. They only choose the first room.
_BYTES_PER_STATE, _BYTES_PER_ARC = 6, 4


class UtteranceGraphs(NamedTuple):
    """Utterance u has the states `firsts[u]` to `firsts[u + 1] - 1` of `joined`, or none.

    `firsts` is (utterances + 1,). Each graph numbers its targets from its own first state, which
    is its start.
    """

    joined: Acceptor
    firsts: Int64s


@kernel
def fused_supervisions(
    stored: Bytes, bounds: Int64s, lattice_model: LatticeTables, tables: SupervisionTables
) -> UtteranceGraphs:
    """The graph of each utterance's supervision, as `SupervisionBuilder.from_lattice` makes it.

    `stored` has binary compact lattices with words as their labels, and `bounds` is
    (utterances + 1,): where each begins, and where the last ends. `lattice_model` is from the
    `PhoneAligner` of the model that made them, and `tables` from the `SupervisionBuilder` of the
    chain model. A graph has no states if this gives up, and the caller must then take its lattice
    through the separate stages.
    """
    joined = new_buffer(len(stored) // _BYTES_PER_STATE, len(stored) // _BYTES_PER_ARC)
    firsts = np.zeros(len(bounds), np.int64)
    hmm, budget = tables.expansion, tables.budget
    for number in range(len(bounds) - 1):
        firsts[number + 1] = firsts[number]
        own = stored[bounds[number] : bounds[number + 1]]
        states, start, arcs, costs, ids = unpack_compact(own)
        if states == 0:
            continue  # The lattice is empty, damaged, or stored in an unusual form.
        if len(ids) <= len(arcs):
            continue  # It may have one frame to an arc, and then needs its chains of arcs joined.
        lattice = timed_arrays(states, start, arcs, as_float64(costs), ids)
        if lattice.num_frames <= 0:
            continue  # It has no complete path, or its costs, ids or times are unsound.
        if first_fault(lattice_model.steps, lattice, True)[0] != NO_FAULT:
            continue  # A path does not follow the HMMs of the lattice's model.
        if lattice.max_id >= len(lattice_model.steps):
            continue  # An arc that is on no path has a transition-id that the model lacks.

        room, id_room = first_room(len(arcs), len(ids))
        division = divide(lattice, lattice_model.rules, np.bool_(False), room, id_room)  # type: ignore[arg-type]
        if division.outcome >= PHONE_CHANGES:
            continue  # A phone changes before it has ended, or the division needs more room.
        first = np.int64(0)
        _, states, divided, wide_costs, ids = division
        lattice = timed_arrays(states, first, divided, wide_costs, ids)  # type: ignore[arg-type]
        if lattice.num_frames <= 0:
            continue  # Dividing it into phones has left no sound path.
        states, arcs, costs, ids = remove_word_epsilons(lattice, room, id_room)
        if states == 0:
            continue  # Removing the epsilons needs more room.
        lattice = timed_arrays(states, first, arcs, as_float64(costs), ids)  # type: ignore[arg-type]
        if lattice.num_frames <= 0:
            continue  # Adding up the costs of epsilons has left no sound path.

        phones, spans, unaligned = phone_graph(lattice, tables.lm_scale)
        if unaligned >= 0:
            continue  # An arc or a final weight has frames, but is not one phone.
        for cost in phones.costs:
            if not abs(cost) < np.inf:
                continue  # The graph costs are too large to add up.
        if first_unknown_phone(hmm.moves.phones, phones.labels) < len(phones.labels):
            continue  # The chain model lacks one of the phones.
        num_frames, factor = lattice.num_frames, tables.timing.frame_subsampling_factor
        frames = (num_frames + factor - 1) // factor
        permissions = permit(
            phones.labels, spans, num_frames, tables.timing, tables.last_phone, budget.steps
        )
        if not len(permissions.permitted) == frames <= budget.states:
            continue  # The frames and their phones pass the budget.

        room = hmm.width * len(phones.labels) + SPARE_ROOM
        if room * hmm.width > hmm.most_arcs:
            continue  # The phones in context might pass the limit on arcs.
        contexts, windows, fits = in_context(phones, hmm.width, hmm.central_position, 4 * room)
        if not fits:
            continue  # The phones in context need more room.
        if hmm.central_position < hmm.width - 1:
            contexts = without_epsilons(contexts, np.full(1, 2 * hmm.most_arcs, np.int64))
        if len(contexts.finals) == 0:
            continue  # Removing the epsilons of the right context has passed its budget.
        room = 2 * hmm.most_states * len(contexts.labels) + SPARE_ROOM
        if 4 * room > hmm.most_arcs:
            continue  # The graph of HMMs might pass the limit on arcs.
        hmms = np.zeros((len(windows), FIRST_IDS + hmm.most_states), np.int32)
        found = look_up_hmms(windows, hmm.central_position, hmm.tree, hmm.moves, hmm.tuples, hmms)
        if found < len(windows):
            continue  # The tree and the chain model have no HMM for a phone in its context.
        merge_equal_hmms(hmms, contexts.labels)
        graph, fits = substituted(contexts, hmms, hmm.moves, hmm.costs, np.bool_(False), 4 * room)  # type: ignore[arg-type]
        if not fits:
            continue  # The graph of HMMs needs more room.
        # This has no states if it passes the budget, or if the phones do not fit the frames.
        graph = unrolled(graph, permissions, tables.phones, tables.labels, budget)[0]
        firsts[number + 1] += len(graph.finals)
        joined = with_room(
            joined, firsts[number + 1], joined.bounds[firsts[number]] + len(graph.labels)
        )
        _put_graph(joined, firsts[number], graph)
    return UtteranceGraphs(joined, firsts)


@inline_borrowing_kernel
def _put_graph(joined: Acceptor, first: int, graph: Acceptor) -> None:
    first_arc = joined.bounds[first]
    for state in range(len(graph.finals)):
        joined.bounds[first + state + 1] = first_arc + graph.bounds[state + 1]
        joined.finals[first + state] = graph.finals[state]
    labels, targets = joined.labels[first_arc:], joined.targets[first_arc:]
    costs = joined.costs[first_arc:]
    for arc in range(len(graph.labels)):
        labels[arc], targets[arc] = graph.labels[arc], graph.targets[arc]
        costs[arc] = graph.costs[arc]

"""From a stored lattice to its supervision in one kernel, for the usual small lattice.

Such a lattice is little work, and a call from Python for each stage would be most of its time.
The stages are those of `PhoneAligner` and `SupervisionBuilder`. Whatever they would refuse, or
try again with more room, is left to them.
"""

import numpy as np

from egsmith.arrays import Bytes
from egsmith.examples.chain.supervision import SupervisionTables, permit, phone_graph
from egsmith.examples.chain.unrolling import unrolled
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.buffers import filled, new_buffer
from egsmith.fst.epsilons import without_epsilons
from egsmith.hmm.context import in_context
from egsmith.hmm.expansion import SPARE_ROOM, first_unknown_phone, look_up_hmms, merge_equal_hmms
from egsmith.hmm.substitution import FIRST_IDS, substituted
from egsmith.jit import kernel
from egsmith.lattice.binary import unpack_compact
from egsmith.lattice.paths import NO_FAULT, first_fault
from egsmith.lattice.phone_alignment import LatticeTables, first_room
from egsmith.lattice.phone_division import PHONE_CHANGES, divide
from egsmith.lattice.state_times import as_float64, timed_arrays
from egsmith.lattice.word_epsilons import remove_word_epsilons

MOST_BYTES = 1 << 16
"""Of a lattice. A larger one gains nothing, and its rooms might pass the stages' limits."""


@kernel
def fused_supervision(
    stored: Bytes, lattice_model: LatticeTables, tables: SupervisionTables
) -> Acceptor:
    """The supervision's graph. It has no states if the lattice is left to the separate stages."""
    nothing = filled(new_buffer(np.int64(0), np.int64(0)), np.int64(0))  # type: ignore[arg-type]
    states, start, arcs, costs, ids = unpack_compact(stored)
    if states == 0 or len(ids) <= len(arcs):
        return nothing
    lattice = timed_arrays(states, start, arcs, as_float64(costs), ids)
    if lattice.num_frames <= 0 or first_fault(lattice_model.steps, lattice, True)[0] != NO_FAULT:
        return nothing
    # Arcs that are on no path have not been followed.
    if lattice.max_id >= len(lattice_model.steps):
        return nothing

    room, id_room = first_room(len(arcs), len(ids))
    division = divide(lattice, lattice_model.rules, np.bool_(False), room, id_room)  # type: ignore[arg-type]
    if division.outcome >= PHONE_CHANGES:
        return nothing
    first = np.int64(0)
    lattice = timed_arrays(division.num_states, first, division.arcs, division.costs, division.ids)  # type: ignore[arg-type]
    if lattice.num_frames <= 0:
        return nothing
    states, arcs, costs, ids = remove_word_epsilons(lattice, room, id_room)
    if states == 0:
        return nothing
    lattice = timed_arrays(states, first, arcs, as_float64(costs), ids)  # type: ignore[arg-type]
    if lattice.num_frames <= 0:
        return nothing

    hmm, budget = tables.expansion, tables.budget
    phones, spans, unaligned = phone_graph(lattice, tables.lm_scale)
    is_sound = unaligned < 0
    for cost in phones.costs:
        is_sound &= abs(cost) < np.inf
    if not is_sound or first_unknown_phone(hmm.moves.phones, phones.labels) < len(phones.labels):
        return nothing
    num_frames, factor = lattice.num_frames, tables.timing[2]
    frames = (num_frames + factor - 1) // factor
    permissions = permit(
        phones.labels, spans, num_frames, tables.timing, tables.last_phone, budget.steps
    )
    room = hmm.width * len(phones.labels) + SPARE_ROOM
    if (
        not len(permissions.permitted) == frames <= budget.states
        or room * hmm.width > hmm.most_arcs
    ):
        return nothing

    contexts, windows, fits = in_context(phones, hmm.width, hmm.central_position, 4 * room)
    if fits and hmm.central_position < hmm.width - 1:
        contexts = without_epsilons(contexts, np.full(1, 2 * hmm.most_arcs, np.int64))
    room = 2 * hmm.most_states * len(contexts.labels) + SPARE_ROOM
    if not fits or len(contexts.finals) == 0 or 4 * room > hmm.most_arcs:
        return nothing
    hmms = np.zeros((len(windows), FIRST_IDS + hmm.most_states), np.int32)
    found = look_up_hmms(windows, hmm.central_position, hmm.tree, hmm.moves, hmm.tuples, hmms)
    if found < len(windows):
        return nothing
    merge_equal_hmms(hmms, contexts.labels)
    graph, fits = substituted(contexts, hmms, hmm.moves, hmm.costs, np.bool_(False), 4 * room)  # type: ignore[arg-type]
    if not fits:
        return nothing
    return unrolled(graph, permissions, tables.phones, tables.labels, budget)[0]

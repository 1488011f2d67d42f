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
    """The graph of the utterance's supervision, as `SupervisionBuilder.from_lattice` makes it.

    `stored` is the bytes of one binary compact lattice, with words as its labels. `lattice_model`
    is from the `PhoneAligner` of the model that made the lattice, and `tables` from the
    `SupervisionBuilder` of the chain model. The graph has no states if this gives up, and the
    caller must then take the lattice through the separate stages.
    """
    nothing = filled(new_buffer(np.int64(0), np.int64(0)), np.int64(0))  # type: ignore[arg-type]
    states, start, arcs, costs, ids = unpack_compact(stored)
    if states == 0:
        return nothing  # The lattice is empty, damaged, or stored in an unusual form.
    if len(ids) <= len(arcs):
        return nothing  # It may have one frame to an arc, and then needs its chains of arcs joined.
    lattice = timed_arrays(states, start, arcs, as_float64(costs), ids)
    if lattice.num_frames <= 0:
        return nothing  # It has no complete path, or its costs, ids or times are unsound.
    if first_fault(lattice_model.steps, lattice, True)[0] != NO_FAULT:
        return nothing  # A path does not follow the HMMs of the lattice's model.
    if lattice.max_id >= len(lattice_model.steps):
        return nothing  # An arc that is on no path has a transition-id that the model lacks.

    room, id_room = first_room(len(arcs), len(ids))
    division = divide(lattice, lattice_model.rules, np.bool_(False), room, id_room)  # type: ignore[arg-type]
    if division.outcome >= PHONE_CHANGES:
        return nothing  # A phone changes before it has ended, or the division needs more room.
    first = np.int64(0)
    lattice = timed_arrays(division.num_states, first, division.arcs, division.costs, division.ids)  # type: ignore[arg-type]
    if lattice.num_frames <= 0:
        return nothing  # Dividing it into phones has left no sound path.
    states, arcs, costs, ids = remove_word_epsilons(lattice, room, id_room)
    if states == 0:
        return nothing  # Removing the epsilons needs more room.
    lattice = timed_arrays(states, first, arcs, as_float64(costs), ids)  # type: ignore[arg-type]
    if lattice.num_frames <= 0:
        return nothing  # Adding up the costs of epsilons has left no sound path.

    hmm, budget = tables.expansion, tables.budget
    phones, spans, unaligned = phone_graph(lattice, tables.lm_scale)
    if unaligned >= 0:
        return nothing  # An arc or a final weight has frames, but is not one phone.
    for cost in phones.costs:
        if not abs(cost) < np.inf:
            return nothing  # The graph costs are too large to add up.
    if first_unknown_phone(hmm.moves.phones, phones.labels) < len(phones.labels):
        return nothing  # The chain model lacks one of the phones.
    num_frames, factor = lattice.num_frames, tables.timing.frame_subsampling_factor
    frames = (num_frames + factor - 1) // factor
    permissions = permit(
        phones.labels, spans, num_frames, tables.timing, tables.last_phone, budget.steps
    )
    if not len(permissions.permitted) == frames <= budget.states:
        return nothing  # The frames and their phones pass the budget.

    room = hmm.width * len(phones.labels) + SPARE_ROOM
    if room * hmm.width > hmm.most_arcs:
        return nothing  # The phones in context might pass the limit on arcs.
    contexts, windows, fits = in_context(phones, hmm.width, hmm.central_position, 4 * room)
    if not fits:
        return nothing  # The phones in context need more room.
    if hmm.central_position < hmm.width - 1:
        contexts = without_epsilons(contexts, np.full(1, 2 * hmm.most_arcs, np.int64))
    if len(contexts.finals) == 0:
        return nothing  # Removing the epsilons of the right context has passed its budget.
    room = 2 * hmm.most_states * len(contexts.labels) + SPARE_ROOM
    if 4 * room > hmm.most_arcs:
        return nothing  # The graph of HMMs might pass the limit on arcs.
    hmms = np.zeros((len(windows), FIRST_IDS + hmm.most_states), np.int32)
    found = look_up_hmms(windows, hmm.central_position, hmm.tree, hmm.moves, hmm.tuples, hmms)
    if found < len(windows):
        return nothing  # The tree and the chain model have no HMM for a phone in its context.
    merge_equal_hmms(hmms, contexts.labels)
    graph, fits = substituted(contexts, hmms, hmm.moves, hmm.costs, np.bool_(False), 4 * room)  # type: ignore[arg-type]
    if not fits:
        return nothing  # The graph of HMMs needs more room.
    # This too has no states if it passes the budget, or if the phones do not fit the frames.
    return unrolled(graph, permissions, tables.phones, tables.labels, budget)[0]

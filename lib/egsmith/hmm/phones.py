"""The phones of an alignment, as `ali-to-phones` gives them."""

import functools

import numpy as np

from egsmith.arrays import Bools, Int32s
from egsmith.hmm.paths import BETWEEN_PHONES, NO_TUPLE, HmmPaths, follow
from egsmith.hmm.topology import NO_PDF, HmmState
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.casts import as_integer_vector
from egsmith.jit import kernel


def phone_sequence(transitions: TransitionModel, alignment: Int32s) -> Int32s:
    """One phone for each that (frames,) transition-ids pass through, even if they end inside it.

    Self-loops may be in either order. An alignment that is not a path of the model is refused.
    """
    alignment = np.require(as_integer_vector(alignment, "transition-ids"), None, ("C", "A", "W"))
    hmms, ends, loops = phone_bounds(transitions)
    hmms.check_alignment(alignment)
    return _phones(hmms.steps, transitions.phones, ends, loops, alignment)


@functools.lru_cache(maxsize=2)
def phone_bounds(transitions: TransitionModel) -> tuple[HmmPaths, Bools, Bools]:
    """The model's paths, and whether each transition-id ends its phone, and is a self-loop."""
    topology = transitions.topology
    exits = [_exits(entry) for entry in topology.entries]
    ends, loops = [False], [False]
    for phone, state in transitions.tuples[:, :2].tolist():
        for to, _ in topology.state(phone, state).transitions:
            ends.append(to in exits[topology.entry_of_phone[phone]])
            loops.append(to == state)
    return HmmPaths(transitions), np.array(ends), np.array(loops)


def _exits(entry: tuple[HmmState, ...]) -> set[int]:
    """The states from which no more frames can follow in the phone."""
    exits = {index for index, state in enumerate(entry) if state.forward_pdf_class == NO_PDF}
    while others := {i for i in exits if any(to not in exits for to, _ in entry[i].transitions)}:
        exits -= others
    return exits


@kernel
def _phones(steps: Int32s, phones: Int32s, ends: Bools, loops: Bools, ids: Int32s) -> Int32s:
    is_reordered = follow(steps, ids, BETWEEN_PHONES, NO_TUPLE, True)[0] == len(ids)
    found = np.empty(len(ids), np.int32)
    count = 0
    has_ended = True
    for transition_id in ids:
        if is_reordered and loops[transition_id]:
            continue
        if has_ended or phones[transition_id] != found[count - 1]:
            found[count] = phones[transition_id]
            count += 1
        has_ended = ends[transition_id]
    return found[:count].copy()

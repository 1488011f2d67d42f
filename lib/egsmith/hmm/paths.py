"""Whether transition-ids follow one another as the model's HMMs allow.

A path starts where a phone does, and may end anywhere. A state's self-loops come before the
transition that leaves it or, in a graph built with `--reorder=true`, after that transition.
"""

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError
from egsmith.hmm.topology import NO_PDF, HmmState
from egsmith.hmm.transition_model import TransitionModel
from egsmith.jit import inline_kernel, kernel

BETWEEN_PHONES = 0
"""The node at which every phone starts and ends. The other nodes are states within a phone."""
NO_TUPLE = -1

# Columns of `HmmPaths.steps`.
_ORIGIN, _DESTINATION, _TUPLE = range(3)
_SELF_LOOP = -1


class HmmPaths:
    """The paths of a model's HMMs.

    `steps` has a row for each transition-id: the node that it leaves, the node that it reaches,
    and its row in the model's `tuples`.
    """

    def __init__(self, transitions: TransitionModel) -> None:
        self.transitions = transitions
        topology = transitions.topology
        representatives = [_representatives(entry) for entry in topology.entries]
        nodes: dict[tuple[int, int], int] = {}

        def node(phone: int, state: int) -> int:
            lowest = representatives[topology.entry_of_phone[phone]].get(state, 0)
            if lowest == 0:
                return BETWEEN_PHONES
            return nodes.setdefault((phone, lowest), len(nodes) + 1)

        steps = [(BETWEEN_PHONES, BETWEEN_PHONES, NO_TUPLE)]
        for row, (phone, state) in enumerate(transitions.tuples[:, :2].tolist()):
            for to, _ in topology.state(phone, state).transitions:
                destination = _SELF_LOOP if to == state else node(phone, to)
                steps.append((node(phone, state), destination, row))
        self.steps: Int32s = np.array(steps, np.int32)

    def check_alignment(self, alignment: Int32s) -> None:
        """Refuse an alignment that is a path in neither order of the self-loops."""
        frame = _longest_path(self.steps, alignment)
        if frame < len(alignment):
            raise DataError(
                "the alignment is not a path of the model's HMMs: "
                f"{self.describe_fault(int(alignment[frame]), frame)}; "
                "is it from another tree, or does it hold phones or pdfs?"
            )

    def describe_fault(self, transition_id: int, frame: int) -> str:
        fault = f"frame {frame} has the transition-id {transition_id}"
        if not 0 < transition_id < len(self.steps):
            return f"{fault}, but the model's run from 1 to {len(self.steps) - 1}"
        phone, state = self.transitions.tuples[self.steps[transition_id, _TUPLE], :2]
        why = "follow the frame before" if frame else "come first"
        return f"{fault} (phone {phone}, state {state}), which cannot {why}"


def _representatives(entry: tuple[HmmState, ...]) -> dict[int, int]:
    """For each state of an HMM, the lowest state that a path can be in at the same time.

    The last state is the next phone's first, and a state without a pdf is left in no time.
    """
    parents = list(range(len(entry)))

    def lowest(state: int) -> int:
        while parents[state] != state:
            parents[state] = parents[parents[state]]
            state = parents[state]
        return state

    for index, state in enumerate(entry):
        if state.forward_pdf_class != NO_PDF:
            continue
        for other in [to for to, _ in state.transitions if 0 <= to < len(entry)] or [0]:
            low, high = sorted((lowest(index), lowest(other)))
            parents[high] = low
    return {state: lowest(state) for state in range(len(entry))}


@inline_kernel
def follow(
    steps: Int32s, ids: Int32s, node: int, bound: int, reordered: bool
) -> tuple[int, int, int]:
    """Walk `ids` from `node`. Returns how many fit, and the `node` and `bound` after those.

    A state's self-loops and the transition that leaves it share a tuple. `bound` is the tuple of
    whichever of them came first, or NO_TUPLE.
    """
    for i in range(len(ids)):
        if not 0 < ids[i] < len(steps):
            return i, node, bound
        origin = steps[ids[i], _ORIGIN]
        destination = steps[ids[i], _DESTINATION]
        row = steps[ids[i], _TUPLE]
        is_loop = destination == _SELF_LOOP
        if reordered:
            fits = row == bound if is_loop else origin == node
        else:
            fits = origin == node and (bound == NO_TUPLE) | (bound == row)
        if not fits:
            return i, node, bound
        bound = row if reordered or is_loop else NO_TUPLE
        node = node if is_loop else destination
    return len(ids), node, bound


@kernel
def _longest_path(steps: Int32s, ids: Int32s) -> int:
    longest = 0
    for reordered in (True, False):
        if longest < len(ids):
            longest = max(longest, follow(steps, ids, BETWEEN_PHONES, NO_TUPLE, reordered)[0])
    return longest

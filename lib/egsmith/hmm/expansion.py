"""Expanding an acceptor of phones, through their contexts and HMMs, into transition-ids."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Int32s
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.fst.acceptor import EPSILON, Acceptor, checked
from egsmith.fst.budget import is_exceeded, new_budget
from egsmith.fst.epsilons import without_epsilons
from egsmith.hmm.context import in_context
from egsmith.hmm.moves import (
    FIRST_STATE,
    FORWARD_CLASS,
    NUM_STATES,
    SELF_LOOP_CLASS,
    Moves,
    list_moves,
)
from egsmith.hmm.packed_tree import find_pdf
from egsmith.hmm.substitution import FIRST_IDS, TOPOLOGY_ROW, substituted
from egsmith.hmm.topology import NO_PDF
from egsmith.hmm.transition_model import TransitionModel
from egsmith.hmm.tree import Tree, check_tree
from egsmith.jit import kernel
from egsmith.jit.growing import ABSENT, new_index, number_row, slot_of_row

MAX_ARCS = 1 << 24
"""The most arcs of an expanded graph."""
TOO_LARGE = "graph too large"
SPARE_ROOM = 16


class _Tuples(NamedTuple):
    """The model's tuples, with an index to them and the first transition-id of each."""

    rows: Int32s
    row_index: Int32s
    first_ids: Int32s


class ExpansionTables(NamedTuple):
    """All that a kernel needs to expand graphs as `HmmExpansion` does."""

    tree: Int32s
    width: int
    central_position: int
    moves: Moves
    tuples: _Tuples
    costs: Float32s
    most_states: int
    most_arcs: int


class HmmExpansion:
    """A tree and its transition model, which must belong together, ready to expand graphs."""

    def __init__(
        self, tree: Tree, transitions: TransitionModel, *, is_checked: bool = False
    ) -> None:
        """`is_checked` says that the two have passed `check_tree`, which is slow."""
        self._moves = list_moves(transitions.topology)
        if not is_checked:
            check_tree(tree, transitions)
        self.tree = tree
        self.transitions = transitions
        rows = np.ascontiguousarray(transitions.tuples, np.int32)
        state = transitions.topology.state
        counts = [len(state(phone, index).transitions) for phone, index in rows[:, :2].tolist()]
        self._tuples = _Tuples(rows, _indexed(rows), np.cumsum([1, *counts], dtype=np.int32))
        self._most_states = int(self._moves.phones[:, NUM_STATES].max())
        self._costs = np.negative(transitions.log_probs, dtype=np.float32)
        self._costs_are_sound = bool(np.isfinite(self._costs[1:]).all())

    def tables(self) -> ExpansionTables:
        tree = self.tree
        return ExpansionTables(
            tree=tree.packed,
            width=tree.context_width,
            central_position=tree.central_position,
            moves=self._moves,
            tuples=self._tuples,
            costs=self._costs,
            most_states=self._most_states,
            most_arcs=MAX_ARCS,
        )

    def expand(self, phones: Acceptor, *, weighted: bool) -> Acceptor:
        """The transition-ids of each path of `phones`, which has no epsilons but may have cycles.

        The result has no epsilons, and starts at state 0, to which no arc leads. A state's
        self-loops come after the transition that leaves it, as with Kaldi's `--reorder=true`.
        `weighted` adds each transition's cost to its arc. A result of more than MAX_ARCS arcs
        is an UnusableUtteranceError.
        """
        phones = checked(phones)
        self.check_phones(phones.labels)
        if weighted and not self._costs_are_sound:
            raise DataError("the transition model has a probability that is 0, NaN or infinite")
        return self.expand_checked(phones, weighted=weighted) if phones.num_states else phones

    def check_phones(self, phones: Int32s) -> None:
        """Refuse any of (count,) phones that has no HMM."""
        place = first_unknown_phone(self._moves.phones, phones)
        if place == len(phones):
            return
        if phones[place] == EPSILON:
            raise DataError("has an epsilon where a phone should be")
        known = self.transitions.topology.entry_of_phone
        raise DataError(
            f"has the phone {phones[place]}, which is not among the transition model's "
            f"{len(known)}, from {min(known)} to {max(known)}"
        )

    def expand_checked(self, phones: Acceptor, *, weighted: bool) -> Acceptor:
        """`expand`, for a graph with a start that has passed `checked` and `check_phones`."""
        contexts, windows = self._in_context(phones)
        hmms = self._choose_hmms(contexts, windows)
        for room in _rooms(2 * self._most_states * contexts.num_arcs, MAX_ARCS):
            graph, fits = substituted(contexts, hmms, self._moves, self._costs, weighted, room)
            if fits:
                return graph
        raise _too_large()

    def _in_context(self, phones: Acceptor) -> tuple[Acceptor, Int32s]:
        width, central_position = self.tree.context_width, self.tree.central_position
        for room in _rooms(width * phones.num_arcs, MAX_ARCS // width):
            contexts, windows, fits = in_context(phones, width, central_position, room)
            if fits:
                break
        if fits and central_position < width - 1:
            budget = new_budget(2 * MAX_ARCS)
            contexts = without_epsilons(contexts, budget)
            fits = not is_exceeded(budget)
        if not fits:
            raise _too_large()
        return contexts, windows

    def _choose_hmms(self, contexts: Acceptor, windows: Int32s) -> Int32s:
        """Each window's HMM. Arcs of `contexts` whose HMMs are equal get one label."""
        if len(windows) * self._most_states > MAX_ARCS:
            raise _too_large()
        tree = self.tree
        hmms = np.zeros((len(windows), FIRST_IDS + self._most_states), np.int32)
        failed = look_up_hmms(
            windows, tree.central_position, tree.packed, self._moves, self._tuples, hmms
        )
        if failed < len(windows):
            window = " ".join(map(str, windows[failed].tolist()))
            raise DataError(f"the tree has no pdf for the phones {window}")
        merge_equal_hmms(hmms, contexts.labels)
        return hmms


def _rooms(guess: int, most: int) -> Iterator[int]:
    """Numbers of arcs to make room for, until a graph fits."""
    room = guess + SPARE_ROOM
    while room < most:
        yield room
        room *= 4
    yield most


def _too_large() -> UnusableUtteranceError:
    message = f"the graph of its phones' HMMs would pass the limit of {MAX_ARCS} arcs"
    return UnusableUtteranceError(message, TOO_LARGE)


@kernel
def _indexed(rows: Int32s) -> Int32s:
    index = new_index(len(rows))
    for row in range(len(rows)):
        number_row(index, rows, row)
    return index


@kernel
def first_unknown_phone(known: Int32s, phones: Int32s) -> int:
    for place in range(len(phones)):
        if not 0 < phones[place] < len(known) or known[phones[place], NUM_STATES] == 0:
            return place
    return len(phones)


@kernel
def look_up_hmms(
    windows: Int32s, central: int, tree: Int32s, moves: Moves, tuples: _Tuples, hmms: Int32s
) -> int:
    """Fill in each window's HMM. Returns how many windows come before one that has none."""
    wanted = np.empty((1, 4), np.int32)
    for window in range(len(windows)):
        phone = windows[window, central]
        first = hmms[window, TOPOLOGY_ROW] = moves.phones[phone, FIRST_STATE]
        for state in range(moves.phones[phone, NUM_STATES]):
            forward = moves.states[first + state, FORWARD_CLASS]
            self_loop = moves.states[first + state, SELF_LOOP_CLASS]
            if forward == NO_PDF:
                continue
            wanted[0, 0], wanted[0, 1] = phone, state
            wanted[0, 2] = wanted[0, 3] = find_pdf(tree, windows[window], int(forward))
            if self_loop != forward:
                wanted[0, 3] = find_pdf(tree, windows[window], int(self_loop))
            row = tuples.row_index[slot_of_row(tuples.row_index, tuples.rows, wanted, 0)]
            if row == ABSENT:
                return window
            hmms[window, FIRST_IDS + state] = tuples.first_ids[row]
    return len(windows)


@kernel
def merge_equal_hmms(hmms: Int32s, labels: Int32s) -> None:
    """Relabel each arc with the first HMM that equals its own, so that they share states."""
    index = new_index(len(hmms))
    for arc in range(len(labels)):
        labels[arc] = number_row(index, hmms, labels[arc] - 1) + 1

"""Expanding an acceptor of phones, through their contexts and HMMs, into transition-ids."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Int32s
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.fst.acceptor import EPSILON, Acceptor, checked
from egsmith.hmm.context import in_context
from egsmith.hmm.moves import (
    DESTINATION,
    EMITTER,
    EXIT,
    FIRST_MOVE,
    FIRST_STATE,
    FORWARD_CLASS,
    NO_LOOP,
    NUM_STATES,
    SELF_LOOP,
    SELF_LOOP_CLASS,
    TRANSITION,
    Moves,
    list_moves,
)
from egsmith.hmm.topology import NO_PDF
from egsmith.hmm.transition_model import TransitionModel
from egsmith.hmm.tree import Tree, check_tree, find_pdf
from egsmith.jit import kernel
from egsmith.jit.growing import ABSENT
from egsmith.jit.rows import new_index, number_row, slot_of_row

MAX_ARCS = 1 << 24
"""The most arcs of an expanded graph."""
TOO_LARGE = "graph too large"

# An HMM in context is a row: where its states are in `Moves`, then each one's first transition-id.
_FIRST_STATE, _FIRST_IDS = range(2)
# A state of the result is a row: the state between phones that lies ahead, the HMM on the way
# there with the state reached in it, and the transition-id that may repeat, or EPSILON.
_AHEAD, _HMM, _HMM_STATE, _LOOP_ID = range(4)


class _Tuples(NamedTuple):
    """The model's tuples, with an index to them and the first transition-id of each."""

    rows: Int32s
    row_index: Int32s
    first_ids: Int32s


class HmmExpansion:
    """A tree and its transition model, which must belong together, ready to expand graphs."""

    def __init__(self, tree: Tree, transitions: TransitionModel) -> None:
        self._moves = list_moves(transitions.topology)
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
        place = _first_unknown(self._moves.phones, phones)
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
            graph, fits = _through_hmms(contexts, hmms, self._moves, self._costs, weighted, room)
            if fits:
                return graph
        raise _too_large()

    def _in_context(self, phones: Acceptor) -> tuple[Acceptor, Int32s]:
        width, central_position = self.tree.context_width, self.tree.central_position
        for room in _rooms(width * phones.num_arcs, MAX_ARCS // width):
            contexts, windows, fits = in_context(phones, width, central_position, room)
            if fits:
                return contexts, windows
        raise _too_large()

    def _choose_hmms(self, contexts: Acceptor, windows: Int32s) -> Int32s:
        """The distinct HMMs. The labels of `contexts` become their numbers, plus one."""
        if len(windows) * self._most_states > MAX_ARCS:
            raise _too_large()
        tree = self.tree
        hmms = np.zeros((len(windows), _FIRST_IDS + self._most_states), np.int32)
        failed = _look_up(
            windows, tree.central_position, tree.packed, self._moves, self._tuples, hmms
        )
        if failed < len(windows):
            window = " ".join(map(str, windows[failed].tolist()))
            raise DataError(f"the tree has no pdf for the phones {window}")
        _merge_equal(hmms, contexts.labels)
        return hmms


def _rooms(guess: int, most: int) -> Iterator[int]:
    """Numbers of arcs to make room for, until a graph fits."""
    room = guess + 16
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
def _first_unknown(known: Int32s, phones: Int32s) -> int:
    for place in range(len(phones)):
        if not 0 < phones[place] < len(known) or known[phones[place], NUM_STATES] == 0:
            return place
    return len(phones)


@kernel
def _look_up(
    windows: Int32s, central: int, tree: Int32s, moves: Moves, tuples: _Tuples, hmms: Int32s
) -> int:
    """Fill in each window's HMM. Returns how many windows come before one that has none."""
    wanted = np.empty((1, 4), np.int32)
    for window in range(len(windows)):
        phone = windows[window, central]
        first = hmms[window, _FIRST_STATE] = moves.phones[phone, FIRST_STATE]
        for state in range(moves.phones[phone, NUM_STATES]):
            forward = moves.states[first + state, FORWARD_CLASS]
            self_loop = moves.states[first + state, SELF_LOOP_CLASS]
            if forward == NO_PDF:
                continue
            wanted[0, 0], wanted[0, 1] = phone, state
            wanted[0, 2] = wanted[0, 3] = find_pdf(tree, windows[window], np.int64(forward))
            if self_loop != forward:
                wanted[0, 3] = find_pdf(tree, windows[window], np.int64(self_loop))
            row = tuples.row_index[slot_of_row(tuples.row_index, tuples.rows, wanted, 0)]
            if row == ABSENT:
                return window
            hmms[window, _FIRST_IDS + state] = tuples.first_ids[row]
    return len(windows)


@kernel
def _merge_equal(hmms: Int32s, labels: Int32s) -> None:
    """Relabel each arc with the first HMM that equals its own, so that they share states."""
    index = new_index(len(hmms))
    for arc in range(len(labels)):
        if labels[arc] != EPSILON:
            labels[arc] = number_row(index, hmms, labels[arc] - 1) + 1


@kernel
def _costs_of_entry(contexts: Acceptor) -> Float32s:
    """The cost of reaching each state by the epsilons at the start."""
    costs = np.full(len(contexts.finals), np.inf, np.float32)
    costs[0] = 0
    for state in range(len(costs)):
        for arc in range(contexts.bounds[state], contexts.bounds[state + 1]):
            if contexts.labels[arc] == EPSILON:
                target = contexts.targets[arc]
                costs[target] = min(costs[target], costs[state] + contexts.costs[arc])
    return costs


@kernel
def _through_hmms(
    contexts: Acceptor, hmms: Int32s, moves: Moves, id_costs: Float32s, weighted: bool, room: int
) -> tuple[Acceptor, bool]:
    """The expanded graph, and whether it fit into `room` arcs."""
    states, index = np.empty((room + 2, 4), np.int32), new_index(room)
    bounds, finals = np.empty(room + 2, np.int64), np.empty(room + 1, np.float32)
    labels, targets = np.empty(room, np.int32), np.empty(room, np.int32)
    costs = np.empty(room, np.float32)
    entry_costs = _costs_of_entry(contexts)
    # The start is left out of the index, so that nothing returns to it.
    states[0, _AHEAD], states[0, _HMM_STATE], states[0, _LOOP_ID] = 0, EXIT, EPSILON
    done = num_arcs = bounds[0] = 0
    found = 1
    fits = True
    while done < found and fits:
        ahead, loop_id = states[done, _AHEAD], states[done, _LOOP_ID]
        is_inside = states[done, _HMM_STATE] != EXIT
        finals[done] = np.inf
        for between in range(ahead, ahead + 1 if done else len(entry_costs)):
            before = np.float32(0) if done else entry_costs[between]
            if before == np.inf:
                continue
            # Inside a phone there is one HMM to go on with. After it, each arc begins another.
            first, stop = 0, 1
            if not is_inside:
                first, stop = contexts.bounds[between], contexts.bounds[between + 1]
                finals[done] = min(finals[done], before + contexts.finals[between])
            for arc in range(first, stop):
                hmm = states[done, _HMM] if is_inside else contexts.labels[arc] - 1
                if hmm < 0:
                    continue
                at = hmms[hmm, _FIRST_STATE] + (states[done, _HMM_STATE] if is_inside else 0)
                for move in range(moves.states[at, FIRST_MOVE], moves.states[at + 1, FIRST_MOVE]):
                    if num_arcs == room:
                        fits = False
                        break
                    first_id = hmms[hmm, _FIRST_IDS + moves.moves[move, EMITTER]]
                    loop, to = moves.moves[move, SELF_LOOP], moves.moves[move, DESTINATION]
                    states[found, _AHEAD] = ahead if is_inside else contexts.targets[arc]
                    states[found, _HMM] = ABSENT if to == EXIT else hmm
                    states[found, _HMM_STATE] = to
                    states[found, _LOOP_ID] = EPSILON if loop == NO_LOOP else first_id + loop
                    targets[num_arcs] = number_row(index, states, found)
                    found += targets[num_arcs] == found
                    labels[num_arcs] = first_id + moves.moves[move, TRANSITION]
                    costs[num_arcs] = 0 if is_inside else before + contexts.costs[arc]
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
    graph = Acceptor(
        0,
        bounds[: done + 1],
        labels[:num_arcs],
        targets[:num_arcs],
        costs[:num_arcs],
        finals[:done],
    )
    return graph, fits

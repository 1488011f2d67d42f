"""Dividing a lattice's arcs at the ends of phones, as `lattice-align-phones` does."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.hmm.phones import phone_bounds
from egsmith.hmm.transition_model import TransitionModel
from egsmith.jit import kernel
from egsmith.lattice.compact import Lattice
from egsmith.lattice.compaction import compacted
from egsmith.lattice.options import PhoneAlignmentOptions
from egsmith.lattice.paths import is_reordered
from egsmith.lattice.phone_division import (
    ENDS_INSIDE_PHONE,
    NO_ROOM,
    PHONE_CHANGES,
    Division,
    PhoneRules,
    divide,
)
from egsmith.lattice.pruning import in_topological_order
from egsmith.lattice.state_times import TimedLattice, assign_times, assign_times_to_arrays
from egsmith.lattice.word_epsilons import without_word_epsilons

TOO_COMPLEX = "lattice too complex"
SPARE_ARCS, SPARE_IDS = 1 << 20, 1 << 25
"""The work budget, beyond a few times the lattice's own size. It bounds memory near 500 MB."""

_DEFAULTS = PhoneAlignmentOptions()


class PhoneAlignment(NamedTuple):
    lattice: Lattice
    ends_inside_phone: bool
    """Whether some path does, as when decoding reached no final state. Its last phone is kept."""


class LatticeTables(NamedTuple):
    """Of the lattices' model: `HmmPaths.steps`, and the rules for reordered self-loops."""

    steps: Int32s
    rules: PhoneRules


class PhoneAligner:
    """Aligns lattices of one model's transition-ids.

    A lattice is validated as by `check_paths`. One that is empty, or past the work budget, raises
    UnusableUtteranceError. Results are in topological order, with every state on a path.
    """

    def __init__(
        self, transitions: TransitionModel, options: PhoneAlignmentOptions = _DEFAULTS
    ) -> None:
        self.transitions = transitions
        self.options = options
        self._hmms = phone_bounds(transitions)[0]
        self._rules = _phone_rules(transitions)
        self.tables = LatticeTables(self._hmms.steps, self._rules[True])

    def phone_lattice(self, lattice: Lattice) -> Lattice:
        """One phone an arc, with the phone as its WORD. Of the options, only `reorder` counts.

        Where a phone has several alignments between two states, only the cheapest stays. An arc of
        `lattice` gives its costs to the phone of the frame before it, or else to the first.
        """
        return self._align(lattice, keep_words=False, remove_epsilon=True).lattice

    def align(self, lattice: Lattice) -> PhoneAlignment:
        """With the labels and the epsilons that the options ask for."""
        keep_words = not self.options.replace_output_symbols
        return self._align(lattice, keep_words, self.options.remove_epsilon)

    def _align(self, lattice: Lattice, keep_words: bool, remove_epsilon: bool) -> PhoneAlignment:
        lattice = compacted(lattice)
        timed = assign_times(lattice, self.transitions)
        rules = self._rules[is_reordered(timed, self._hmms, expected=self.options.reorder)]
        # Kernels do not grow their arrays. They start again with more room.
        rooms = _rooms(lattice)
        room = next(rooms)
        while (division := divide(timed, rules, keep_words, *room)).outcome == NO_ROOM:
            room = next(rooms)
        divided = _timed(division)
        is_partial = division.outcome == ENDS_INSIDE_PHONE
        if not remove_epsilon:
            return PhoneAlignment(in_topological_order(divided), is_partial)
        while (joined := without_word_epsilons(divided, *room)) is None:
            room = next(rooms)
        return PhoneAlignment(joined, is_partial)


def _phone_rules(transitions: TransitionModel) -> dict[bool, PhoneRules]:
    """For lattices that are reordered, and for those that are not."""
    _, ends, loops = phone_bounds(transitions)
    reordered = PhoneRules(transitions.phones, ends, loops)
    return {True: reordered, False: reordered._replace(trails=np.zeros(len(ends), np.bool_))}


@kernel
def first_room(arcs: int, ids: int) -> tuple[int, int]:
    """The arcs and transition-ids that dividing a lattice of so many nearly always stays under."""
    return 8 * arcs + ids // 16 + 32, 8 * ids


def _rooms(lattice: Lattice) -> Iterator[tuple[int, int]]:
    """Room for ever more arcs and transition-ids, until the budget is spent."""
    arcs, ids = len(lattice.arcs), len(lattice.transition_ids)
    most_arcs = 8 * arcs + ids + SPARE_ARCS
    most_ids = 8 * ids + SPARE_IDS
    arcs, ids = first_room(arcs, ids)
    while arcs < most_arcs:
        yield arcs, min(ids, most_ids)
        arcs *= 4
        ids *= 4
    yield most_arcs, most_ids
    raise UnusableUtteranceError(
        f"dividing the lattice into phones takes the work of over {most_arcs} arcs or {most_ids} "
        "transition-ids; prune or determinize it",
        TOO_COMPLEX,
    )


def _timed(division: Division) -> TimedLattice:
    if division.outcome == PHONE_CHANGES:
        raise DataError(
            "the lattice has a path that the model's HMMs do not: a phone begins before the one "
            "before it has ended; is it from another tree?"
        )
    _, num_states, arcs, costs, ids = division
    return assign_times_to_arrays(num_states, 0, arcs, costs, ids)

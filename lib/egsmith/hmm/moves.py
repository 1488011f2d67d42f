"""A topology as arrays of moves, each of which takes one frame and is not a self-loop."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Int32s
from egsmith.errors import DataError, located
from egsmith.hmm.topology import NO_PDF, HmmState, Topology

# Columns of `Moves.phones`.
FIRST_STATE, NUM_STATES = range(2)
# Columns of `Moves.states`.
FORWARD_CLASS, SELF_LOOP_CLASS, FIRST_MOVE = range(3)
# Columns of `Moves.moves`.
EMITTER, TRANSITION, SELF_LOOP, DESTINATION = range(4)
NO_LOOP = -1
EXIT = -1
"""The destination of a move that ends its phone."""


class Moves(NamedTuple):
    """`phones` has each phone's rows in `states`: none if the topology lacks the phone.

    A state's moves end where those of the next row begin. A move passes any states without a
    pdf, at its cost in `costs`, and then leaves the state EMITTER by its transition number
    TRANSITION. That state's transition number SELF_LOOP may follow any number of times.
    """

    phones: Int32s
    states: Int32s
    moves: Int32s
    costs: Float32s


def list_moves(topology: Topology) -> Moves:
    """Refuses an HMM that could not be followed, as Kaldi does."""
    phones = np.zeros((max(topology.entry_of_phone) + 1, 2), np.int32)
    spans = []
    states: list[tuple[int, int, int]] = []
    moves: list[tuple[int, int, int, int]] = []
    costs: list[float] = []
    for number, entry in enumerate(topology.entries):
        with located(f"entry {number + 1} of the topology"):
            _check(entry)
        spans.append((len(states), len(entry)))
        for index, state in enumerate(entry):
            states.append((state.forward_pdf_class, state.self_loop_pdf_class, len(moves)))
            for emitter, cost in _emitters(entry, index).items():
                leaving = _leaving(entry, emitter)
                moves += leaving
                costs += [cost] * len(leaving)
    states.append((NO_PDF, NO_PDF, len(moves)))
    for phone, number in topology.entry_of_phone.items():
        phones[phone] = spans[number]
    table = np.array(moves, np.int32).reshape(-1, 4)
    return Moves(phones, np.array(states, np.int32), table, np.array(costs, np.float32))


def _check(entry: tuple[HmmState, ...]) -> None:
    last = len(entry) - 1
    if last < 1 or entry[last].transitions or entry[last].forward_pdf_class != NO_PDF:
        raise DataError("an HMM must end in a further state, without a pdf or transitions")
    for index, state in enumerate(entry):
        destinations = [to for to, _ in state.transitions]
        if len(set(destinations)) < len(destinations):
            raise DataError(f"state {index} has two transitions to one state")
        for to, probability in state.transitions:
            if not (0 <= to <= last and 0 < probability < math.inf):
                raise DataError(
                    f"state {index} of {len(entry)} leads to state {to} with the probability "
                    f"{probability:g}"
                )
        if state.forward_pdf_class == NO_PDF and last in destinations:
            raise DataError(f"state {index} has no pdf, so it may not lead to the last state")


def _emitters(entry: tuple[HmmState, ...], start: int) -> dict[int, float]:
    """The states that can emit the next frame, each with the cost of the best way there."""
    reached: dict[int, float] = {}
    queue = [(0.0, start)]
    while queue:
        cost, index = heapq.heappop(queue)
        if index in reached:
            continue
        reached[index] = cost
        if entry[index].forward_pdf_class == NO_PDF:
            for to, probability in entry[index].transitions:
                heapq.heappush(queue, (cost - math.log(probability), to))
    return {at: cost for at, cost in reached.items() if entry[at].forward_pdf_class != NO_PDF}


def _leaving(entry: tuple[HmmState, ...], emitter: int) -> list[tuple[int, int, int, int]]:
    destinations = [to for to, _ in entry[emitter].transitions]
    self_loop = destinations.index(emitter) if emitter in destinations else NO_LOOP
    return [
        (emitter, transition, self_loop, EXIT if to == len(entry) - 1 else to)
        for transition, to in enumerate(destinations)
        if to != emitter
    ]

"""Graphs as text: a line for each arc and final state, the start's first, then an empty line."""

import math

import numpy as np

from egsmith.errors import DataError
from egsmith.fst.acceptor import NO_STATE, Acceptor, Arc, from_arcs
from egsmith.fst.binary import not_an_acceptor
from egsmith.io.reader import Reader, quoted

# State numbers may skip this many beyond what the lines can use before they are renumbered.
_MOST_UNUSED_STATES = 1 << 16
_LARGEST_COST = float(np.finfo(np.float32).max)


def read_text(reader: Reader, *, input_side: bool = False) -> Acceptor:
    """Read from the start of the first arc's line. `input_side` leaves any outputs out."""
    arcs: list[Arc] = []
    finals: dict[int, float] = {}
    start = None
    while fields := reader.line().split():
        numbers, cost = _parse_line(fields)
        start = numbers[0] if start is None else start
        if len(numbers) == 1:
            finals[numbers[0]] = cost
        elif numbers[2] != numbers[3] and not input_side:
            raise not_an_acceptor(numbers[2], numbers[3])
        else:
            arcs.append((numbers[0], numbers[1], numbers[2], cost))
    if start is None:
        integers, reals = np.zeros(0, np.int32), np.zeros(0, np.float32)
        return Acceptor(NO_STATE, np.zeros(1, np.int64), integers, integers, reals, reals)
    states = sorted({*finals, *(state for arc in arcs for state in arc[:2])})
    if states[-1] < len(states) + _MOST_UNUSED_STATES:
        return from_arcs(arcs, finals, start=start)
    number = {state: index for index, state in enumerate(states)}
    arcs = [(number[source], number[target], label, cost) for source, target, label, cost in arcs]
    finals = {number[state]: cost for state, cost in finals.items()}
    return from_arcs(arcs, finals, start=number[start])


def encode_text(graph: Acceptor) -> bytes:
    """Kaldi's form, which has a line break before the first line too."""
    arcs, bounds, finals = graph.to_arcs(), graph.bounds.tolist(), graph.finals.tolist()
    lines = [""]
    for state in sorted(range(graph.num_states), key=lambda state: state != graph.start):
        leaving = arcs[bounds[state] : bounds[state + 1]]
        for _, target, label, cost in leaving:
            lines.append(f"{state}\t{target}\t{label}\t{label}{_format_cost(cost)}")
        if finals[state] < math.inf or not leaving:
            lines.append(f"{state}{_format_cost(finals[state])}")
    return "\n".join([*lines, "\n"]).encode()


def _parse_line(fields: list[bytes]) -> tuple[list[int], float]:
    """A state, or two states and two labels; and then the cost."""
    words, cost = (fields[:-1], fields[-1]) if len(fields) in (2, 5) else (fields, b"0")
    if b"," in fields[-1] and fields[0].isdigit():
        raise DataError("expected a graph, but found a lattice")
    try:
        numbers, value = [int(word) for word in words], float(cost)
    except ValueError:
        numbers, value = [], 0.0
    is_cost = abs(value) <= _LARGEST_COST or value == math.inf
    if len(numbers) not in (1, 4) or min(numbers) < 0 or max(numbers) >= 2**31 or not is_cost:
        raise DataError(f"a graph has the bad line {quoted(b' '.join(fields))}")
    return numbers, value


def _format_cost(cost: float) -> str:
    return f"\t{cost:.7g}".replace("inf", "Infinity") if cost else ""

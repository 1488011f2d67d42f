"""Lattices as text: a line for each arc and final state, the start's first, then an empty line."""

import math

from egsmith.errors import DataError
from egsmith.io.reader import Reader, quoted
from egsmith.lattice.compact import FINAL, Arc, Lattice, to_noncompact

_NOT_FINAL = (math.inf, math.inf)
# State numbers may skip this many beyond what the lines can use before they are renumbered.
_MOST_UNUSED_STATES = 1 << 16


def read_text(reader: Reader) -> Lattice:
    """Read from the start of the first arc's line."""
    arcs: list[Arc] = []
    finals: dict[int, Arc] = {}
    start = None
    while fields := reader.line().split():
        try:
            arc = _parse_line(fields)
        except ValueError:
            raise DataError(f"a lattice has the bad line {quoted(b' '.join(fields))}") from None
        start = arc[0] if start is None else start
        if arc[1] == FINAL:
            finals[arc[0]] = arc
        else:
            arcs.append(arc)
    if start is None:
        return Lattice.from_arcs([])
    states = sorted({*finals, *(state for arc in arcs for state in arc[:2])})
    arcs += [arc for arc in finals.values() if arc[3:5] != _NOT_FINAL]
    if states[-1] < len(states) + _MOST_UNUSED_STATES:
        return Lattice.from_arcs(arcs, start=start, num_states=states[-1] + 1)
    number = {state: index for index, state in enumerate(states)} | {FINAL: FINAL}
    arcs = [(number[arc[0]], number[arc[1]], *arc[2:]) for arc in arcs]
    return Lattice.from_arcs(arcs, start=number[start], num_states=len(states))


def encode_text(lattice: Lattice, *, compact: bool, digits: int) -> bytes:
    if not compact:
        lattice = to_noncompact(lattice)
    if lattice.start < 0:
        return b"\n\n"
    leaving: list[list[Arc]] = [[] for _ in range(lattice.num_states)]
    for arc in lattice.to_arcs():
        leaving[arc[0]].append(arc)
    lines = [""]
    for state in sorted(range(lattice.num_states), key=lambda state: state != lattice.start):
        arcs = leaving[state] or [(state, FINAL, 0, *_NOT_FINAL, ())]
        arcs.sort(key=lambda arc: arc[1] == FINAL)
        lines += [_format_line(arc, compact, digits) for arc in arcs]
    return "\n".join([*lines, "\n"]).encode()


def _parse_line(fields: list[bytes]) -> Arc:
    """The number of fields before the weight tells a final state from either kind of arc."""
    weight = fields.pop().split(b",") if b"," in fields[-1] else [b"0", b"0"]
    numbers = [_parse_int(field) for field in fields]
    string = weight[2] if len(weight) == 3 else b""
    ids = [_parse_int(field) for field in string.split(b"_")] if string else []
    if len(weight) > 3 or len(numbers) not in (1, 3, 4) or (len(numbers) == 4 and ids):
        raise ValueError
    graph, acoustic = (math.nan if cost == b"BadNumber" else float(cost) for cost in weight[:2])
    if len(numbers) == 1:
        return numbers[0], FINAL, 0, graph, acoustic, ids
    if len(numbers) == 4 and numbers[2]:
        ids = [numbers[2]]
    return numbers[0], numbers[1], numbers[-1], graph, acoustic, ids


def _parse_int(field: bytes) -> int:
    if not field.isdigit() or int(field) >= 2**31:
        raise ValueError
    return int(field)


def _format_line(arc: Arc, compact: bool, digits: int) -> str:
    source, target, word, graph, acoustic, ids = arc
    fields: list[object] = [source]
    if target != FINAL:
        fields += [target, word] if compact else [target, ids[0] if ids else 0, word]
    if graph != 0 or acoustic != 0 or (compact and ids):
        costs = f"{graph:.{digits}g},{acoustic:.{digits}g}"
        costs = costs.replace("inf", "Infinity").replace("nan", "BadNumber")
        fields.append(f"{costs},{'_'.join(map(str, ids))}" if compact else costs)
    return "\t".join(map(str, fields))

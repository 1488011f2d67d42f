"""Lattices in OpenFst's binary `vector` format.

After the header, each state has a final weight, a number of arcs (int64) and the arcs: two labels,
a weight and a target (int32). A weight is two costs and, if compact, a length and that many ids.
"""

import numpy as np

from egsmith.arrays import Bytes, Float32s, Int32s
from egsmith.errors import DataError
from egsmith.fst.header import (
    EXPANDED,
    MOST_STATES,
    MUTABLE,
    VERSION,
    Fields,
    encode_types,
    read_fields,
)
from egsmith.io.reader import Reader, quoted
from egsmith.io.signatures import FST_MAGIC
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import as_array, matches
from egsmith.jit.unaligned import (
    load_float32,
    load_int32,
    load_int64,
    store_float32,
    store_int32,
    store_int64,
)
from egsmith.lattice.compact import (
    ACOUSTIC,
    FINAL,
    GRAPH,
    LENGTH,
    SOURCE,
    TARGET,
    WORD,
    Lattice,
    to_noncompact,
)

CORRUPT = -1

_NO_PROPERTIES_KNOWN = EXPANDED | MUTABLE

COMPACT_PREFIX = encode_types(b"vector", b"compactlattice44")
PLAIN_PREFIX = encode_types(b"vector", b"lattice4")
# Whether each type is compact, and the bytes of its costs.
_TYPES = {
    COMPACT_PREFIX: (True, 4),
    PLAIN_PREFIX: (False, 4),
    encode_types(b"vector", b"compactlattice84"): (True, 8),
    encode_types(b"vector", b"lattice8"): (False, 8),
}
# A compact lattice's header up to its property bits, and the places of the fields after that.
_USUAL_OPENING = as_array(COMPACT_PREFIX + VERSION.to_bytes(4, "little") + bytes(4))
_, _START, _STATES, _, _BODY = range(len(_USUAL_OPENING), len(_USUAL_OPENING) + 40, 8)


def read_binary(reader: Reader) -> Lattice:
    prefix = _read_prefix(reader)
    compact, cost_bytes = _TYPES[prefix]
    fields = read_fields(reader)
    if fields.version != VERSION or fields.flags:
        raise DataError(
            f"a lattice has version {fields.version} and flags {fields.flags}: only version 2 "
            "without symbol tables is supported"
        )
    fields.check_start("a lattice")
    states = fields.states
    while True:
        data = np.frombuffer(reader.buffer, np.uint8)
        end, arcs, costs, ids = unpack_states(data, reader.position, states, compact, cost_bytes)
        if end == CORRUPT:
            raise DataError("corrupt: a lattice has an impossible count or target state")
        if end <= len(data):
            break
        reader.require(end - reader.position)
        reader.extend()
    reader.position = end
    lattice = Lattice(states, fields.start, arcs, costs, ids)
    object.__setattr__(lattice, "header", prefix + fields.encode())
    return lattice


def encode_binary(lattice: Lattice, *, compact: bool) -> bytes:
    prefix = COMPACT_PREFIX if compact else PLAIN_PREFIX
    if not compact:
        lattice = to_noncompact(lattice)
    header = lattice.header
    states = lattice.num_states
    if not header.startswith(prefix):
        header = (
            prefix + Fields(VERSION, 0, _NO_PROPERTIES_KNOWN, lattice.start, states, 0).encode()
        )
    return (
        header
        + pack_states(states, lattice.arcs, lattice.costs, lattice.transition_ids, compact).data
    )


def _read_prefix(reader: Reader) -> bytes:
    ahead = reader.peek(len(COMPACT_PREFIX))
    for prefix in _TYPES:
        if ahead.startswith(prefix):
            return reader.take(len(prefix))
    if not ahead.startswith(FST_MAGIC):
        raise DataError(f"expected a lattice, but found {quoted(ahead)}")
    reader.require(len(COMPACT_PREFIX))
    raise DataError("expected a lattice, but found another kind of FST, such as a decoding graph")


@inline_kernel
def measure_states(
    data: Bytes, position: int, states: int, compact: bool, cost_bytes: int
) -> tuple[int, int, int]:
    """Where the states end, and bounds on their numbers of arcs and transition-ids.

    The end is CORRUPT, or past the data if at least so many bytes are needed.
    """
    weight_bytes = 2 * cost_bytes + (4 if compact else 0)
    num_arcs = num_ids = 0
    for state in range(states):
        least = position + (states - state) * (weight_bytes + 8)
        if least > len(data):
            return least, 0, 0
        length = load_int32(data, position + weight_bytes - 4) if compact else 0
        if length < 0:
            return CORRUPT, 0, 0
        position += weight_bytes + 4 * length + 8
        if position > len(data):
            return position, 0, 0
        count = load_int64(data, position - 8)
        if not 0 <= count < 2**31:
            return CORRUPT, 0, 0
        num_arcs += 1 + count
        num_ids += length
        for arc in range(count):
            least = position + (count - arc) * (weight_bytes + 12)
            if least > len(data):
                return least, 0, 0
            length = load_int32(data, position + weight_bytes + 4) if compact else 0
            if length < 0:
                return CORRUPT, 0, 0
            position += weight_bytes + 4 * length + 12
            if position > len(data):
                return position, 0, 0
            if not 0 <= load_int32(data, position - 4) < states:
                return CORRUPT, 0, 0
            num_ids += length if compact else 1
    return position, num_arcs, num_ids


@inline_kernel
def _load_cost(data: Bytes, position: int, cost_bytes: int) -> np.float32:
    if cost_bytes == 4:
        return load_float32(data, position)
    return np.float32(np.int64(load_int64(data, position)).view(np.float64))


@kernel
def unpack_states(
    data: Bytes, at: int, states: int, compact: bool, cost_bytes: int
) -> tuple[int, Int32s, Float32s, Int32s]:
    """The end that `measure_states` finds and, if it is within the data, a `Lattice`'s arrays."""
    end, num_arcs, num_ids = measure_states(data, at, states, compact, cost_bytes)
    arcs, costs = np.empty((num_arcs, 4), np.int32), np.empty((num_arcs, 2), np.float32)
    ids = np.empty(num_ids, np.int32)
    if end == CORRUPT or end > len(data):
        return end, arcs, costs, ids
    arc = written = 0
    for state in range(states):
        # The final weight is read as an arc without labels or target.
        is_final = True
        left = 1
        while left > 0:
            label = word = length = 0
            if not is_final:
                label, word = load_int32(data, at), load_int32(data, at + 4)
                at += 8
            graph = _load_cost(data, at, cost_bytes)
            acoustic = _load_cost(data, at + cost_bytes, cost_bytes)
            at += 2 * cost_bytes
            if compact:
                length = load_int32(data, at)
                for i in range(length):
                    ids[written + i] = load_int32(data, at + 4 + 4 * i)
                at += 4 + 4 * length
            elif label != 0:
                ids[written] = label
                length = 1
            arcs[arc, SOURCE], arcs[arc, WORD], arcs[arc, LENGTH] = state, word, length
            costs[arc, GRAPH], costs[arc, ACOUSTIC] = graph, acoustic
            if is_final:
                arcs[arc, TARGET] = FINAL
                left = load_int64(data, at)
                at += 8
            else:
                arcs[arc, TARGET] = load_int32(data, at)
                left -= 1
                at += 4
            if not (is_final and graph == np.inf and acoustic == np.inf):
                arc += 1
                written += length
            is_final = False
    return end, arcs[:arc], costs[:arc], ids[:written]


@kernel
def unpack_compact(data: Bytes) -> tuple[int, int, Int32s, Float32s, Int32s]:
    """The fields of a `Lattice`. No states, unless `data` is a sound one of the usual type."""
    states = start = 0
    if matches(data, 0, _USUAL_OPENING, _BODY - len(_USUAL_OPENING)):
        start, states = load_int64(data, _START), load_int64(data, _STATES)
    if not 0 <= start < states <= MOST_STATES:
        states = 0
    is_compact, cost_bytes = np.bool_(True), np.int64(4)
    end, arcs, costs, ids = unpack_states(data, np.int64(_BODY), states, is_compact, cost_bytes)  # type: ignore[arg-type]
    return states if end == len(data) else 0, start, arcs, costs, ids


@kernel
def pack_states(states: int, arcs: Int32s, costs: Float32s, ids: Int32s, compact: bool) -> Bytes:
    """All of a `Lattice` after its header. Unless `compact`, no arc may have several ids."""
    data = np.empty(20 * states + 24 * len(arcs) + 4 * len(ids), np.uint8)
    at = arc = read = 0
    for state in range(states):
        first = end = arc
        while end < len(arcs) and arcs[end, SOURCE] == state:
            end += 1
        if first == end or arcs[first, TARGET] != FINAL:
            store_float32(data, at, np.inf)
            store_float32(data, at + 4, np.inf)
            store_int32(data, at + 8, 0)
            at += 20 if compact else 16
            store_int64(data, at - 8, end - first)
        while arc < end:
            target, word, length = arcs[arc, TARGET], arcs[arc, WORD], arcs[arc, LENGTH]
            if target != FINAL:
                store_int32(data, at, word if compact else (ids[read] if length else 0))
                store_int32(data, at + 4, word)
                at += 8
            store_float32(data, at, costs[arc, GRAPH])
            store_float32(data, at + 4, costs[arc, ACOUSTIC])
            at += 8
            if compact:
                store_int32(data, at, length)
                for i in range(length):
                    store_int32(data, at + 4 + 4 * i, ids[read + i])
                at += 4 + 4 * length
            if target == FINAL:
                store_int64(data, at, end - first - 1)
                at += 8
            else:
                store_int32(data, at, target)
                at += 4
            arc += 1
            read += length
    return data[:at]

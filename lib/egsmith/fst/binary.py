"""Reading graphs from OpenFst's binary files, and writing them as `vector`.

In a `vector`, each state has a final cost, a number of arcs (int64) and the arcs: two labels, a
cost and a target.
"""

import numpy as np

from egsmith.arrays import Bytes, Int32s
from egsmith.errors import DataError
from egsmith.fst import compact
from egsmith.fst.acceptor import NO_STATE, Acceptor, checked
from egsmith.fst.header import (
    EXPANDED,
    MUTABLE,
    VERSION,
    Fields,
    encode_types,
    read_fields,
    read_string,
    read_types,
)
from egsmith.fst.properties import properties
from egsmith.io.reader import Reader, quoted
from egsmith.jit import kernel
from egsmith.jit.buffers import as_array
from egsmith.jit.unaligned import (
    load_float32,
    load_int32,
    load_int64,
    store_float32,
    store_int32,
    store_int64,
)

_VECTOR = b"vector"
_STANDARD = b"standard"
_STATE_BYTES, _ARC_BYTES = 12, 16
INPUT_SYMBOLS, OUTPUT_SYMBOLS, PADDED = 1, 2, 4
PADDED_VERSION = 1
PADDING_BYTES = 16
SYMBOLS_MAGIC = b"\x74\xfb\xb2\x7e"


def read_binary(reader: Reader, *, input_side: bool = False) -> Acceptor:
    """A `vector` or a `compact_acceptor`. Any symbol tables are passed over.

    With `input_side` it may be a transducer, whose outputs are left out.
    """
    fst_type, arc_type = read_types(reader, "a graph")
    _check_types(fst_type, arc_type)
    fields = read_fields(reader)
    versions = (VERSION,) if fst_type == _VECTOR else (VERSION, PADDED_VERSION)
    if fields.version not in versions or not 0 <= fields.flags < 2 * PADDED:
        raise DataError(
            f"a graph has version {fields.version} and flags {fields.flags}, which are unknown"
        )
    fields.check_start("a graph")
    if fields.states and fields.start == NO_STATE:
        raise DataError(f"a graph of {fields.states} states has no start")
    for table in (INPUT_SYMBOLS, OUTPUT_SYMBOLS):
        if fields.flags & table:
            _skip_symbols(reader)
    if fst_type == _VECTOR:
        return _read_vector(reader, fields, input_side)
    return _read_compact(reader, fields)


def encode_vector(graph: Acceptor) -> bytes:
    """The bytes of a graph that kernels can trust."""
    bits = properties(graph) | EXPANDED | MUTABLE
    fields = Fields(VERSION, 0, bits, graph.start, graph.num_states, 0)
    return encode_types(_VECTOR, _STANDARD) + fields.encode() + _pack(graph).data


def not_an_acceptor(given: int, output: int) -> DataError:
    return DataError(
        f"expected an acceptor, but found a transducer, such as a decoding graph: an arc has the "
        f"labels {given} and {output}"
    )


def _check_types(fst_type: bytes, arc_type: bytes) -> None:
    if b"lattice" in arc_type:
        raise DataError("expected a graph, but found a lattice")
    if arc_type != _STANDARD:
        raise DataError(f"a graph has arcs of the type {quoted(arc_type)}, but needs 'standard'")
    if fst_type not in (_VECTOR, compact.TYPE):
        raise DataError(
            f"a graph has the type {quoted(fst_type)}, but needs 'vector' or 'compact_acceptor'; "
            "fstconvert can change that"
        )


def _skip_symbols(reader: Reader) -> None:
    if reader.take(len(SYMBOLS_MAGIC)) != SYMBOLS_MAGIC:
        raise DataError("corrupt: a graph lacks the symbol table that its header promises")
    read_string(reader)
    _, count = reader.array(np.int64, 2).tolist()
    if count < 0:
        raise DataError(f"corrupt: a graph's symbol table has {count} symbols")
    for _ in range(count):
        read_string(reader)
        reader.take(8)


def _read_vector(reader: Reader, fields: Fields, input_side: bool) -> Acceptor:
    while True:
        end, arcs = measure_vector(as_array(reader.buffer), reader.position, fields.states)
        if end < 0:
            raise DataError("corrupt: a state of a graph has an impossible number of arcs")
        if end <= len(reader.buffer):
            break
        reader.require(end - reader.position)
        reader.extend()
    data = as_array(reader.buffer)
    graph, outputs = unpack_vector(data, reader.position, fields.start, fields.states, arcs)
    reader.position = end
    if not input_side and len(unequal := np.flatnonzero(graph.labels != outputs)):
        raise not_an_acceptor(graph.labels[unequal[0]], outputs[unequal[0]])
    return checked(graph)


def _read_compact(reader: Reader, fields: Fields) -> Acceptor:
    is_padded = bool(fields.flags & PADDED) or fields.version == PADDED_VERSION

    def take(count: int) -> bytes:
        reader.take(-reader.tell() % PADDING_BYTES if is_padded else 0)
        return reader.take(count)

    offsets = take(compact.OFFSET_BYTES * (fields.states + 1))
    records = int.from_bytes(offsets[-compact.OFFSET_BYTES :], "little")
    body = as_array(offsets + take(compact.RECORD_BYTES * records))
    if compact.scan_body(body, 0, fields.states, fields.arcs, 2**31 - 1) != len(body):
        raise DataError("corrupt: a graph has an impossible count, label, cost or target state")
    return compact.unpack_body(body, 0, fields.start, fields.states, fields.arcs)


@kernel
def measure_vector(data: Bytes, position: int, states: int) -> tuple[int, int]:
    """The end and the arcs. The end is -1 if corrupt, or past the data if so much is needed."""
    arcs = 0
    for state in range(states):
        least = position + _STATE_BYTES * (states - state)
        if least > len(data):
            return least, 0
        count = load_int64(data, position + 4)
        if not 0 <= count < 2**31:
            return -1, 0
        position += _STATE_BYTES + _ARC_BYTES * count
        arcs += count
    return position, arcs


@kernel
def unpack_vector(
    data: Bytes, at: int, start: int, states: int, arcs: int
) -> tuple[Acceptor, Int32s]:
    """The graph of the input labels, and the output labels."""
    bounds, finals = np.zeros(states + 1, np.int64), np.empty(states, np.float32)
    labels, outputs = np.empty(arcs, np.int32), np.empty(arcs, np.int32)
    targets, costs = np.empty(arcs, np.int32), np.empty(arcs, np.float32)
    for state in range(states):
        finals[state] = load_float32(data, at)
        bounds[state + 1] = bounds[state] + load_int64(data, at + 4)
        at += _STATE_BYTES
        for arc in range(bounds[state], bounds[state + 1]):
            labels[arc], outputs[arc] = load_int32(data, at), load_int32(data, at + 4)
            costs[arc] = load_float32(data, at + 8)
            targets[arc] = load_int32(data, at + 12)
            at += _ARC_BYTES
    return Acceptor(start, bounds, labels, targets, costs, finals), outputs


@kernel
def _pack(graph: Acceptor) -> Bytes:
    _, bounds, labels, targets, costs, finals = graph
    data = np.empty(_STATE_BYTES * len(finals) + _ARC_BYTES * len(labels), np.uint8)
    at = 0
    for state in range(len(finals)):
        store_float32(data, at, finals[state])
        store_int64(data, at + 4, bounds[state + 1] - bounds[state])
        at += _STATE_BYTES
        for arc in range(bounds[state], bounds[state + 1]):
            store_int32(data, at, labels[arc])
            store_int32(data, at + 4, labels[arc])
            store_float32(data, at + 8, costs[arc])
            store_int32(data, at + 12, targets[arc])
            at += _ARC_BYTES
    return data

"""Kernels for OpenFst's `compact_acceptor` format, in which chain examples hold their graphs.

After the header come states + 1 offsets, and then records of a label, a cost and a target. A final
cost is its state's first record, with -1 for the label and the target.
"""

import numpy as np

from egsmith.arrays import Bytes
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.header import EXPANDED, MOST_STATES, VERSION, encode_types
from egsmith.fst.properties import properties
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import as_array, matches, put
from egsmith.jit.unaligned import (
    load_float32,
    load_int32,
    load_int64,
    store_float32,
    store_int32,
    store_int64,
)

TYPE = b"compact_acceptor"
OFFSET_BYTES, RECORD_BYTES = 4, 12
INVALID = -1

# The header up to its property bits: this version, without symbol tables or padding.
_OPENING = as_array(encode_types(TYPE, b"standard") + VERSION.to_bytes(4, "little") + bytes(4))
_PROPERTIES, _START, _STATES, _ARCS, HEADER_BYTES = range(len(_OPENING), len(_OPENING) + 40, 8)
_FINAL = -1


def encode_compact(graph: Acceptor) -> memoryview:
    """The bytes of a graph that kernels can trust."""
    data = np.empty(most_bytes(len(graph.finals), len(graph.labels)), np.uint8)
    return data.data[: pack_graph(graph, data)]


@kernel
def most_bytes(states: int, arcs: int) -> int:
    return HEADER_BYTES + OFFSET_BYTES * (states + 1) + RECORD_BYTES * (states + arcs)


@kernel
def scan_graph(data: Bytes, position: int, largest_label: int) -> int:
    """The end of a whole and valid graph with states and the usual header, or else INVALID."""
    if not matches(data, position, _OPENING, HEADER_BYTES - len(_OPENING)):
        return INVALID
    start, states = load_int64(data, position + _START), load_int64(data, position + _STATES)
    if not 0 <= start < states <= MOST_STATES:
        return INVALID
    arcs = load_int64(data, position + _ARCS)
    return scan_body(data, position + HEADER_BYTES, states, arcs, largest_label)


@kernel
def scan_body(data: Bytes, offsets: int, states: int, arcs: int, largest_label: int) -> int:
    """`scan_graph` for what follows the header."""
    records = offsets + OFFSET_BYTES * (states + 1)
    if records > len(data) or load_int32(data, offsets) != 0:
        return INVALID
    count = load_int32(data, records - OFFSET_BYTES)
    if records + RECORD_BYTES * count > len(data):
        return INVALID
    is_valid = True
    for state in range(states):
        first = load_int32(data, offsets + OFFSET_BYTES * state)
        end = load_int32(data, offsets + OFFSET_BYTES * (state + 1))
        if not first <= end <= count:
            return INVALID
        for record in range(first, end):
            at = records + RECORD_BYTES * record
            label, target = load_int32(data, at), load_int32(data, at + 8)
            is_final = (label == _FINAL) & (target == _FINAL) & (record == first)
            is_arc = (label >= 0) & (label <= largest_label) & (target >= 0) & (target < states)
            is_valid &= (is_final | is_arc) & bool(load_float32(data, at + 4) > -np.inf)
            arcs -= is_arc
    return records + RECORD_BYTES * count if is_valid and arcs == 0 else INVALID


@inline_kernel
def graph_size(data: Bytes, position: int) -> tuple[int, int, int]:
    """The states, the arcs and the end of a graph that `scan_graph` has accepted."""
    states = load_int64(data, position + _STATES)
    records = position + HEADER_BYTES + OFFSET_BYTES * (states + 1)
    end = records + RECORD_BYTES * load_int32(data, records - OFFSET_BYTES)
    return states, load_int64(data, position + _ARCS), end


@kernel
def unpack_graph(data: Bytes, position: int) -> Acceptor:
    """A graph that `scan_graph` has accepted."""
    states, arcs, _ = graph_size(data, position)
    start = load_int64(data, position + _START)
    return unpack_body(data, position + HEADER_BYTES, start, states, arcs)


@kernel
def unpack_body(data: Bytes, offsets: int, start: int, states: int, arcs: int) -> Acceptor:
    """A graph that `scan_body` has accepted."""
    records = offsets + OFFSET_BYTES * (states + 1)
    bounds, finals = np.zeros(states + 1, np.int64), np.full(states, np.inf, np.float32)
    labels, targets = np.empty(arcs, np.int32), np.empty(arcs, np.int32)
    costs = np.empty(arcs, np.float32)
    arc = 0
    at = records
    for state in range(states):
        end = records + RECORD_BYTES * load_int32(data, offsets + OFFSET_BYTES * (state + 1))
        while at < end:
            if load_int32(data, at) == _FINAL:
                finals[state] = load_float32(data, at + 4)
            else:
                labels[arc] = load_int32(data, at)
                costs[arc] = load_float32(data, at + 4)
                targets[arc] = load_int32(data, at + 8)
                arc += 1
            at += RECORD_BYTES
        bounds[state + 1] = arc
    return Acceptor(start, bounds, labels, targets, costs, finals)


@inline_kernel
def _put_record(data: Bytes, at: int, label: int, cost: np.float32, target: int) -> int:
    store_int32(data, at, label)
    store_float32(data, at + 4, cost)
    store_int32(data, at + 8, target)
    return at + RECORD_BYTES


@kernel
def pack_graph(graph: Acceptor, data: Bytes) -> int:
    """Write at the start of `data`, which has room for `most_bytes`. Returns the end."""
    start, bounds, labels, targets, costs, finals = graph
    put(data, 0, _OPENING)
    store_int64(data, _PROPERTIES, properties(graph) | EXPANDED)
    store_int64(data, _START, start)
    store_int64(data, _STATES, len(finals))
    store_int64(data, _ARCS, len(labels))
    store_int32(data, HEADER_BYTES, 0)
    at = records = HEADER_BYTES + OFFSET_BYTES * (len(finals) + 1)
    for state in range(len(finals)):
        if finals[state] != np.inf:
            at = _put_record(data, at, _FINAL, finals[state], _FINAL)
        for arc in range(bounds[state], bounds[state + 1]):
            at = _put_record(data, at, labels[arc], costs[arc], targets[arc])
        store_int32(data, HEADER_BYTES + OFFSET_BYTES * (state + 1), (at - records) // RECORD_BYTES)
    return at

"""Decoding graphs, which are transducers and may be large, from OpenFst's binary files.

A `const` has a record for each state and then one for each arc, so it is mapped into memory as it
is. An `olabel_lookahead` is a header, a magic number, a whole `const`, and then tables that only
composition needs. In any type, the symbol tables follow the header.
"""

import mmap
import os
import struct
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Float32s, Int32s, Int64s
from egsmith.errors import DataError, located
from egsmith.fst import binary
from egsmith.fst.header import VERSION, Fields, read_fields, read_string, read_types
from egsmith.io.reader import Reader, quoted
from egsmith.io.signatures import FST_MAGIC, signed_format
from egsmith.io.sources import describe
from egsmith.io.text import decode_text
from egsmith.jit.buffers import as_array

READABLE_TYPES = (b"vector", b"const")

_SIGNATURE_BYTES = 512
_LOOKAHEAD = b"olabel_lookahead"
_LOOKAHEAD_MAGIC = b"\x5a\xd1\x9f\x1a"
_STATE = np.dtype([("final", "<f4"), ("first", "<u4"), ("arcs", "<u4"), ("epsilons", "<u4", 2)])
_ARC = np.dtype([("input", "<i4"), ("output", "<i4"), ("cost", "<f4"), ("target", "<i4")])
_LENGTH, _KEY = struct.Struct("<I"), struct.Struct("<q")


class Transducer(NamedTuple):
    """State s has the arcs `bounds[s]` to `bounds[s + 1] - 1`. The label 0 is epsilon.

    `inputs`, `outputs`, `targets` and `costs` are (arcs,), and may be read-only views of the file.
    `finals` is (states,), and infinite for a state that is not final. `bounds` is (states + 1,).
    """

    start: int
    bounds: Int64s
    inputs: Int32s
    outputs: Int32s
    targets: Int32s
    costs: Float32s
    finals: Float32s


class _Header(NamedTuple):
    fst_type: bytes
    fields: Fields


def read_transducer(path: Path) -> Transducer:
    """A `vector`, `const` or `olabel_lookahead` that has a start. Kernels can trust the result."""
    with located(str(path)):
        reader = Reader(map_file(path))
        fst_type, fields = _read_header(reader)
        if fst_type not in READABLE_TYPES:
            raise DataError(
                f"the graph has the type {quoted(fst_type)}, but needs 'vector', 'const' or "
                "'olabel_lookahead'; fstconvert can change that"
            )
        is_const = fst_type == b"const"
        if fields.version not in (VERSION, binary.PADDED_VERSION if is_const else VERSION):
            raise DataError(f"the graph has the version {fields.version}, which is unknown")
        fields.check_start("a graph")
        if fields.start < 0:
            raise DataError("the graph is empty")
        for table in (binary.INPUT_SYMBOLS, binary.OUTPUT_SYMBOLS):
            if fields.flags & table:
                _read_symbols(reader)
        graph = _map_const(reader, fields) if is_const else _read_vector(reader, fields)
        _check_arcs(graph)
        return graph


def read_type(path: Path) -> bytes:
    """OpenFst's name for the way in which the arcs are stored, such as `const` or `ngram`."""
    with located(str(path)):
        return _read_header(Reader(map_file(path))).fst_type


def read_output_symbols(path: Path) -> dict[str, int] | None:
    """The number of each output symbol, or None if the FST has no such table. Any type will do."""
    with located(str(path)):
        reader = Reader(map_file(path))
        flags = _read_header(reader).fields.flags
        if not flags & binary.OUTPUT_SYMBOLS:
            return None
        if flags & binary.INPUT_SYMBOLS:
            _read_symbols(reader)
        return {decode_text(symbol): key for symbol, key in _read_symbols(reader)}


def map_file(path: Path, access: int = mmap.ACCESS_READ) -> bytes:
    """A file's bytes, which are read only where they are used."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size == 0:
                raise DataError("is empty")
            return cast(bytes, mmap.mmap(file.fileno(), 0, access=access))
    except OSError as error:
        raise DataError(f"cannot be opened: {describe(error)}") from None


def _read_header(reader: Reader) -> _Header:
    """Of the FST that holds the arcs, which in a look-ahead FST is the inner one."""
    head = reader.peek(_SIGNATURE_BYTES)
    if not head.startswith(FST_MAGIC) and (found := signed_format(head)):
        raise DataError(f"expected a graph, but found {found}")
    fst_type, arc_type = read_types(reader, "a graph")
    fields = read_fields(reader)
    if fst_type == _LOOKAHEAD:
        if reader.take(len(_LOOKAHEAD_MAGIC)) != _LOOKAHEAD_MAGIC:
            raise DataError("corrupt: a look-ahead graph lacks its magic number")
        fst_type, arc_type = read_types(reader, "a graph")
        fields = read_fields(reader)
    if arc_type != b"standard":
        raise DataError(f"the graph has arcs of the type {quoted(arc_type)}, but needs 'standard'")
    return _Header(fst_type, fields)


def _read_symbols(reader: Reader) -> list[tuple[bytes, int]]:
    if reader.take(len(binary.SYMBOLS_MAGIC)) != binary.SYMBOLS_MAGIC:
        raise DataError("corrupt: the graph lacks the symbol table that its header promises")
    read_string(reader)
    _, count = reader.array(np.int64, 2).tolist()
    data, at, symbols = reader.buffer, reader.position, []
    try:
        for _ in range(count):
            first = at + _LENGTH.size
            end = first + _LENGTH.unpack_from(data, at)[0]
            (key,) = _KEY.unpack_from(data, end)
            symbols.append((data[first:end], key))
            at = end + _KEY.size
    except struct.error:
        raise DataError(f"truncated: a symbol table ends before its {count} symbols") from None
    if count < 0 or not all(0 <= key < 2**31 for _, key in symbols):
        raise DataError("corrupt: a symbol table has an impossible size or label")
    reader.position = at
    return symbols


def _map_const(reader: Reader, fields: Fields) -> Transducer:
    is_padded = fields.flags & binary.PADDED or fields.version == binary.PADDED_VERSION

    def records(dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        first = reader.position + (-reader.position % binary.PADDING_BYTES if is_padded else 0)
        reader.position = first + count * dtype.itemsize
        _check_end(reader, reader.position)
        return np.frombuffer(reader.buffer, dtype, count, first)

    if fields.arcs < 0:
        raise DataError(f"corrupt: the graph has {fields.arcs} arcs")
    states, arcs = records(_STATE, fields.states), records(_ARC, fields.arcs)
    bounds = np.append(0, np.cumsum(states["arcs"], dtype=np.int64))
    if bounds[-1] != len(arcs) or not np.array_equal(bounds[:-1], states["first"]):
        raise DataError("corrupt: the graph's states and arcs do not match")
    columns = (arcs[name] for name in ("input", "output", "target", "cost"))
    return Transducer(fields.start, bounds, *columns, states["final"])  # type: ignore[call-arg]


def _read_vector(reader: Reader, fields: Fields) -> Transducer:
    data = as_array(reader.buffer)
    end, arcs = binary.measure_vector(data, reader.position, fields.states)
    if end < 0:
        raise DataError("corrupt: a state of the graph has an impossible number of arcs")
    _check_end(reader, end)
    graph, outputs = binary.unpack_vector(data, reader.position, fields.start, fields.states, arcs)
    start, bounds, inputs, targets, costs, finals = graph
    return Transducer(start, bounds, inputs, outputs, targets, costs, finals)


def _check_end(reader: Reader, end: int) -> None:
    if end > len(reader.buffer):
        raise DataError(
            f"truncated: the graph needs at least {end} bytes, but the file has "
            f"{len(reader.buffer)}"
        )


def _check_arcs(graph: Transducer) -> None:
    lowest = min(column.min(initial=0) for column in (graph.inputs, graph.outputs, graph.targets))
    if lowest < 0 or graph.targets.max(initial=0) >= len(graph.finals):
        raise DataError("corrupt: an arc of the graph has an impossible label or target state")
    with np.errstate(invalid="ignore"):
        if not (graph.costs.min(initial=0) > -np.inf and graph.finals.min() > -np.inf):
            raise DataError("the graph has a cost that is NaN or minus infinity")

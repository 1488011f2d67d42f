"""Matrices and vectors, alone and as table values."""

import dataclasses
import functools
import struct
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from egsmith.arrays import Float32s, Float64s, Floats, Int32s
from egsmith.errors import DataError
from egsmith.io.casts import as_integer_vector, as_numbers, as_reals
from egsmith.io.codec import Codec
from egsmith.io.compression import CompressedMatrix, read_compressed
from egsmith.io.contents import SIZED_INTS, Content
from egsmith.io.plain_arrays import decode_plain, encode_plain
from egsmith.io.reader import Reader, in_pieces, parse_floats, parse_ints, parse_text
from egsmith.io.specifiers import range_slices
from egsmith.io.writer import Writer, format_floats, format_ints

StoredMatrix: TypeAlias = Floats | CompressedMatrix

_PRECISIONS: dict[bytes, type[np.floating[Any]]] = {b"F": np.float32, b"D": np.float64}


def read_stored_matrix(reader: Reader, text_dtype: type[Any] = np.float32) -> StoredMatrix:
    """A matrix in the form that it was stored in: float32, float64 or compressed."""
    if not reader.binary:
        return _read_text_matrix(reader, text_dtype)
    if reader.peek() == b"C":
        return read_compressed(reader)
    return _read_plain(reader, "matrix")


def dense(matrix: StoredMatrix, dtype: type[Any] = np.float32) -> NDArray[Any]:
    """Any stored matrix as an array."""
    array = matrix.decompress() if isinstance(matrix, CompressedMatrix) else matrix
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(dtype)


def read_matrix(reader: Reader) -> Float32s:
    return dense(read_stored_matrix(reader))


def read_stored_vector(reader: Reader, text_dtype: type[Any] = np.float32) -> Floats:
    """A vector in the precision that it was stored in."""
    if reader.binary:
        return _read_plain(reader, "vector")
    body = _bracketed_once(reader)
    if b"\n" in body.strip():
        raise DataError("expected a vector, but found a matrix")
    return parse_text(body, functools.partial(parse_floats, dtype=text_dtype))


def read_vector(reader: Reader) -> Float32s:
    return dense(read_stored_vector(reader))


def write_matrix(writer: Writer, matrix: StoredMatrix) -> None:
    """Write a matrix in the form that it has: float64, compressed, or else float32."""
    if isinstance(matrix, CompressedMatrix):
        if writer.binary:
            writer.raw(matrix.encode())
            return
        matrix = matrix.decompress()
    array = _writable(matrix, 2)
    if writer.binary:
        writer.raw(encode_plain(array if array.size else array.reshape(0, 0)))
    elif array.size == 0:
        writer.raw(b" [ ]\n")
    else:
        rows = (b"\n  " + format_floats(row) for row in array.tolist())
        writer.raw(b" [" + b"".join(rows) + b"]\n")


def write_vector(writer: Writer, vector: Floats) -> None:
    """Write a vector in the precision that it has: float64, or else float32."""
    array = _writable(vector, 1)
    if writer.binary:
        writer.raw(encode_plain(array))
    else:
        writer.raw(b" [ " + format_floats(array.tolist()) + b"]\n")


def _writable(values: ArrayLike, dimensions: int) -> Floats:
    array = as_numbers(values, "the values")
    if array.ndim != dimensions:
        raise DataError(f"expected {dimensions} dimensions, not an array of shape {array.shape}")
    return array if array.dtype == np.float64 else as_reals(array, "the values")


def _read_plain(reader: Reader, kind: str) -> Floats:
    dimensions, letter = (2, b"M ") if kind == "matrix" else (1, b"V ")
    header_bytes = 3 + 5 * dimensions
    token = reader.peek(3)
    if token[:1] not in _PRECISIONS or token[1:] != letter:
        raise DataError(f"expected a {kind}, but found {reader.describe_next()}")
    reader.require(header_bytes)
    fields = struct.unpack_from("<" + "bi" * dimensions, reader.buffer, reader.position + 3)
    shape = fields[1::2]
    if fields[::2] != (4,) * dimensions or min(shape) < 0 or (min(shape) == 0 < max(shape)):
        raise DataError(f"corrupt: a {kind} has the size {' x '.join(map(str, shape))}")
    dtype = _PRECISIONS[token[:1]]
    count = shape[0] * shape[1] if dimensions == 2 else shape[0]
    return decode_plain(reader.take(header_bytes + count * dtype().itemsize), dtype, shape)


def _bracketed_once(reader: Reader) -> bytes:
    body = reader.bracketed()
    if reader.peek() == b" " and reader.peek(2) == b" [":
        raise DataError("expected one pair of brackets, but found several on a line")
    return body


def _read_text_matrix(reader: Reader, dtype: type[Any]) -> Floats:
    parts = []
    height = width = 0
    for piece in in_pieces(_bracketed_once(reader), rb"[\n;]"):
        lines = piece.replace(b";", b"\n").splitlines()
        rows = [words for line in lines if (words := line.split())]
        for row in rows:
            width = width or len(row)
            if len(row) != width:
                raise DataError(f"row {height} has {len(row)} values, but row 0 has {width}")
            height += 1
        parts.append(parse_floats([word for row in rows for word in row], dtype))
    return np.concatenate(parts).reshape(height, width)


def _read_int_list(reader: Reader) -> Int32s:
    if not reader.binary:
        return parse_text(reader.line(), parse_ints)
    items = np.frombuffer(data := reader.take(5 * reader.count("integers", 5)), SIZED_INTS)
    if data[::5].strip(b"\4"):
        raise DataError("corrupt: an integer vector holds something other than 4-byte integers")
    reader.refuse_more_numbers()
    return items["value"].copy()


def _write_int_list(writer: Writer, values: Int32s) -> None:
    vector = as_integer_vector(values, "the values")
    if not writer.binary:
        writer.raw(format_ints(vector.tolist()) + b"\n")
        return
    items = np.empty(len(vector), SIZED_INTS)
    items["size"], items["value"] = 4, vector
    writer.int32(len(vector)).raw(items.tobytes())


def _select(stored: StoredMatrix, selection: str) -> Any:
    array = stored.decompress() if isinstance(stored, CompressedMatrix) else stored
    return array[range_slices(selection, array.shape)].copy()


def _array_codec(content: Content, dtype: type[Any]) -> Codec[Any]:
    read_stored = read_stored_matrix if content == Content.MATRIX else read_stored_vector
    write_array = write_matrix if content == Content.MATRIX else write_vector

    def read(reader: Reader) -> NDArray[Any]:
        return dense(read_stored(reader, dtype), dtype)

    def write(writer: Writer, values: ArrayLike) -> None:
        write_array(writer, as_reals(values, "the values", dtype))

    return Codec(read, write, select=_select, content=content)


MATRIX: Codec[Float32s] = _array_codec(Content.MATRIX, np.float32)
DOUBLE_MATRIX: Codec[Float64s] = _array_codec(Content.MATRIX, np.float64)
STORED_MATRIX: Codec[StoredMatrix] = Codec(
    read_stored_matrix, write_matrix, select=_select, content=Content.MATRIX
)
TARGET_MATRIX = dataclasses.replace(
    STORED_MATRIX,
    advice={
        Content.POSTERIORS: "sparse targets go under `posteriors`, or to nnet3-get-egs",
        Content.INTEGERS: "ali-to-post makes sparse targets of it, which go under `posteriors`",
    },
)
VECTOR: Codec[Float32s] = _array_codec(Content.VECTOR, np.float32)
DOUBLE_VECTOR: Codec[Float64s] = _array_codec(Content.VECTOR, np.float64)
INT_VECTOR: Codec[Int32s] = Codec(_read_int_list, _write_int_list, content=Content.INTEGERS)
"""Integer vectors as table values, such as alignments."""

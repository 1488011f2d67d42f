"""The types of nnet3's fields. Each keeps the width that a file gave its numbers."""

import numpy as np

from egsmith.arrays import Floats, Int32s
from egsmith.errors import DataError
from egsmith.io import matrices
from egsmith.io.components import INT, FieldType
from egsmith.io.reader import Reader, parse_ints, parse_text
from egsmith.io.writer import Writer


class _Double(float):
    """A number that was stored in 8 bytes."""


def _read_real(reader: Reader) -> float:
    return _Double(reader.real()) if reader.binary and reader.peek() == b"\x08" else reader.real()


def _write_real(writer: Writer, value: float) -> None:
    (writer.float64 if isinstance(value, _Double) else writer.float32)(value)


def _read_matrix(reader: Reader) -> Floats:
    matrix = matrices.read_stored_matrix(reader)
    return matrix if isinstance(matrix, np.ndarray) else matrix.decompress()


def _read_pairs(reader: Reader) -> Int32s:
    if reader.binary:
        return reader.array(np.int32, 2 * reader.count("pairs", 8)).reshape(-1, 2)
    numbers = parse_text(reader.bracketed().replace(b",", b" "), parse_ints)
    if len(numbers) % 2:
        raise DataError(f"expected pairs, but found {len(numbers)} numbers")
    return numbers.reshape(-1, 2)


def _write_pairs(writer: Writer, pairs: Int32s) -> None:
    if writer.binary:
        writer.int32(len(pairs)).raw(pairs.astype("<i4").tobytes())
    else:
        writer.raw(b"[ " + b"%d,%d " * len(pairs) % tuple(pairs.flat) + b"]\n")


def _two(kind: FieldType) -> FieldType:
    return FieldType(
        lambda reader: (kind.read(reader), kind.read(reader)),
        lambda writer, values: [kind.write(writer, value) for value in values],
    )


REAL = FieldType(_read_real, _write_real)
MATRIX = FieldType(_read_matrix, matrices.write_matrix)
VECTOR = FieldType(matrices.read_stored_vector, matrices.write_vector)
PAIRS = FieldType(_read_pairs, _write_pairs)
TWO_INTS = _two(INT)
TWO_REALS = _two(REAL)
BARE = FieldType(lambda reader: True, lambda writer, value: None)
"""A token with no value. It is True where it stands, and None where it does not."""

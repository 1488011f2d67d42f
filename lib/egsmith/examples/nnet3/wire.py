"""The fixed bytes of a binary nnet3 example, and how kernels match and write them.

    KEY \\0B<Nnet3Eg> <NumIo> COUNT { <NnetIo> NAME <I1V> ROWS INDEXES MATRIX </NnetIo> } </Nnet3Eg>

Each array here that stands before a number ends with that number's size byte.
"""

import numpy as np

from egsmith.arrays import Bytes
from egsmith.io import sparse
from egsmith.io.compression import ONE_BYTE_FORM, QUANTILE_FORM, TWO_BYTE_FORM
from egsmith.jit import inline_kernel
from egsmith.jit.unaligned import copy_bytes, store_int32


def as_array(data: bytes) -> Bytes:
    return np.frombuffer(data, np.uint8)


EXAMPLE_START = as_array(b"<Nnet3Eg> <NumIo> \4")
EXAMPLE_END = as_array(b"</Nnet3Eg> ")
AFTER_KEY = as_array(b" \0B")
IO_START = as_array(b"<NnetIo> ")
AFTER_NAME = as_array(b" <I1V> \4")
IO_END = as_array(b"</NnetIo> ")

PLAIN_FORM, SPARSE_FORM = 0, 4
"""These continue the numbers of the compressed forms."""
PLAIN_HEADER_BYTES = 13

# The first four bytes of a matrix, as an integer. That of `CM` has only three.
PLAIN_MARK = int.from_bytes(b"FM \4", "little")
QUANTILE_MARK = int.from_bytes(b"CM ", "little")
TWO_BYTE_MARK = int.from_bytes(b"CM2 ", "little")
ONE_BYTE_MARK = int.from_bytes(b"CM3 ", "little")


@inline_kernel
def matches(data: Bytes, position: int, expected: Bytes) -> bool:
    if position + len(expected) > len(data):
        return False
    same = True
    for i in range(len(expected)):
        same &= data[np.uint64(position + i)] == expected[i]
    return same


@inline_kernel
def put(data: Bytes, position: int, given: Bytes) -> int:
    """Like each function below, this returns the end of what it wrote."""
    copy_bytes(data, position, given, 0, len(given))
    return position + len(given)


@inline_kernel
def put_plain_header(data: Bytes, position: int, rows: int, columns: int) -> int:
    store_int32(data, position, PLAIN_MARK)
    store_int32(data, position + 4, rows)
    data[position + 8] = 4
    store_int32(data, position + 9, columns)
    return position + PLAIN_HEADER_BYTES


@inline_kernel
def put_sparse_header(data: Bytes, position: int, rows: int) -> int:
    store_int32(data, position, sparse.MATRIX_MARK)
    store_int32(data, position + 4, rows)
    return position + sparse.HEADER_BYTES


@inline_kernel
def put_compressed_token(data: Bytes, position: int, form: int) -> int:
    if form == QUANTILE_FORM:
        store_int32(data, position, QUANTILE_MARK)
        return position + 3
    store_int32(data, position, ONE_BYTE_MARK if form == ONE_BYTE_FORM else TWO_BYTE_MARK)
    return position + 4


@inline_kernel
def body_bytes(form: int, rows: int, columns: int) -> int:
    """The size of a plain or compressed matrix without its token and header."""
    if form == QUANTILE_FORM:
        return columns * (8 + rows)
    return rows * columns * (4 if form == PLAIN_FORM else 2 if form == TWO_BYTE_FORM else 1)

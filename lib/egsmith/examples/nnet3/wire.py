"""The fixed bytes of a binary nnet3 example, and the headers of its matrices.

    KEY \\0B<Nnet3Eg> <NumIo> COUNT { <NnetIo> NAME <I1V> ROWS INDEXES MATRIX </NnetIo> } </Nnet3Eg>

Each array here that stands before a number ends with that number's size byte. Each `put`
function returns the end of what it wrote.
"""

from egsmith.arrays import Bytes
from egsmith.io import sparse
from egsmith.io.quantization import ONE_BYTE_FORM, QUANTILE_FORM
from egsmith.jit import inline_kernel
from egsmith.jit.buffers import as_array, put_sized_int
from egsmith.jit.unaligned import store_int32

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
def put_plain_header(data: Bytes, position: int, rows: int, columns: int) -> int:
    store_int32(data, position, PLAIN_MARK)
    store_int32(data, position + 4, rows)
    return put_sized_int(data, position + 8, columns)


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

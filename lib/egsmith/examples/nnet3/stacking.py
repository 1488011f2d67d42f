"""Merging given examples into one, from objects or straight from their binary records."""

import functools
from collections.abc import Sequence

import numpy as np

from egsmith.arrays import Bytes, Float32s, Int32s, Int64s
from egsmith.errors import DataError
from egsmith.examples.nnet3 import wire
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.examples.nnet3.example import GeneralMatrix, Nnet3Example, NnetIo, Structure
from egsmith.examples.nnet3.layout import COLUMNS, END, FORM, ROWS, VALUES, scan_examples
from egsmith.io.blocks import RecordBlock
from egsmith.io.quantization import decompress_into
from egsmith.io.reader import Reader
from egsmith.io.sparse import SparseMatrix, read_sparse_rows
from egsmith.io.streams import gather
from egsmith.io.text import encode_text
from egsmith.jit import kernel
from egsmith.jit.unaligned import copy_bytes


def merge_examples(examples: Sequence[Nnet3Example]) -> Nnet3Example:
    """One example with the rows of all, name by name in sorted order and renumbered.

    The first index of a row, n, then tells which example it came from. The structures may differ,
    and the examples may be minibatches. A matrix is sparse if all that went into it were, and
    otherwise plain.
    """
    if not examples:
        raise DataError("there are no examples to merge")
    by_name: dict[str, list[tuple[int, NnetIo]]] = {}
    offset = 0
    for example in examples:
        for io in example.io:
            by_name.setdefault(io.name, []).append((offset, io))
        offset += _count_sequences([io.indexes for io in example.io])
    merged = []
    for name in sorted(by_name, key=encode_text):
        indexes = np.concatenate([io.indexes + np.array([n, 0, 0]) for n, io in by_name[name]])
        merged.append(NnetIo(name, indexes, _stack([io for _, io in by_name[name]])))
    return Nnet3Example(tuple(merged))


def merge_records(data: Bytes, structure: Structure) -> Nnet3Example:
    """`merge_examples` for records that `lay_out` has checked and that all have this structure."""
    layout = scan_examples(data)
    if (merged := merge_ios(layout.data, layout.ios, structure)) is not None:
        return Nnet3Example(merged)
    records = RecordBlock(data, layout.bounds).items()
    return merge_examples([NNET3_EXAMPLE.decode(encoded) for _, encoded in records])


def merge_ios(data: Bytes, rows: Int64s, structure: Structure) -> tuple[NnetIo, ...] | None:
    """Merge the `<NnetIo>`s at some rows of a layout, which repeat `structure`.

    None if names repeat or only some matrices of a name are sparse: that needs `merge_examples`.
    """
    ios = rows.reshape(-1, len(structure), rows.shape[1])
    is_sparse = ios[:, :, FORM] == wire.SPARSE_FORM
    if len({io.name for io in structure}) < len(structure) or (is_sparse != is_sparse[0]).any():
        return None
    merged = []
    for place, indexes in _merged_indexes(structure, len(ios)):
        matrix: GeneralMatrix
        if is_sparse[0, place]:
            stored = gather(data, ios[:, place, VALUES], ios[:, place, END]).data
            matrix = read_sparse_rows(Reader(stored.tobytes()), len(indexes))
        else:
            matrix = np.empty((len(indexes), structure[place].dim), np.float32)
            _decode_rows(data, rows, place, len(structure), matrix.reshape(-1))
        merged.append(NnetIo(structure[place].name, indexes.copy(), matrix))
    return tuple(merged)


def _count_sequences(indexes: list[Int32s]) -> int:
    return 1 + max(0, *(int(each[:, 0].max()) for each in indexes))


def _stack(ios: list[NnetIo]) -> GeneralMatrix:
    dims = sorted({io.dim for io in ios})
    if len(dims) > 1:
        raise DataError(f"cannot merge {ios[0].name} of the dimensions {dims[0]} and {dims[-1]}")
    parts = [io.matrix for io in ios if isinstance(io.matrix, SparseMatrix)]
    if len(parts) < len(ios):
        return np.concatenate([io.to_dense() for io in ios])
    return SparseMatrix(
        dims[0],
        np.cumsum(np.concatenate([[0], *(np.diff(part.bounds) for part in parts)])),
        np.concatenate([part.columns for part in parts]),
        np.concatenate([part.values for part in parts]),
    )


@functools.lru_cache(maxsize=32)
def _merged_indexes(structure: Structure, count: int) -> list[tuple[int, Int32s]]:
    """In order of name, the place of each input or output and its indexes in a minibatch."""
    stride = _count_sequences([io.indexes for io in structure])
    if stride * count > 2**31:
        raise DataError(f"{count} examples whose n reaches {stride - 1} cannot be renumbered")
    merged = []
    for place, io in sorted(enumerate(structure), key=lambda pair: encode_text(pair[1].name)):
        indexes = np.tile(io.indexes, (count, 1))
        indexes[:, 0] += np.repeat(np.arange(count) * stride, len(io.indexes))
        merged.append((place, indexes))
    return merged


@kernel
def _decode_rows(data: Bytes, ios: Int64s, first: int, step: int, values: Float32s) -> None:
    at = 0
    raw = values.view(np.uint8)
    for i in range(first, len(ios), step):
        size = ios[i, ROWS] * ios[i, COLUMNS]
        if ios[i, FORM] == wire.PLAIN_FORM:
            copy_bytes(raw, 4 * at, data, ios[i, VALUES], 4 * size)
        else:
            matrix = values[at : at + size].reshape(ios[i, ROWS], ios[i, COLUMNS])
            decompress_into(ios[i, FORM], data, ios[i, VALUES], matrix)
        at += size

"""What `nnet3-copy-egs` can change: an example's frames, context, times, weight and output name."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from egsmith.arrays import Bools, Bytes, Float32s, Int64s
from egsmith.errors import DataError, located
from egsmith.examples.nnet3 import wire
from egsmith.examples.nnet3.codec import lay_out
from egsmith.examples.nnet3.example import check_name
from egsmith.examples.nnet3.layout import COLUMNS, FORM, NAME, NAME_END, ROWS, VALUES, Layout
from egsmith.examples.nnet3.options import EditOptions
from egsmith.examples.nnet3.selection import FrameSelector
from egsmith.io import sparse
from egsmith.io.blocks import RecordBlock
from egsmith.io.codec import Codec
from egsmith.io.contents import Content
from egsmith.io.random_access import RandomAccessTable
from egsmith.io.reader import Reader
from egsmith.io.sparse import row_entries
from egsmith.io.streams import gather, take
from egsmith.io.text import decode_text
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.unaligned import load_float32, store_float32

T = TypeVar("T")
L = TypeVar("L", bound=Layout)

_log = logging.getLogger(__name__)


def edited(blocks: Iterable[RecordBlock], options: EditOptions, name: str) -> Iterator[RecordBlock]:
    """Weigh, trim, shift and rename, in that order. `name` is the input's, for errors.

    An example that is absent from a table of weights or names is skipped with a warning, and one
    without the frame asked for is left out.
    """
    select = FrameSelector(options).select if options.trims or options.frame_shift else None
    return Editor(lay_out, _scaled, select).edit(blocks, options.weights, options.outputs, name)


@dataclass(frozen=True)
class Editor(Generic[L]):
    """The steps of `edited` that depend on the kind of example."""

    lay_out: Callable[[RecordBlock], L]
    scale: Callable[[L, Int64s, Float32s], RecordBlock]
    """Takes rows of the layout's `ios`, and a factor for each."""
    select: Callable[[L], RecordBlock] | None
    """Trims and shifts."""

    def edit(
        self, blocks: Iterable[RecordBlock], weight_table: str, name_table: str, name: str
    ) -> Iterator[RecordBlock]:
        """The tables are specifiers, or empty."""
        with contextlib.ExitStack() as stack:
            weights = names = None
            if weight_table:
                weights = stack.enter_context(RandomAccessTable(weight_table, _WEIGHT))
            if name_table:
                names = stack.enter_context(RandomAccessTable(name_table, _NAME))
            for block in blocks:
                if weights is not None:
                    block, factors = _look_up(block, weights)
                    with located(name):
                        block = self._weighed(self.lay_out(block), np.array(factors, np.float32))
                if len(block) and self.select is not None:
                    with located(name):
                        block = self.select(self.lay_out(block))
                if names is not None:
                    block, new_names = _look_up(block, names)
                    with located(name):
                        layout = self.lay_out(block)
                        outputs, _ = _outputs(layout, np.ones(len(layout), np.bool_))
                    block = renamed(layout, outputs, new_names)
                yield block

    def _weighed(self, layout: L, weights: Float32s) -> RecordBlock:
        outputs, owners = _outputs(layout, weights != 1)
        return self.scale(layout, outputs, weights[owners])


def _read_weight(reader: Reader) -> float:
    weight = reader.real()
    reader.refuse_more_numbers()
    if not math.isfinite(weight) or abs(weight) > float(np.finfo(np.float32).max):
        raise DataError(f"has the weight {weight}")
    return weight


def _read_name(reader: Reader) -> bytes:
    reader.binary = False
    name = reader.line().strip()
    check_name(decode_text(name))
    return name


_WEIGHT = Codec(
    _read_weight,
    lambda writer, value: writer.float32(value).newline(),
    item="example",
    content=Content.NUMBER,
)
_NAME = Codec(_read_name, lambda writer, name: writer.raw(name + b"\n"), False, item="example")


def _look_up(block: RecordBlock, table: RandomAccessTable[T]) -> tuple[RecordBlock, list[T]]:
    """The records that the table has a value for, and those values."""
    found, values = [], []
    for number, (key, _) in enumerate(block.items()):
        if (value := table.get(key)) is None:
            _log.warning("%s: has no entry for example %s; skipping it", table.name, key)
        else:
            found.append(number)
            values.append(value)
    return take(block, np.array(found, np.int64)), values


def _outputs(layout: Layout, wanted: Bools) -> tuple[Int64s, Int64s]:
    """Each `output` of the wanted records, which must have one, and its record."""
    owners = layout.owners()
    outputs = np.flatnonzero(layout.is_main_output() & wanted[owners])
    lacking = wanted.copy()
    lacking[owners[outputs]] = False
    if lacking.any():
        raise DataError(f"example {layout.key(int(lacking.argmax()))}: has nothing named output")
    return outputs, owners[outputs]


def _scaled(layout: Layout, outputs: Int64s, factors: Float32s) -> RecordBlock:
    data = layout.data.copy()
    _scale(data, layout.ios[outputs], factors)
    return RecordBlock(data, layout.bounds)


def renamed(layout: Layout, outputs: Int64s, names: list[bytes]) -> RecordBlock:
    """Give the rising rows `outputs` of `layout.ios` their records' `names`."""
    owners = layout.owners()[outputs]
    spelt = RecordBlock.join(names)
    size = len(layout.data)
    # The pieces of the result alternate: old bytes up to a name, then the new name.
    starts, ends = np.zeros(2 * len(outputs) + 1, np.int64), np.full(2 * len(outputs) + 1, size)
    ends[:-1:2], starts[2::2] = layout.ios[outputs, NAME], layout.ios[outputs, NAME_END]
    starts[1::2], ends[1::2] = size + spelt.bounds[owners], size + spelt.bounds[owners + 1]
    data = gather(np.concatenate([layout.data, spelt.data]), starts, ends).data
    growth = np.zeros(len(layout) + 1, np.int64)
    old_sizes = layout.ios[outputs, NAME_END] - layout.ios[outputs, NAME]
    np.add.at(growth, owners + 1, np.diff(spelt.bounds)[owners] - old_sizes)
    return RecordBlock(data, layout.bounds + np.cumsum(growth))


@inline_kernel
def _multiply(data: Bytes, position: int, count: int, stride: int, factor: np.float32) -> None:
    for place in range(position, position + count * stride, stride):
        store_float32(data, place, load_float32(data, place) * factor)


@kernel
def _scale(data: Bytes, ios: Int64s, factors: Float32s) -> None:
    for i in range(len(ios)):
        position, rows = ios[i, VALUES], ios[i, ROWS]
        if ios[i, FORM] != wire.SPARSE_FORM:
            # A compressed matrix is scaled through its minimum and range.
            count = rows * ios[i, COLUMNS] if ios[i, FORM] == wire.PLAIN_FORM else 2
            _multiply(data, position, count, 4, factors[i])
            continue
        for _ in range(rows):
            count = row_entries(data, position)
            position += sparse.ROW_BYTES
            _multiply(data, position + 6, count, sparse.ENTRY_BYTES, factors[i])
            position += sparse.ENTRY_BYTES * count

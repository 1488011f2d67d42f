"""What the layouts of chain and nnet3 discriminative examples share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Bools, Bytes, Int64s
from egsmith.errors import DataError
from egsmith.examples.nnet3 import wire
from egsmith.examples.nnet3.codec import read_io
from egsmith.examples.nnet3.example import Nnet3Example, NnetIo, Structure
from egsmith.examples.nnet3.indexes import next_index
from egsmith.examples.nnet3.layout import (
    END,
    FIRST_TIME,
    FORM,
    IO_FIELDS,
    IS_MERGED,
    LAST_TIME,
    NAME,
    ROWS,
    Layout,
)
from egsmith.examples.nnet3.selection import refuse_ios
from egsmith.examples.nnet3.stacking import merge_examples, merge_ios
from egsmith.fst.compact import INVALID
from egsmith.io.options import CopyOptions
from egsmith.io.reader import Reader
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import matches
from egsmith.jit.unaligned import load_int32
from egsmith.options import option

# The further columns of an output.
SEQUENCES, FRAMES = range(IO_FIELDS, IO_FIELDS + 2)

SUPERVISION_FORM = 5
"""This continues the numbers of the forms of an input's matrix."""


@dataclass(frozen=True, kw_only=True)
class ShiftOptions(CopyOptions):
    frame_shift: int = option(
        0,
        "Add this to the times of all inputs but the iVector. Outputs move by the nearest "
        "multiple of their subsampling factor.",
        at_least=-(2**31),
        at_most=2**31,
    )


@dataclass(frozen=True)
class SequenceLayout(Layout):
    """A `Layout` in which each record's outputs follow its inputs, with SUPERVISION_FORM."""

    def is_output(self) -> Bools:
        found: Bools = self.ios[:, FORM] == SUPERVISION_FORM
        return found

    def is_main_output(self) -> Bools:
        return super().is_main_output() & self.is_output()

    def outputs(self) -> Int64s:
        """The rows of `ios` that are outputs. Most records have one."""
        return np.flatnonzero(self.is_output())

    def strides(self, outputs: Int64s) -> Int64s:
        """The input frames for each supervised one, for these rows of `ios`."""
        rows = self.ios[outputs]
        strides: Int64s = (rows[:, LAST_TIME] - rows[:, FIRST_TIME]) // (rows[:, FRAMES] - 1)
        return strides

    def shifts(self, shift: int) -> Int64s:
        """How far `--frame-shift` moves each input and output. Halves are rounded up."""
        shifts = np.where(self.named(b"ivector"), 0, shift)
        outputs = self.outputs()
        strides = self.strides(outputs)
        shifts[outputs] = strides * ((2 * shift + strides) // (2 * strides))
        return shifts

    def outputs_to_merge(self) -> Int64s:
        """Records x outputs of rows of `ios`, for records of one structure that can be merged."""
        refuse_ios(self, self.ios[:, IS_MERGED] != 0, "is already merged")
        is_output = self.is_output().reshape(len(self), -1)
        unlike = (is_output != is_output[0]).ravel()
        refuse_ios(self, unlike, "has an input and others an output of one name")
        return self.outputs().reshape(len(self), -1)

    def check_alike(self, outputs: Int64s, values: NDArray[Any], fact: str) -> None:
        """A minibatch has one value for all its examples. `fact` puts a value into words."""
        if other := int((values != values[0]).argmax()):
            raise DataError(
                f"{self.name(outputs[0])} {fact.format(str(values[0]))} in example {self.key(0)}, "
                f"but {fact.format(str(values[other]))} in example {self.key(other)}"
            )

    def merged_inputs(self, structure: Structure) -> tuple[NnetIo, ...]:
        """The inputs by sorted name, record after record. Each record's inputs have `structure`."""
        rows = self.ios[~self.is_output()]
        if (merged := merge_ios(self.data, rows, structure)) is not None:
            return merged
        places = zip(
            rows[:, NAME] - len(wire.IO_START), rows[:, END] + len(wire.IO_END), strict=True
        )
        ios = tuple(read_io(Reader(self.data[start:end].tobytes())) for start, end in places)
        count = len(structure)
        return merge_examples(
            [Nnet3Example(ios[i : i + count]) for i in range(0, len(ios), count)]
        ).io


@inline_kernel
def after(data: Bytes, position: int, tokens: Bytes) -> int:
    """The end of `tokens` at `position`. It is INVALID if they are absent, or `position` was."""
    is_found = position >= 0 and matches(data, position, tokens, 0)
    return position + len(tokens) if is_found else INVALID


@inline_kernel
def field(data: Bytes, position: int, tokens: Bytes) -> tuple[int, int]:
    """`after` for `tokens` and a 32-bit integer, and that integer."""
    if position < 0 or not matches(data, position, tokens, 4):
        return INVALID, 0
    position += len(tokens)
    return position + 4, int(np.int64(load_int32(data, position)))


@kernel
def scan_output_indexes(data: Bytes, position: int, row: Int64s) -> tuple[int, int]:
    """Their end, and the sequences that they have at each of their evenly rising times."""
    n = t = x = first = stride = sequences = 0
    for number in range(row[ROWS]):
        last_n, last_t = n, t
        position, n, t, x = next_index(data, position, n, t, x)
        if number == 0:
            first = t
            is_regular = n == 0
        elif t == last_t:
            is_regular = n == last_n + 1
        else:
            if sequences == 0:
                sequences = number
                stride = t - first
            is_regular = n == 0 and last_n == sequences - 1 and t - last_t == stride > 0
        if position < 0 or x != 0 or not is_regular:
            return INVALID, 0
    row[FIRST_TIME], row[LAST_TIME] = first, t
    return (position, sequences) if n == sequences - 1 else (INVALID, 0)

"""Checking binary chain examples and finding their pieces, without building an object for each."""

from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Bytes, Float32s, Int64s
from egsmith.examples.chain import wire
from egsmith.examples.chain.example import LEAST_FRAMES
from egsmith.examples.nnet3.layout import (
    COLUMNS,
    END,
    FORM,
    INDEXES,
    IS_MERGED,
    LEAST_IO_BYTES,
    MATRIX,
    NAME,
    NAME_END,
    ROWS,
    VALUES,
    scan_ios,
)
from egsmith.examples.nnet3.sequence_layout import FRAMES as FRAMES
from egsmith.examples.nnet3.sequence_layout import SEQUENCES as SEQUENCES
from egsmith.examples.nnet3.sequence_layout import (
    SUPERVISION_FORM,
    SequenceLayout,
    after,
    field,
    scan_output_indexes,
)
from egsmith.examples.nnet3.wire import AFTER_KEY, AFTER_NAME
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.compact import INVALID, graph_size, scan_graph, unpack_graph
from egsmith.io.reader import MAX_TOKEN_BYTES
from egsmith.jit import kernel
from egsmith.jit.buffers import as_array, matches, read_only, word_end
from egsmith.jit.unaligned import load_float32, load_int32

# The further columns of an output. GRAPHS_END and SUPERVISION_END are positions.
IS_CONSTRAINED, GRAPHS_END, SUPERVISION_END, NUM_DERIV_WEIGHTS = range(FRAMES + 1, FRAMES + 5)
# The columns of `ChainLayout.graph_table`. OUTPUT is a row of `ios`.
OUTPUT, POSITION, STATES, ARCS = range(4)

_FIELDS = NUM_DERIV_WEIGHTS + 1
_UNUSED = np.empty((1, _FIELDS), np.int64)


@dataclass(frozen=True)
class ChainLayout(SequenceLayout):
    """The layout of chain examples.

    An output's MATRIX is the position of its supervision, VALUES
    that of its first graph, and END that after its derivative weights. COLUMNS is `label_dim`.
    """

    def weights(self, outputs: Int64s) -> Float32s:
        """The weight of each of these outputs' supervisions."""
        weights: Float32s = self.data[self.weight_bytes(outputs)].view(np.float32)[:, 0]
        return weights

    def weight_bytes(self, outputs: Int64s) -> Int64s:
        """The positions of the bytes of `weights`, outputs x 4."""
        return self.ios[outputs, MATRIX, None] + len(wire.BEFORE_WEIGHT) + np.arange(4)

    def deriv_weights(self, output: int) -> Float32s:
        end, count = self.ios[output, END], self.ios[output, NUM_DERIV_WEIGHTS]
        return self.data[end - 4 * count : end].copy().view(np.float32)

    def graph_table(self) -> Int64s:
        """A row for each graph, with the columns OUTPUT, POSITION, STATES and ARCS."""
        outputs = self.outputs()
        counts = np.where(self.ios[outputs, IS_CONSTRAINED], 1, self.ios[outputs, SEQUENCES])
        table = np.empty((counts.sum(), 4), np.int64)
        _list_graphs(self.data, self.ios, outputs, table)
        return table

    def graph(self, position: int) -> Acceptor:
        """The graph at a POSITION of `graph_table`, or at an output's VALUES."""
        return unpack_graph(self.data, int(position))


def scan_examples(data: Bytes, position: int = 0) -> ChainLayout:
    """The records from `position` on, for as long as they are whole, valid and as Kaldi writes."""
    data = read_only(data)
    most = (len(data) - position) // LEAST_IO_BYTES + 1
    bounds, io_bounds = np.empty(most + 1, np.int64), np.empty(most + 1, np.int64)
    ios = np.empty((most, _FIELDS), np.int64)
    count = _scan_records(data, position, bounds, io_bounds, ios)
    return ChainLayout(data, bounds[: count + 1], io_bounds[: count + 1], ios[: io_bounds[count]])


def example_end(buffer: bytes, position: int) -> int:
    """Where the example at `position` ends if `scan_examples` would accept it, or else -1."""
    return _scan_example(as_array(buffer), position, _UNUSED, 0)[0]


@kernel
def _scan_supervision(data: Bytes, position: int, row: Int64s) -> int:
    position, _ = field(data, position, wire.BEFORE_WEIGHT)
    if position < 0 or not abs(load_float32(data, position - 4)) < np.inf:
        return INVALID
    position, sequences = field(data, position, wire.BEFORE_SEQUENCES)
    position, frames = field(data, position, wire.BEFORE_FRAMES)
    position, label_dim = field(data, position, wire.BEFORE_LABEL_DIM)
    if sequences < 1 or frames < 1 or label_dim < 1:
        return INVALID
    is_constrained = matches(data, position, wire.CONSTRAINED, 0)
    position = after(data, position, wire.CONSTRAINED if is_constrained else wire.UNCONSTRAINED)
    row[VALUES] = position
    for _ in range(1 if is_constrained else sequences):
        if position < 0:
            return INVALID
        position = scan_graph(data, position, label_dim)
    row[GRAPHS_END] = position
    row[SEQUENCES], row[FRAMES], row[COLUMNS] = sequences, frames, label_dim
    row[IS_CONSTRAINED] = is_constrained
    if not is_constrained:
        position = after(data, position, wire.UNCONSTRAINED_END)
    pdfs, count = field(data, position, wire.BEFORE_PDFS)
    if pdfs >= 0:
        position = pdfs + 4 * count
        if count != sequences * frames or position > len(data):
            return INVALID
        for at in range(pdfs, position, 4):
            if not 0 <= load_int32(data, at) < label_dim:
                return INVALID
    return after(data, position, wire.SUPERVISION_END)


@kernel
def _scan_output(data: Bytes, position: int, row: Int64s) -> int:
    name = after(data, position, wire.OUTPUT_START)
    if name < 0:
        return INVALID
    row[NAME], row[NAME_END] = name, word_end(data, name, MAX_TOKEN_BYTES)
    row[INDEXES], row[ROWS] = field(data, row[NAME_END], AFTER_NAME)
    row[MATRIX], sequences = scan_output_indexes(data, row[INDEXES], row)
    row[SUPERVISION_END] = _scan_supervision(data, row[MATRIX], row)
    weights, count = field(data, row[SUPERVISION_END], wire.BEFORE_DERIV_WEIGHTS)
    if weights < 0 or row[SEQUENCES] != sequences or row[FRAMES] < LEAST_FRAMES:
        return INVALID
    end = weights + 4 * count
    if row[ROWS] != sequences * row[FRAMES] or (count and count != row[ROWS]) or end > len(data):
        return INVALID
    for at in range(weights, end, 4):
        if not 0 <= load_float32(data, at) < np.inf:
            return INVALID
    row[END] = end
    row[NUM_DERIV_WEIGHTS] = count
    row[FORM] = SUPERVISION_FORM
    row[IS_MERGED] = sequences > 1
    return after(data, end, wire.OUTPUT_END)


@kernel
def _scan_example(data: Bytes, position: int, ios: Int64s, filled: int) -> tuple[int, int]:
    """`scan_ios` for the inputs and outputs of one `<Nnet3ChainEg>`."""
    position, count = field(data, position, wire.EXAMPLE_START)
    if count < 1:
        return INVALID, filled
    position, filled = scan_ios(data, position, count, ios, filled)
    position, count = field(data, position, wire.BEFORE_OUTPUTS)
    if count < 1:
        return INVALID, filled
    for _ in range(count):
        position = _scan_output(data, position, ios[min(filled, len(ios) - 1)])
        if position < 0:
            return INVALID, filled
        filled += 1
    return after(data, position, wire.EXAMPLE_END), filled


@kernel
def _scan_records(
    data: Bytes, position: int, bounds: Int64s, io_bounds: Int64s, ios: Int64s
) -> int:
    count = 0
    bounds[0], io_bounds[0] = position, 0
    while True:
        value = after(data, word_end(data, bounds[count], MAX_TOKEN_BYTES), AFTER_KEY)
        end, filled = _scan_example(data, value, ios, io_bounds[count])
        if end < 0:
            return count
        count += 1
        bounds[count], io_bounds[count] = end, filled


@kernel
def _list_graphs(data: Bytes, ios: Int64s, outputs: Int64s, table: Int64s) -> None:
    row = 0
    for output in outputs:
        position = ios[output, VALUES]
        while position < ios[output, GRAPHS_END]:
            table[row, OUTPUT], table[row, POSITION] = output, position
            table[row, STATES], table[row, ARCS], position = graph_size(data, position)
            row += 1

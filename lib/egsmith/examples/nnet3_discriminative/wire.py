"""The fixed bytes of a binary example, and a supervision's writer and reader for kernels.

    KEY \\0B<Nnet3DiscriminativeEg> <NumInputs> COUNT INPUTS <NumOutputs> COUNT OUTPUTS
    </Nnet3DiscriminativeEg>

An input is an nnet3 `<NnetIo>`, and an output is

    <NnetDiscriminativeSup> NAME <I1V> ROWS INDEXES
    <DiscriminativeSupervision> <Weight> W <NumSequences> N <FramesPerSeq> F
    <NumAli> COUNT IDS <DenLat> LATTICE </DiscriminativeSupervision>
    <DW> COUNT BYTES </NnetDiscriminativeSup>

Each array here that stands before a number ends with that number's size byte.
"""

import numpy as np

from egsmith.arrays import Bytes, Float32s, Int32s
from egsmith.fst.compact import INVALID
from egsmith.fst.header import EXPANDED, MOST_STATES, MUTABLE, VERSION
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import as_array, matches, put, put_field
from egsmith.jit.unaligned import load_int64, store_float32, store_int32, store_int64
from egsmith.lattice.binary import PLAIN_PREFIX, pack_states, unpack_states
from egsmith.lattice.compact import ACOUSTIC, SOURCE
from egsmith.lattice.state_times import TimedLattice, as_float64, timed_arrays

EXAMPLE_START = as_array(b"<Nnet3DiscriminativeEg> <NumInputs> \4")
BEFORE_OUTPUTS = as_array(b"<NumOutputs> \4")
OUTPUT_START = as_array(b"<NnetDiscriminativeSup> ")
BEFORE_WEIGHT = as_array(b"<DiscriminativeSupervision> <Weight> \4")
BEFORE_SEQUENCES = as_array(b"<NumSequences> \4")
BEFORE_FRAMES = as_array(b"<FramesPerSeq> \4")
BEFORE_ALIGNMENT = as_array(b"<NumAli> \4")
LATTICE_START = as_array(b"<DenLat> " + PLAIN_PREFIX + VERSION.to_bytes(4, "little") + bytes(4))
SUPERVISION_END = as_array(b"</DiscriminativeSupervision> ")
BEFORE_DERIV_WEIGHTS = as_array(b"</DiscriminativeSupervision> <DW> \1")
OUTPUT_END = as_array(b"</NnetDiscriminativeSup> ")
EXAMPLE_END = as_array(b"</Nnet3DiscriminativeEg> ")
# The rest of a lattice's header has its property bits, its start, and its states and arcs.
_PROPERTIES, _START, _STATES, _ARCS, _BODY = range(0, 40, 8)

# Covers a supervision's tokens and numbers, and its lattice's header.
_FIXED_BYTES = 256


@inline_kernel
def encode_supervision(alignment: Int32s, arcs: Int32s, costs: Float32s, ids: Int32s) -> Bytes:
    """One sequence of weight 1. Its `Lattice` starts at state 0, and its last state is final."""
    states = arcs[len(arcs) - 1, SOURCE] + np.int64(1)
    body = pack_states(states, arcs, costs, ids, np.bool_(False))  # type: ignore[arg-type]
    data = np.empty(_FIXED_BYTES + 4 * len(alignment) + len(body), np.uint8)
    position = put(data, 0, BEFORE_WEIGHT)
    store_float32(data, position, 1.0)
    position = put_field(data, position + 4, BEFORE_SEQUENCES, 1)
    position = put_field(data, position, BEFORE_FRAMES, len(alignment))
    position = put_field(data, position, BEFORE_ALIGNMENT, len(alignment))
    for frame in range(len(alignment)):
        store_int32(data, position + 4 * frame, alignment[frame])
    position = put(data, position + 4 * len(alignment), LATTICE_START)
    store_int64(data, position + _PROPERTIES, EXPANDED | MUTABLE)
    store_int64(data, position + _START, 0)
    store_int64(data, position + _STATES, states)
    store_int64(data, position + _ARCS, 0)
    return data[: put(data, put(data, position + _BODY, body), SUPERVISION_END)]


@kernel
def get_lattice(data: Bytes, position: int, acoustic_scale: float) -> tuple[int, TimedLattice]:
    """The end of the `<DenLat>` at `position`, and its lattice with the acoustic costs scaled.

    The end is INVALID if the bytes are. A lattice that `assign_times` refuses has no frames, or
    fewer.
    """
    start = states = 0
    if position >= 0 and matches(data, position, LATTICE_START, _BODY):
        position += len(LATTICE_START)
        start, states = load_int64(data, position + _START), load_int64(data, position + _STATES)
    if not 0 <= start < states <= MOST_STATES:
        states = 0
    is_compact, cost_bytes = np.bool_(False), np.int64(4)
    end, arcs, costs, ids = unpack_states(data, position + _BODY, states, is_compact, cost_bytes)  # type: ignore[arg-type]
    if states == 0 or not 0 <= end <= len(data):
        end, start, states = INVALID, -1, 0
    scaled = as_float64(costs)
    for arc in range(len(scaled)):
        scaled[arc, ACOUSTIC] *= acoustic_scale
    return end, timed_arrays(states, start, arcs, scaled, ids)

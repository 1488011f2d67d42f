"""The fixed bytes of a binary chain example as Kaldi writes it today, and a supervision's writer.

    KEY \\0B<Nnet3ChainEg> <NumInputs> COUNT INPUTS <NumOutputs> COUNT OUTPUTS </Nnet3ChainEg>

An input is an nnet3 `<NnetIo>`, and an output is

    <NnetChainSup> NAME <I1V> ROWS INDEXES
    <Supervision> <Weight> W <NumSequences> N <FramesPerSeq> F <LabelDim> D <End2End>
        F GRAPH  or  T<Fsts> GRAPHS </Fsts>
    [<AlignmentPdfs> COUNT PDFS] </Supervision> <DW2> FV COUNT WEIGHTS </NnetChainSup>

Each array here that stands before a number ends with that number's size byte.
"""

from egsmith.arrays import Bytes, Int32s
from egsmith.jit import inline_kernel
from egsmith.jit.buffers import as_array, put, put_field
from egsmith.jit.unaligned import store_float32, store_int32

BINARY_MARK = as_array(b"\0B")
EXAMPLE_START = as_array(b"<Nnet3ChainEg> <NumInputs> \4")
BEFORE_OUTPUTS = as_array(b"<NumOutputs> \4")
EXAMPLE_END = as_array(b"</Nnet3ChainEg> ")
OUTPUT_START = as_array(b"<NnetChainSup> ")
BEFORE_WEIGHT = as_array(b"<Supervision> <Weight> \4")
BEFORE_SEQUENCES = as_array(b"<NumSequences> \4")
BEFORE_FRAMES = as_array(b"<FramesPerSeq> \4")
BEFORE_LABEL_DIM = as_array(b"<LabelDim> \4")
CONSTRAINED = as_array(b"<End2End> F")
UNCONSTRAINED = as_array(b"<End2End> T<Fsts> ")
UNCONSTRAINED_END = as_array(b"</Fsts> ")
BEFORE_PDFS = as_array(b"<AlignmentPdfs> \4")
SUPERVISION_END = as_array(b"</Supervision> ")
BEFORE_DERIV_WEIGHTS = as_array(b"<DW2> FV \4")
OUTPUT_END = as_array(b"</NnetChainSup> ")

MOST_FRAMING_BYTES = 192
"""Covers a supervision's tokens and numbers: all but its graphs and its pdfs."""


@inline_kernel
def put_heading(
    data: Bytes, position: int, weight: float, shape: tuple[int, int, int], is_constrained: bool
) -> int:
    """All of a supervision before its first graph. `shape` is its sequences, frames and labels."""
    sequences, frames, label_dim = shape
    position = put(data, position, BEFORE_WEIGHT)
    store_float32(data, position, weight)
    position = put_field(data, position + 4, BEFORE_SEQUENCES, sequences)
    position = put_field(data, position, BEFORE_FRAMES, frames)
    position = put_field(data, position, BEFORE_LABEL_DIM, label_dim)
    return put(data, position, CONSTRAINED if is_constrained else UNCONSTRAINED)


@inline_kernel
def put_closing(data: Bytes, position: int, is_constrained: bool, pdfs: Int32s) -> int:
    """All of a supervision after its last graph. `pdfs` is its `alignment_pdfs`, or is empty."""
    if not is_constrained:
        position = put(data, position, UNCONSTRAINED_END)
    if len(pdfs):
        position = put_field(data, position, BEFORE_PDFS, len(pdfs))
        for frame in range(len(pdfs)):
            store_int32(data, position + 4 * frame, pdfs[frame])
    return put(data, position + 4 * len(pdfs), SUPERVISION_END)

"""The fixed bytes of a binary chain example, as Kaldi writes it today.

    KEY \\0B<Nnet3ChainEg> <NumInputs> COUNT INPUTS <NumOutputs> COUNT OUTPUTS </Nnet3ChainEg>

An input is an nnet3 `<NnetIo>`, and an output is

    <NnetChainSup> NAME <I1V> ROWS INDEXES
    <Supervision> <Weight> W <NumSequences> N <FramesPerSeq> F <LabelDim> D <End2End>
        F GRAPH  or  T<Fsts> GRAPHS </Fsts>
    [<AlignmentPdfs> COUNT PDFS] </Supervision> <DW2> FV COUNT WEIGHTS </NnetChainSup>

Each array here that stands before a number ends with that number's size byte.
"""

from egsmith.jit.buffers import as_array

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

SUPERVISION_FORM = 5
"""This continues the numbers of the forms of an input's matrix."""

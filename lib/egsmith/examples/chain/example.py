"""The chain example: inputs as in nnet3, and outputs that are supervised by graphs."""

from dataclasses import dataclass

from egsmith.arrays import Float32s, Int32s
from egsmith.examples.nnet3.example import NnetIo
from egsmith.fst.acceptor import Acceptor


@dataclass(frozen=True, eq=False)
class Supervision:
    """The label sequences that an utterance, a chunk or a minibatch may have.

    Labels run from 1 to `label_dim`. They are pdfs plus one, or transition-ids before a chunk is
    made unconstrained. A constrained supervision has one graph, in which each state has one time
    and sequence follows sequence. An unconstrained or end-to-end one has a graph with self-loops
    for each sequence, and may have one path's pdfs, (frames,), as `alignment_pdfs`.
    """

    graphs: tuple[Acceptor, ...]
    frames_per_sequence: int
    label_dim: int
    is_constrained: bool = True
    num_sequences: int = 1
    weight: float = 1.0
    alignment_pdfs: Int32s | None = None


@dataclass(frozen=True, eq=False)
class ChainOutput:
    """A named output. `indexes` is (frames x sequences) x 3, as (n, t, x), with n fastest.

    `deriv_weights` has a weight for each index, or is empty if all are 1.
    """

    name: str
    indexes: Int32s
    supervision: Supervision
    deriv_weights: Float32s


@dataclass(frozen=True, eq=False)
class ChainExample:
    """One example, or a merged minibatch."""

    inputs: tuple[NnetIo, ...]
    outputs: tuple[ChainOutput, ...]

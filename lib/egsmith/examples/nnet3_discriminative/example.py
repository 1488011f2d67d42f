"""The nnet3 discriminative example: inputs as in nnet3, and outputs supervised by lattices."""

from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError
from egsmith.examples.nnet3.sequences import SequenceExample, SequenceOutput, check_supervision
from egsmith.io.casts import as_integer_vector
from egsmith.lattice.compact import Lattice
from egsmith.lattice.state_times import count_frames


@dataclass(frozen=True, eq=False, kw_only=True)
class DiscriminativeSupervision:
    """The reference and the competing paths of an utterance, a chunk or a minibatch.

    `alignment` is (sequences x frames,) transition-ids, and each path of `lattice` has as many. In
    both, sequence follows sequence. The lattice is stored with at most one transition-id an arc.
    """

    weight: float = 1.0
    num_sequences: int = 1
    frames_per_sequence: int
    alignment: Int32s
    lattice: Lattice

    def __post_init__(self) -> None:
        check_supervision(self, "frames_per_sequence", "num_sequences")
        alignment = as_integer_vector(self.alignment, "a supervision's alignment")
        object.__setattr__(self, "alignment", np.require(alignment, requirements=["C", "W"]))
        lengths = {"an alignment": len(alignment), "a lattice": count_frames(self.lattice)}
        for what, length in lengths.items():
            if length != self.num_frames:
                raise DataError(
                    f"a supervision has {self.num_frames} frames, but {what} of {length}"
                )
        if (lowest := alignment.min()) < 1:
            raise DataError(f"the alignment has the transition-id {lowest}")

    @property
    def num_frames(self) -> int:
        """Of all sequences together."""
        return self.num_sequences * self.frames_per_sequence

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, DiscriminativeSupervision):
            return NotImplemented
        return (
            np.float32(self.weight) == np.float32(other.weight)
            and self.num_sequences == other.num_sequences
            and np.array_equal(self.alignment, other.alignment)
            and self.lattice == other.lattice
        )


class DiscriminativeOutput(SequenceOutput[DiscriminativeSupervision]):
    """A named output. `indexes` is (frames x sequences) x 3, as (n, t, x), with n fastest.

    `deriv_weights` has a weight from 0 to 1 for each index, or is empty if all are 1. The binary
    form rounds them to multiples of 1/255.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if (largest := self.deriv_weights.max(initial=0)) > 1:
            raise DataError(f"{self.name} has the derivative weight {largest}, which is above 1")


class Nnet3DiscriminativeExample(SequenceExample[DiscriminativeOutput]):
    """One example, or a merged minibatch. `example["output"]` finds an input or output by name."""

    kind = "an nnet3 discriminative example"

"""Checking chunks against their whole lattice, and measuring how far the cuts move the gradient.

Under the lattice's own acoustic costs, a cut keeps each pdf's posterior, and so MMI's gradient.
Three things move the gradient all the same:

- Determinization keeps only the best of a chunk's paths that have the same labels.
- sMBR and MPFE no longer see how accurate a path is outside the chunk.
- A trainer replaces a chunk's acoustic costs, but not the scores at its cuts. If the lattice's
  costs are lumped, as those of a compact lattice are on whole words, then these scores count some
  frames twice and others not at all.

So the check is of what must hold regardless, which `lattice/stretch_check.py` gives, and the
movement is measured apart from it. Only a network's log-likelihoods can show the third cause.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Floats, Int32s
from egsmith.errors import DataError, OptionError, UnusableUtteranceError
from egsmith.examples.nnet3.chunk_labels import shared_weights
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.examples.nnet3.codec import write_byte_weights
from egsmith.examples.nnet3_discriminative import gradient_sums as sums
from egsmith.examples.nnet3_discriminative.building import encoded_for
from egsmith.examples.nnet3_discriminative.codec import write_supervision
from egsmith.examples.nnet3_discriminative.cutting import TOO_DEEP, checked_utterance
from egsmith.examples.nnet3_discriminative.example import (
    DiscriminativeOutput,
    DiscriminativeSupervision,
)
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.casts import as_reals
from egsmith.io.writer import Writer
from egsmith.jit.buffers import as_array, read_only
from egsmith.lattice.compact import Lattice
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.expansion import TOO_LARGE
from egsmith.lattice.options import PosteriorOptions

_MERGED = "has merged examples, whose gradient cannot be hashed"
_OTHER_MODEL = "has a transition-id that the model lacks"
_NO_SCORES = np.empty((0, 0), np.float32)
# The same sums differ by this share in another order, or with another CPU's `exp`.
_HASH_TOLERANCE = 1e-11


@dataclass(frozen=True)
class ChunkHash:
    """The gradient of some chunks as one number, which is the same in any order of them.

    `value` sums the weighted derivatives, each times a fixed random factor for its frame and pdf.
    `size` sums the absolute values of those terms, and 1 for each chunk.
    """

    value: float = 0.0
    size: float = 0.0

    def __add__(self, other: "ChunkHash") -> "ChunkHash":
        return ChunkHash(self.value + other.value, self.size + other.size)

    def difference(self, other: "ChunkHash") -> float:
        """As a share of the larger size."""
        gap = max(abs(self.value - other.value), abs(self.size - other.size))
        return gap and gap / max(self.size, other.size)

    def matches(self, other: "ChunkHash") -> bool:
        return self.difference(other) <= _HASH_TOLERANCE


@dataclass(frozen=True)
class GradientSums:
    """What `GradientCheck.compare` found. Add those of all utterances.

    The three sums of squares are of derivatives by frame and pdf: the whole lattices', the chunks'
    less those where there is a chunk, and the whole lattices' where there is none.
    """

    frames: int = 0
    lumped_frames: int = 0
    """Of utterances with lumped acoustic costs, for which `movement` understates a trainer's."""
    whole_squares: float = 0.0
    moved_squares: float = 0.0
    lost_squares: float = 0.0
    largest_error: float = 0.0
    """The nats by which the worst chunk was off in the check."""
    hash: ChunkHash = ChunkHash()
    """What `GradientCheck.hash_output` must add up to over the chunks, once they are stored."""

    def __add__(self, other: "GradientSums") -> "GradientSums":
        return GradientSums(
            self.frames + other.frames,
            self.lumped_frames + other.lumped_frames,
            self.whole_squares + other.whole_squares,
            self.moved_squares + other.moved_squares,
            self.lost_squares + other.lost_squares,
            max(self.largest_error, other.largest_error),
            self.hash + other.hash,
        )

    @property
    def movement(self) -> float:
        """|chunks' gradient - whole gradient| / |whole gradient|, with the frames in no chunk."""
        moved = self.moved_squares + self.lost_squares
        return math.sqrt(moved / self.whole_squares) if self.whole_squares else 0.0


class GradientCheck:
    """For the chunks of one model. `options.acoustic_scale` must be that of the cuts."""

    def __init__(self, transitions: TransitionModel, options: PosteriorOptions) -> None:
        if options.boost:
            raise OptionError("chunks are checked without boosting, so boost must be 0")
        self.transitions = transitions
        # Costs are scaled before they are expanded.
        unscaled = dataclasses.replace(options.narrowed(PosteriorOptions), acoustic_scale=1.0)
        criterion = Criterion(transitions, unscaled)
        scale = float(options.acoustic_scale)
        self._criterion = sums.ScaledCriterion(criterion.tables, criterion.scoring, scale)

    def compare(
        self,
        alignment: Int32s,
        lattice: Lattice,
        plan: ChunkPlan,
        supervisions: Sequence[DiscriminativeSupervision],
        log_likelihoods: Floats | None = None,
    ) -> GradientSums:
        """Check what `SupervisionCutter.cut` gave for the same arguments, and measure it.

        A chunk that does not carry what it must is a DataError. The movement is measured under
        the lattice's acoustic costs, or under the (frames, pdfs) `log_likelihoods` of a network.
        """
        timed, alignment, ranges = checked_utterance(alignment, lattice, plan, self.transitions)
        encoded = encoded_for(plan, supervisions)
        chunks = (read_only(encoded.data), encoded.bounds, ranges, shared_weights(plan))
        scores = self._checked_scores(log_likelihoods, len(alignment))
        status, start, is_lumped, squares, error, hashed = sums.compare_chunks(
            timed, alignment, chunks, scores, self._criterion
        )
        if status == sums.TOO_MANY_ARCS:
            raise UnusableUtteranceError(TOO_LARGE, TOO_DEEP)
        if status != sums.AGREES:
            fault = "its alignment differs"
            if status != sums.OTHER_ALIGNMENT:
                fault = f"its posteriors are off by {error:.3g} nats"
                fault = fault if error < math.inf else "its pdfs differ"
            raise DataError(
                f"the chunk at frame {start} of the lattice does not agree with the whole: {fault}"
            )
        frames = len(alignment)
        return GradientSums(frames, frames * is_lumped, *squares, error, ChunkHash(*hashed))

    def hash_output(self, output: DiscriminativeOutput) -> ChunkHash:
        """The hash of an example that is not merged, such as one that was read back from disk."""
        if output.supervision.num_sequences != 1:
            raise DataError(_MERGED)
        writer = Writer()
        write_supervision(writer, output.supervision)
        write_byte_weights(writer.token("<DW>"), output.deriv_weights)
        fits, hashed = sums.hash_chunk(as_array(bytes(writer.data)), self._criterion)
        if not fits:
            raise DataError(_OTHER_MODEL)
        return ChunkHash(*hashed)

    def _checked_scores(self, log_likelihoods: Floats | None, frames: int) -> Floats:
        if log_likelihoods is None:
            return _NO_SCORES
        scores = np.array(as_reals(log_likelihoods, "the log-likelihoods"), order="C")
        if scores.shape != (frames, self.transitions.num_pdfs) or not np.isfinite(scores).all():
            raise DataError(
                f"needs {frames} x {self.transitions.num_pdfs} finite log-likelihoods, one for "
                "each frame and pdf"
            )
        return scores

"""The result of splitting one utterance."""

from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Bools, Bytes, Floats, Int32s
from egsmith.errors import DataError
from egsmith.examples.discriminative.example import Piece
from egsmith.examples.discriminative.needed_frames import DERIVATIVE, LIKELIHOODS
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.lattice.criteria import Criterion, Derivative
from egsmith.lattice.frames import FrameLattice

# Float32 costs move a posterior by about 1e-7.
_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class ForcedCuts:
    """`lattice` is the utterance's, with the over-long segments rescored and cut at `times`."""

    times: list[int]
    lattice: FrameLattice
    log_likelihoods: Floats


@dataclass(frozen=True, eq=False)
class Segmentation:
    """`lattice` is the whole utterance's after determinization, and `relevance` is by frame."""

    pieces: list[Piece]
    statistics: SplitStatistics
    alignment: Int32s
    lattice: FrameLattice
    relevance: Bytes
    cuts: ForcedCuts | None
    context: tuple[int, int]
    """The frames of left and of right context."""

    @property
    def needed(self) -> Bools:
        """For each frame, whether it can have a derivative."""
        return np.equal(self.relevance, DERIVATIVE)

    @property
    def kept(self) -> Bools:
        """For each frame, whether a piece has its label."""
        kept = np.zeros(len(self.alignment), np.bool_)
        for piece in self.pieces:
            kept[piece.frames] = True
        return kept

    def derivative(self, criterion: Criterion) -> Derivative:
        """The derivative of the whole lattice."""
        return criterion.derivative(self.lattice, self.alignment)

    def check(self, criterion: Criterion) -> None:
        """Raise unless the pieces have the whole's derivative, and the windows that it needs.

        After forced cuts, the whole is the lattice that they left.
        """
        whole = self.lattice if self.cuts is None else self.cuts.lattice
        expected = criterion.derivative(whole, self.alignment)
        frames, pdfs, values = [expected.frames], [expected.pdfs], [-expected.values]
        for piece in self.pieces:
            self._check_windows(piece)
            found = criterion.derivative(piece.lattice, piece.alignment)
            frames.append(piece.frames[found.frames])
            pdfs.append(found.pdfs)
            values.append(found.values)
        num_pdfs = criterion.transitions.num_pdfs
        cells = np.concatenate(frames, dtype=np.int64) * num_pdfs + np.concatenate(pdfs)
        cells, cell_of = np.unique(cells, return_inverse=True)
        errors = np.abs(np.bincount(cell_of, np.concatenate(values)))
        if not errors.max(initial=0) <= _TOLERANCE * np.abs(expected.values).max(initial=1):
            frame, pdf = divmod(int(cells[errors.argmax()]), num_pdfs)
            raise DataError(
                f"the self-test failed: splitting changed the derivative for pdf {pdf} on frame "
                f"{frame} by {errors.max():.3g}"
            )

    def _check_windows(self, piece: Piece) -> None:
        left, right = self.context
        offsets = np.arange(left + 1 + right)
        places = np.flatnonzero(self.relevance[piece.frames] >= LIKELIHOODS)[:, None]
        windows = piece.frames[places] - left + offsets
        if (piece.rows[places + offsets] != windows.clip(0, len(self.alignment) - 1)).any():
            raise DataError("the self-test failed: excising changed a frame's context")

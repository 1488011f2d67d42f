"""MMI, MPFE and sMBR: their objectives, and the signed posteriors that Kaldi trains with."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bools, Float64s, Floats, Int32s
from egsmith.errors import DataError
from egsmith.hmm.transition_model import TransitionModel
from egsmith.jit import inline_kernel, kernel
from egsmith.lattice.compact import ACOUSTIC, GRAPH, Lattice, without_acoustic_costs
from egsmith.lattice.expansion import expand
from egsmith.lattice.forward_backward import forward_backward
from egsmith.lattice.frames import LABEL, FrameLattice, rescore
from egsmith.lattice.options import PosteriorOptions

_BOOSTED_ERROR, _ACCURACY, _ACCURACY_ONE_SILENCE = range(3)


@dataclass(frozen=True, eq=False)
class Derivative:
    """The derivative of `objective` by the *scaled* log-likelihoods, as a sparse matrix.

    Entry i is `values[i]` at (`frames[i]`, `pdfs[i]`); `frames` never falls. The objective is a
    sum over frames: the expected accuracy, or for MMI the numerator's scaled log-likelihood (0
    unless log-likelihoods were given) less the log of the lattice's total weight.
    """

    num_frames: int
    frames: Int32s
    pdfs: Int32s
    values: Float64s
    objective: float

    def dense(self, num_pdfs: int) -> Float64s:
        """The (num_frames, num_pdfs) matrix. `num_pdfs` must be above every one of `pdfs`."""
        matrix = np.zeros((self.num_frames, num_pdfs))
        matrix[self.frames, self.pdfs] = self.values
        return matrix

    def sizes(self) -> Float64s:
        """The sum of absolute values on each frame."""
        return np.bincount(self.frames, np.abs(self.values), self.num_frames).astype(np.float64)


class CriterionTables(NamedTuple):
    """A criterion as kernels take it. `pdfs` and `phones` are indexed by transition-id."""

    pdfs: Int32s
    phones: Int32s
    num_pdfs: int
    is_mmi: bool
    drop_frames: bool


class Scoring(NamedTuple):
    """`classes` and `is_silence` are indexed by transition-id."""

    classes: Int32s
    is_silence: Bools
    reward: int
    acoustic_scale: float
    boost: float


class Differentiated(NamedTuple):
    """A lattice, all that one forward-backward pass finds, and the entries of its `Derivative`.

    `scores` are log-weights and, like `posteriors`, by arc. `forward` is by time and state.
    """

    lattice: FrameLattice
    scores: Float64s
    posteriors: Float64s
    forward: Float64s
    expected_reward: float
    frames: Int32s
    pdfs: Int32s
    values: Float64s


class Criterion:
    """A sequence-training criterion, ready to apply to many lattices."""

    def __init__(
        self, transitions: TransitionModel, options: PosteriorOptions | None = None
    ) -> None:
        self.transitions = transitions
        self.options = options = options or PosteriorOptions()
        is_mmi = options.criterion == "mmi"
        self.tables = CriterionTables(
            transitions.pdfs, transitions.phones, transitions.num_pdfs, is_mmi, options.drop_frames
        )
        reward = _ACCURACY_ONE_SILENCE if options.one_silence_class else _ACCURACY
        self.scoring = Scoring(
            classes=transitions.pdfs if options.criterion == "smbr" else transitions.phones,
            is_silence=np.isin(transitions.phones, options.silence_phones),
            reward=_BOOSTED_ERROR if is_mmi else reward,
            acoustic_scale=float(options.acoustic_scale),
            boost=float(options.boost),
        )

    def derivative(
        self,
        lattice: Lattice | FrameLattice,
        alignment: Int32s,
        log_likelihoods: Floats | None = None,
    ) -> Derivative:
        """The derivative for an acyclic lattice whose paths are all as long as `alignment`.

        `alignment` is (frames,) transition-ids. Finite (frames, pdfs) `log_likelihoods` replace
        the lattice's acoustic costs, as they do in a trainer.
        """
        transitions = self.transitions
        options = self.options
        if isinstance(lattice, Lattice):
            if log_likelihoods is not None:
                lattice = without_acoustic_costs(lattice)
            lattice = expand(lattice, transitions, acoustic_scale=options.acoustic_scale)
        alignment = lattice.checked_alignment(alignment, transitions)
        if log_likelihoods is not None:
            lattice = rescore(lattice, log_likelihoods, transitions)
        return self.unchecked_derivative(lattice, alignment, log_likelihoods)

    def unchecked_derivative(
        self, lattice: FrameLattice, alignment: Int32s, log_likelihoods: Floats | None = None
    ) -> Derivative:
        """For a `checked_alignment`, and a lattice already rescored by any `log_likelihoods`."""
        frames, pdfs, sums, total = _derivative(lattice, alignment, self.tables, self.scoring)
        if self.tables.is_mmi:
            total = self._numerator(alignment, log_likelihoods) - total
        return Derivative(len(alignment), frames, pdfs, sums, total)

    def _numerator(self, alignment: Int32s, log_likelihoods: Floats | None) -> float:
        if log_likelihoods is None:
            return 0.0
        aligned = log_likelihoods[np.arange(len(alignment)), self.transitions.pdfs[alignment]]
        if not np.isfinite(aligned).all():
            raise DataError("a log-likelihood is NaN or infinite")
        return self.options.acoustic_scale * float(aligned.sum(dtype=np.float64))


@kernel
def _derivative(
    lattice: FrameLattice, alignment: Int32s, tables: CriterionTables, scoring: Scoring
) -> tuple[Int32s, Int32s, Float64s, float]:
    """The entries, and the expected accuracy or for MMI the log of the lattice's total weight."""
    found = differentiate(lattice, alignment, tables, scoring)
    total = found.forward[-1] if tables.is_mmi else found.expected_reward
    return found.frames, found.pdfs, found.values, total


@kernel
def differentiate(
    lattice: FrameLattice, alignment: Int32s, tables: CriterionTables, scoring: Scoring
) -> Differentiated:
    """`Criterion.unchecked_derivative` for kernels, given the criterion's tables and scoring."""
    bounds, widths, arcs, costs, _ = lattice
    rewards = _rewards(bounds, arcs, alignment, scoring)
    scores = np.empty(len(arcs), np.float64)
    for arc in range(len(arcs)):
        scores[arc] = -scoring.acoustic_scale * costs[arc, ACOUSTIC] - costs[arc, GRAPH]
        if tables.is_mmi and scoring.boost:
            scores[arc] += scoring.boost * rewards[arc]
    posteriors, derivatives, expected, forward = forward_backward(
        bounds, widths, arcs, scores, rewards
    )
    values = posteriors if tables.is_mmi else derivatives
    frames, pdfs, sums = _sum_by_pdf(bounds, arcs, values, alignment, tables)
    return Differentiated(lattice, scores, posteriors, forward, expected, frames, pdfs, sums)


@inline_kernel
def _rewards(bounds: Int32s, arcs: Int32s, alignment: Int32s, scoring: Scoring) -> Float64s:
    classes, is_silence, kind, _, _ = scoring
    rewards = np.empty(len(arcs), np.float64)
    for frame in range(len(alignment)):
        aligned = alignment[frame]
        for arc in range(bounds[frame], bounds[frame + 1]):
            label = arcs[arc, LABEL]
            same = classes[label] == classes[aligned]
            silent = is_silence[label]
            if kind == _BOOSTED_ERROR:
                rewards[arc] = not same and not silent
            elif kind == _ACCURACY:
                rewards[arc] = same and not silent
            else:
                rewards[arc] = same or (silent and is_silence[aligned])
    return rewards


@inline_kernel
def _sum_by_pdf(
    bounds: Int32s, arcs: Int32s, arc_values: Float64s, alignment: Int32s, tables: CriterionTables
) -> tuple[Int32s, Int32s, Float64s]:
    """For MMI, the arcs' values are subtracted from the alignment's 1."""
    pdf_of, _, num_pdfs, is_mmi, drop_frames = tables
    most = len(arcs) + len(alignment)
    frames, pdfs = np.empty(most, np.int32), np.empty(most, np.int32)
    values = np.empty(most, np.float64)
    entry_of = np.empty(num_pdfs, np.int32)
    for pdf in range(num_pdfs):
        entry_of[pdf] = -1
    end = 0
    for frame in range(len(alignment)):
        first = end
        if is_mmi:
            pdf = pdf_of[alignment[frame]]
            frames[end], pdfs[end], values[end] = frame, pdf, 0.0
            entry_of[pdf] = end
            end += 1
        for arc in range(bounds[frame], bounds[frame + 1]):
            pdf = pdf_of[arcs[arc, LABEL]]
            if entry_of[pdf] < 0:
                frames[end], pdfs[end], values[end] = frame, pdf, 0.0
                entry_of[pdf] = end
                end += 1
            values[entry_of[pdf]] += -arc_values[arc] if is_mmi else arc_values[arc]
        for entry in range(first, end):
            entry_of[pdfs[entry]] = -1
        # A frame's values sum to 0. To Kaldi, a pdf whose float32 posterior is 0 is missing.
        if end - first == 1 or (is_mmi and drop_frames and np.float32(values[first]) == 0):
            end = first
        elif is_mmi:
            values[first] += 1.0
    return frames[:end], pdfs[:end], values[:end]

"""Telling which transcripts do not fit their audio.

A model that is poor on the new audio finds right transcripts unlikely too, but it errs alike on
like sounds. So the corpus is a second judge: it knows what the network's output looks like where
the other utterances are aligned to each pdf. Both judges' losses are taken by frames, where words
that a transcript lacks show, and by phones, where words that were never said show. Noise or a
strange voice raises them too, so each is set against what recordings that sound alike have.
"""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from egsmith.alignment.options import AlignOptions
from egsmith.arrays import Bools, Float32s, Float64s, Int32s

MISFIT = "transcript does not fit the audio"

FEWEST_UTTERANCES = 30
"""A smaller corpus cannot say what is usual, so none of it is skipped."""

_SKETCH_DIM = 32
# Sums of multiples of this are exact, and so do not depend on the order of the utterances.
_GRAIN = 1 / 16
# A pdf's means start from the corpus's, which weigh as much as this many examples.
_PRIOR_COUNT = 3
# The corpus has half its say on a pdf that it has in this many frames, so rare words are spared.
_FRAMES_TO_KNOW = 30
# About one word.
_STRETCH_FRAMES, _STRETCH_PHONES = 15, 6
# The very worst stretch would grow with the length of an utterance, even of a good one.
_WORST_SHARE = 0.02
# The median distance from the median, of a normal distribution.
_QUARTILE = 0.6745
# The model's worst stretch alone has half the say at this size of corpus, or at this usual loss.
_SMALL_CORPUS, _GOOD_FIT = 55, 0.4
_RIDGE = 20
# Hard recordings also vary more, so they are allowed this share of their excess once again.
_ALLOWANCE = 0.5


class _Cues(NamedTuple):
    """Each is higher for a worse fit. All but `haste` are log-likelihoods lost for each frame."""

    base_in_worst_stretch: float
    corpus_by_frame: float
    base_by_phone: float
    corpus_by_phone: float
    haste: float
    """How much shorter than usual the phones of the most hurried stretch are, as a logarithm."""


# Where a model fits well, the cues hardly vary, and a merely harder utterance would stand out.
_LEAST_DEVIATIONS = np.array(_Cues(0.5, 0.5, 0.35, 0.5, 0.25))


def evidence(log_likelihoods: Float32s, pdfs: Int32s, is_loop: Bools) -> Float32s:
    """What `misfits` needs of an alignment: a few numbers for each frame, as (frames, columns).

    `log_likelihoods` is (frames, pdfs). The best path has (frames,) `pdfs`, and `is_loop` says
    which of its transitions are self-loops.
    """
    losses = log_likelihoods.max(axis=1) - log_likelihoods[np.arange(len(pdfs)), pdfs]
    sketch = log_likelihoods @ _cosines(log_likelihoods.shape[1])
    return np.column_stack([pdfs, is_loop, losses, sketch]).astype(np.float32)


def misfits(read: Callable[[], Iterable[tuple[str, Float32s]]], num_pdfs: int) -> dict[str, float]:
    """By how many standard deviations each transcript fits worse than is to be expected.

    `read` gives each utterance's key and `evidence`, in any order. It is called twice.
    """
    corpus = _Corpus((_Path(table) for _, table in read()), num_pdfs)
    rows = {}
    for key, table in read():
        path = _Path(table)
        rows[key] = corpus.cues(path), path.sound, len(table)
    if not (keys := sorted(rows)):
        return {}
    cues, sounds, frames = map(np.array, zip(*(rows[key] for key in keys), strict=True))
    trust = _trust(len(keys), float(np.median(cues[:, 0])))
    cues -= np.median(cues, axis=0)
    cues /= np.maximum(np.median(np.abs(cues), axis=0) / _QUARTILE, _LEAST_DEVIATIONS)
    by_frame, by_phone = cues[:, :2].sum(axis=1), cues[:, 2:].sum(axis=1)
    peers = _Peers(sounds, frames)
    scores = np.maximum(peers.excess(by_frame), peers.excess(by_phone))
    scores = trust * scores + (1 - trust) * cues[:, 0]
    return dict(zip(keys, scores.tolist(), strict=True))


def too_high(scores: dict[str, float], options: AlignOptions) -> list[str]:
    """The keys to skip, of a whole corpus's `misfits`."""
    if len(scores) < FEWEST_UTTERANCES or options.max_misfit == 0:
        return []
    return [key for key, score in scores.items() if score > options.max_misfit]


def _trust(utterances: int, usual_loss: float) -> float:
    """The corpus's say. A small one has not met all that is normal; a good model needs no help."""
    need = usual_loss**4 / (usual_loss**4 + _GOOD_FIT**4)
    return need * utterances**2 / (utterances**2 + _SMALL_CORPUS**2)


@functools.lru_cache(maxsize=1)
def _cosines(pdfs: int) -> Float32s:
    """(pdfs, _SKETCH_DIM). A tree numbers like pdfs together, so slow waves keep the most."""
    angles = np.outer(np.arange(pdfs) + 0.5, np.arange(1, _SKETCH_DIM + 1)) * np.pi / pdfs
    return np.asarray(np.cos(angles) / np.sqrt(pdfs), np.float32)


class _Path:
    """One utterance's `evidence`. A stay in an HMM state counts as a phone."""

    def __init__(self, table: Float32s) -> None:
        columns = table.astype(np.float64)
        self.pdfs, self.losses, sketch = table[:, 0].astype(int), columns[:, 2], columns[:, 3:]
        self._starts = np.append(0, 1 + np.flatnonzero(table[1:, 1] == 0))
        self._durations = np.diff(self._starts, append=len(table))
        self.first_pdfs = self.pdfs[self._starts]
        self.log_durations = _grained(np.log(self._durations))
        self.sketch = _grained(sketch - sketch.mean(axis=0))
        # It describes the recording, whatever the transcript is.
        self.sound = np.append(sketch.mean(axis=0), np.log(sketch.std(axis=0) + _GRAIN))

    def mean_by_phone(self, values: Float64s) -> float:
        return float(np.mean(np.add.reduceat(values, self._starts) / self._durations))


class _Corpus:
    """A Gaussian of the sketches at each pdf, all of one covariance, and how long phones last."""

    def __init__(self, paths: Iterable[_Path], num_pdfs: int) -> None:
        self._counts, self._sums = np.zeros(num_pdfs), np.zeros((num_pdfs, _SKETCH_DIM))
        phones, durations = np.zeros((2, num_pdfs))
        scatter = np.eye(_SKETCH_DIM)
        for path in paths:
            np.add.at(self._counts, path.pdfs, 1)
            np.add.at(self._sums, path.pdfs, path.sketch)
            np.add.at(phones, path.first_pdfs, 1)
            np.add.at(durations, path.first_pdfs, path.log_durations)
            scatter += path.sketch.T @ path.sketch
        between = self._sums.T / (self._counts + _PRIOR_COUNT) @ self._sums
        self._precision = np.linalg.inv(scatter - between) * self._counts.sum()
        self._overall_precision = np.linalg.inv(scatter) * self._counts.sum()
        usual = durations.sum() / max(phones.sum(), 1)
        self._log_durations = (durations + _PRIOR_COUNT * usual) / (phones + _PRIOR_COUNT)

    def cues(self, path: _Path) -> _Cues:
        """Of one of the corpus's paths, which is left out of the means lest it vouch for itself."""
        pdfs, places, counts = np.unique(path.pdfs, return_inverse=True, return_counts=True)
        sums = self._sums[pdfs]
        np.subtract.at(sums, places, path.sketch)
        others = (self._counts[pdfs] - counts)[places]
        means = sums[places] / (others + _PRIOR_COUNT)[:, None]
        aligned = _squares(path.sketch - means, self._precision)
        losses = (aligned - _squares(path.sketch, self._overall_precision)) / 2
        losses *= others / (others + _FRAMES_TO_KNOW)
        haste = self._log_durations[path.first_pdfs] - path.log_durations
        return _Cues(
            _worst_stretch(path.losses, _STRETCH_FRAMES),
            float(losses.mean()),
            path.mean_by_phone(path.losses),
            path.mean_by_phone(losses),
            _worst_stretch(haste, _STRETCH_PHONES),
        )


class _Peers:
    """A ridge regression from how the recordings sound, in which the others predict each one."""

    def __init__(self, sounds: Float64s, frames: Float64s) -> None:
        scaled = (sounds - sounds.mean(axis=0)) / np.maximum(sounds.std(axis=0), 1e-3)
        self._inputs = inputs = np.column_stack([scaled, np.ones(len(scaled))])
        self._fit = np.linalg.solve(inputs.T @ inputs + _RIDGE * np.eye(inputs.shape[1]), inputs.T)
        self._leverages = np.einsum("ij,ji->i", inputs, self._fit)
        # Less can be said of a recording that is like no other, or is short.
        self._weights = (1 - self._leverages) * np.sqrt(np.minimum(frames / np.median(frames), 1))

    def excess(self, values: Float64s) -> Float64s:
        """How far (utterances,) values lie above their predictions, in standard deviations."""
        weights, targets = self._weights, values
        for _ in range(2):
            fitted = self._inputs @ (self._fit @ targets)
            expected = (fitted - self._leverages * targets) / (1 - self._leverages)
            errors = (values - expected) * weights
            errors -= np.median(errors)
            deviation = max(np.median(np.abs(errors)) / _QUARTILE, np.median(weights))
            # In the second round, wrong transcripts no longer excuse their peers.
            targets = np.minimum(values, expected + 2 * deviation / weights)
        allowed = _ALLOWANCE * np.maximum(expected - np.median(expected), 0) * weights
        return np.asarray((errors - allowed) / deviation)


def _grained(values: Float64s) -> Float64s:
    return np.round(values / _GRAIN) * _GRAIN


def _squares(rows: Float64s, precision: Float64s) -> Float64s:
    return np.asarray(((rows @ precision) * rows).sum(axis=1))


def _worst_stretch(values: Float64s, width: int) -> float:
    """The mean of `width` values in a row, where it is nearly the highest."""
    totals, most = np.append(0, np.cumsum(values)), min(width, len(values))
    stretches = np.sort(totals[most:] - totals[:-most])
    return float(stretches[-1 - int(_WORST_SHARE * len(stretches))] / width)

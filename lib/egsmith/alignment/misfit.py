"""Telling which transcripts do not fit their audio."""

import numpy as np

from egsmith.alignment.options import AlignOptions
from egsmith.arrays import Bools, Float32s, Float64s, Int32s

MISFIT = "transcript does not fit the audio"

_DEFAULTS = AlignOptions()


def misfit(log_likelihoods: Float32s, pdfs: Int32s) -> float:
    """How much the (frames,) aligned `pdfs` lose against the best of (frames, pdfs), each frame."""
    aligned = log_likelihoods[np.arange(len(pdfs)), pdfs]
    return float((log_likelihoods.max(axis=1) - aligned).mean(dtype=np.float64))


def misfits(scores: Float64s, options: AlignOptions = _DEFAULTS) -> Bools:
    """Which of a corpus's (utterances,) misfits lie so far above the others as to be skipped."""
    if len(scores) < 10 or not options.max_misfit:
        return np.zeros(len(scores), np.bool_)
    median = np.median(scores)
    deviation = max(1.4826 * np.median(np.abs(scores - median)), 0.2)
    return np.asarray(scores > median + options.max_misfit * deviation)

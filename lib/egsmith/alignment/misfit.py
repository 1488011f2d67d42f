"""Telling which transcripts do not fit their audio.

Where a transcript is wrong, its alignment must pass through pdfs that the network finds unlikely.
A model that is poor on the new audio does that everywhere, so each utterance is judged against
the others.
"""

import numpy as np

from egsmith.alignment.options import AlignOptions
from egsmith.arrays import Bools, Float32s, Float64s, Int32s

MISFIT = "transcript does not fit the audio"

_DEFAULTS = AlignOptions()
# About one word.
_STRETCH_FRAMES = 15
# The very worst stretch would grow with the length of an utterance, even of a good one.
_WORST_SHARE = 0.02
# The median distance from the median, of a normal distribution.
_QUARTILE = 0.6745
# Where a model fits well, misfits hardly vary, and a merely harder utterance would stand out.
_LEAST_DEVIATION = 0.5


def misfit(log_likelihoods: Float32s, pdfs: Int32s) -> float:
    """What the aligned pdfs lose for each frame against the likeliest, over a bad stretch.

    `log_likelihoods` is (frames, pdfs) and `pdfs` (frames,). The result is 0 for a perfect fit, and
    is about 3 where a model that knows the domain meets the wrong words.
    """
    losses = log_likelihoods.max(axis=1) - log_likelihoods[np.arange(len(pdfs)), pdfs]
    totals = np.append(0, np.cumsum(losses, dtype=np.float64))
    width = min(_STRETCH_FRAMES, len(pdfs))
    stretches = np.sort(totals[width:] - totals[:-width])
    return float(stretches[-1 - int(_WORST_SHARE * len(stretches))] / _STRETCH_FRAMES)


def misfit_limit(scores: Float64s, options: AlignOptions = _DEFAULTS) -> float:
    """The highest misfit that is kept, in a corpus with these (utterances,) misfits."""
    if len(scores) == 0 or options.max_misfit == 0:
        return np.inf
    median = np.median(scores)
    deviation = max(np.median(np.abs(scores - median)) / _QUARTILE, _LEAST_DEVIATION)
    return float(median + options.max_misfit * deviation)


def misfits(scores: Float64s, options: AlignOptions = _DEFAULTS) -> Bools:
    """Which of a corpus's (utterances,) misfits lie so far above the others as to be skipped."""
    return np.asarray(scores) > misfit_limit(scores, options)

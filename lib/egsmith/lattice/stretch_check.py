"""Checking a determinized stretch against the whole lattice that it was cut from.

A cut keeps the posterior of every path through the stretch. Determinization then keeps the best of
the paths that have the same labels. So for each frame and pdf, two things hold whatever was merged:
the best path through it is as probable as in the whole lattice, and all paths through it together
are no more probable. Nothing here uses the code that cuts or determinizes.
"""

import math
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float64s, Int32s
from egsmith.jit import inline_kernel, kernel
from egsmith.lattice.compact import ACOUSTIC, GRAPH, SOURCE, TARGET
from egsmith.lattice.criteria import Differentiated
from egsmith.lattice.frames import LABEL

# A smaller posterior may have lost terms to underflow.
_TINY = 1e-280
# Columns of a frame's table of pdfs.
_LOWER, _UPPER, _BEST, _WHOLE_POSTERIOR, _POSTERIOR = range(5)


class Reference(NamedTuple):
    """A whole lattice, ready for its stretches to be checked. Make one with `make_reference`."""

    whole: Differentiated
    best_costs: Float64s
    first_states: Int32s
    """For each time, the place of its state 0 in `whole.forward`."""
    pdfs: Int32s
    table: Float64s


@inline_kernel
def make_reference(
    whole: Differentiated, best_costs: Float64s, pdfs: Int32s, num_pdfs: int
) -> Reference:
    """`best_costs` are those of the same expansion with `keep_best`, with acoustic costs scaled.

    `pdfs` is indexed by transition-id.
    """
    widths = whole.lattice.widths
    first_states = np.zeros(len(widths), np.int32)
    for time in range(1, len(widths)):
        first_states[time] = first_states[time - 1] + widths[time - 1]
    return Reference(whole, best_costs, first_states, pdfs, np.empty((num_pdfs, 5)))


@inline_kernel
def stretch_error(reference: Reference, found: Differentiated, start: int, log_one: float) -> float:
    """The most nats by which a stretch, which must fit from frame `start` on, breaks either rule.

    `log_one` is the score that stands for a probability of 1 in the stretch. The error is
    infinite if a frame has other pdfs than in the whole lattice.
    """
    whole, _, _, pdfs, table = reference
    stretch, posteriors = found.lattice, found.posteriors
    frames = len(stretch.bounds) - 1
    bounds = whole.lattice.bounds[start : start + frames + 1]
    widths = whole.lattice.widths[start : start + frames + 1]
    arcs = whole.lattice.arcs
    lower, upper = _window_scores(reference, start, start + frames)
    lower = _best_through(bounds, widths, arcs, lower)
    upper = _best_through(bounds, widths, arcs, upper)
    best = _best_through(stretch.bounds, stretch.widths, stretch.arcs, found.scores)
    error = ratio = 0.0
    for frame in range(frames):
        theirs = range(bounds[frame], bounds[frame + 1])
        ours = range(stretch.bounds[frame], stretch.bounds[frame + 1])
        for arc in ours:
            table[pdfs[stretch.arcs[arc, LABEL]], _UPPER] = -np.inf
        for arc in theirs:
            pdf = pdfs[arcs[arc, LABEL]]
            table[pdf, _LOWER] = table[pdf, _UPPER] = table[pdf, _BEST] = -np.inf
            table[pdf, _WHOLE_POSTERIOR], table[pdf, _POSTERIOR] = _TINY, 0.0
        for arc in theirs:
            pdf = pdfs[arcs[arc, LABEL]]
            table[pdf, _LOWER] = max(table[pdf, _LOWER], lower[arc - bounds[0]])
            table[pdf, _UPPER] = max(table[pdf, _UPPER], upper[arc - bounds[0]])
            table[pdf, _WHOLE_POSTERIOR] += whole.posteriors[arc]
        for arc in ours:
            pdf = pdfs[stretch.arcs[arc, LABEL]]
            if table[pdf, _UPPER] == -np.inf:
                return np.inf
            table[pdf, _BEST] = max(table[pdf, _BEST], best[arc] - log_one)
            table[pdf, _POSTERIOR] += posteriors[arc]
        for arc in theirs:
            pdf = pdfs[arcs[arc, LABEL]]
            if table[pdf, _BEST] == -np.inf:
                return np.inf
            error = max(error, table[pdf, _LOWER] - table[pdf, _BEST])
            error = max(error, table[pdf, _BEST] - table[pdf, _UPPER])
            ratio = max(ratio, table[pdf, _POSTERIOR] / table[pdf, _WHOLE_POSTERIOR])
    return max(error, math.log(ratio) + found.forward[-1] - log_one)


@inline_kernel
def _window_scores(reference: Reference, start: int, end: int) -> tuple[Float64s, Float64s]:
    """Scores of the arcs of some frames, whose sums are bounds on the paths' log-posteriors.

    The bounds differ only through epsilons, of which a stretch may keep the sum or the best.
    """
    whole, best_costs, first_states, _, _ = reference
    bounds, _, arcs, _, _ = whole.lattice
    scores, posteriors, forward = whole.scores, whole.posteriors, whole.forward
    base = bounds[start]
    lower, upper = np.empty(bounds[end] - base), np.empty(bounds[end] - base)
    for arc in range(base, bounds[end]):
        lower[arc - base] = -best_costs[arc, GRAPH] - best_costs[arc, ACOUSTIC]
        upper[arc - base] = scores[arc]
    # An arc before epsilons was copied for each state after them, and the copies are neighbours.
    copies = 0.0
    for arc in range(bounds[end - 1], bounds[end]):
        is_copy = arc > bounds[end - 1] and (
            arcs[arc, SOURCE] == arcs[arc - 1, SOURCE] and arcs[arc, LABEL] == arcs[arc - 1, LABEL]
        )
        copies = posteriors[arc] + (copies if is_copy else _TINY)
        before = forward[first_states[end - 1] + arcs[arc, SOURCE]]
        alone = math.log(posteriors[arc]) if posteriors[arc] > _TINY else -np.inf
        lower[arc - base] += alone - before - scores[arc]
        upper[arc - base] = math.log(copies) - before
    for arc in range(base, bounds[start + 1]):
        lower[arc - base] += forward[first_states[start] + arcs[arc, SOURCE]]
        upper[arc - base] += forward[first_states[start] + arcs[arc, SOURCE]]
    return lower, upper


@kernel
def _best_through(bounds: Int32s, widths: Int32s, arcs: Int32s, scores: Float64s) -> Float64s:
    """The score of the best path through each arc. Like `scores`, it starts at arc `bounds[0]`."""
    num_states = 0
    for time in range(len(widths)):
        num_states += widths[time]
    before, after = np.full(num_states, -np.inf), np.full(num_states, -np.inf)
    for state in range(widths[0]):
        before[state] = 0.0
    for state in range(num_states - widths[-1], num_states):
        after[state] = 0.0
    through = np.empty(len(scores))
    here, base = 0, bounds[0]
    for frame in range(len(bounds) - 1):
        there = here + widths[frame]
        for arc in range(bounds[frame], bounds[frame + 1]):
            through[arc - base] = before[here + arcs[arc, SOURCE]] + scores[arc - base]
            target = there + arcs[arc, TARGET]
            before[target] = max(before[target], through[arc - base])
        here = there
    for frame in range(len(bounds) - 2, -1, -1):
        there, here = here, here - widths[frame]
        for arc in range(bounds[frame], bounds[frame + 1]):
            source, rest = here + arcs[arc, SOURCE], after[there + arcs[arc, TARGET]]
            after[source] = max(after[source], scores[arc - base] + rest)
            through[arc - base] += rest
    return through

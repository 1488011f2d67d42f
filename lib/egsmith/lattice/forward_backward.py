"""The forward-backward algorithm, in float64."""

import math

import numpy as np

from egsmith.arrays import Float64s, Int32s
from egsmith.jit import kernel
from egsmith.lattice.compact import ACOUSTIC, GRAPH, SOURCE, TARGET
from egsmith.lattice.frames import FrameLattice


def arc_scores(lattice: FrameLattice, acoustic_scale: float) -> Float64s:
    """The log-weight of each arc."""
    return -acoustic_scale * lattice.costs[:, ACOUSTIC] - lattice.costs[:, GRAPH]


def state_scores(lattice: FrameLattice, scores: Float64s) -> tuple[Float64s, Float64s]:
    """The forward and backward log-probabilities of all states, in order of time."""
    forward, _ = _forward(lattice.bounds, lattice.widths, lattice.arcs, scores)
    # The reversed lattice numbers each time's states backwards too, so its scores are in reverse.
    frames, arcs, widths = lattice.arc_frames, lattice.arcs, lattice.widths
    mirrored = arcs.copy()
    mirrored[:, SOURCE] = widths[frames + 1] - 1 - arcs[:, TARGET]
    mirrored[:, TARGET] = widths[frames] - 1 - arcs[:, SOURCE]
    bounds = lattice.bounds[-1] - lattice.bounds[::-1]
    backward, _ = _forward(bounds, widths[::-1].copy(), mirrored[::-1].copy(), scores[::-1].copy())
    return forward, backward[::-1]


def arc_posteriors(lattice: FrameLattice, scores: Float64s) -> tuple[Float64s, float]:
    """The posterior of each arc, and the log of the paths' total weight."""
    rewards = np.zeros(len(scores))
    found = forward_backward(lattice.bounds, lattice.widths, lattice.arcs, scores, rewards)
    posteriors, _, _, forward = found
    return posteriors, forward.item(-1)


@kernel
def _forward(
    bounds: Int32s, widths: Int32s, arcs: Int32s, scores: Float64s
) -> tuple[Float64s, Float64s]:
    """Each state's forward score, and each arc's share of its target's."""
    num_states = 0
    for time in range(len(widths)):
        num_states += widths[time]
    forward, sums = np.empty(num_states, np.float64), np.empty(num_states, np.float64)
    shares = np.empty(len(arcs), np.float64)
    forward[0] = 0.0
    here = 0
    for frame in range(len(bounds) - 1):
        first, end = bounds[frame], bounds[frame + 1]
        there = here + widths[frame]
        for state in range(there, there + widths[frame + 1]):
            forward[state], sums[state] = -np.inf, 0.0
        for arc in range(first, end):
            shares[arc] = forward[here + arcs[arc, SOURCE]] + scores[arc]
            target = there + arcs[arc, TARGET]
            forward[target] = max(forward[target], shares[arc])
        # Most states have one arc, and need neither exp nor log.
        for arc in range(first, end):
            target = there + arcs[arc, TARGET]
            gap = shares[arc] - forward[target]
            shares[arc] = 1.0 if gap == 0 else math.exp(gap)
            sums[target] += shares[arc]
        if end - first > widths[frame + 1]:
            for arc in range(first, end):
                shares[arc] /= sums[there + arcs[arc, TARGET]]
            for state in range(there, there + widths[frame + 1]):
                if sums[state] != 1:
                    forward[state] += math.log(sums[state])
        here = there
    return forward, shares


@kernel
def forward_backward(
    bounds: Int32s, widths: Int32s, arcs: Int32s, scores: Float64s, rewards: Float64s
) -> tuple[Float64s, Float64s, float, Float64s]:
    """For each arc its posterior and the derivative of a path's expected reward by its score; then
    that expectation, and each state's forward score. The last is the log of the total weight.

    The backward pass hands each state's posterior to the arcs that enter it, by their shares.
    """
    forward, shares = _forward(bounds, widths, arcs, scores)
    num_states = len(forward)
    # A state's posterior, its expected reward so far, and its posterior times the reward to come.
    mass, past = np.empty(num_states, np.float64), np.empty(num_states, np.float64)
    future = np.empty(num_states, np.float64)
    for state in range(num_states):
        mass[state] = past[state] = future[state] = 0.0
    here = 0
    for frame in range(len(bounds) - 1):
        there = here + widths[frame]
        for arc in range(bounds[frame], bounds[frame + 1]):
            earned = past[here + arcs[arc, SOURCE]] + rewards[arc]
            past[there + arcs[arc, TARGET]] += shares[arc] * earned
        here = there
    expected = past[here]
    mass[here] = 1.0
    posteriors, derivatives = np.empty(len(arcs), np.float64), np.empty(len(arcs), np.float64)
    for frame in range(len(bounds) - 2, -1, -1):
        there, here = here, here - widths[frame]
        for arc in range(bounds[frame], bounds[frame + 1]):
            source, target = here + arcs[arc, SOURCE], there + arcs[arc, TARGET]
            posterior = shares[arc] * mass[target]
            to_come = shares[arc] * future[target] + posterior * rewards[arc]
            mass[source] += posterior
            future[source] += to_come
            posteriors[arc] = posterior
            derivatives[arc] = posterior * (past[source] - expected) + to_come
    return posteriors, derivatives, expected, forward

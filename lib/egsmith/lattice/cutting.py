"""Forcing a lattice through one state at chosen times, so that it can be split there."""

import numpy as np

from egsmith.arrays import Float64s, Int32s
from egsmith.lattice.compact import GRAPH, SOURCE, TARGET
from egsmith.lattice.forward_backward import arc_scores, state_scores
from egsmith.lattice.frames import FrameLattice

# In nats. It settles ties in favour of fewer cuts.
_COST_OF_A_CUT = 1e-3


class Cutter:
    """Cuts a lattice whose acoustic costs are per-frame ones, from `rescore`."""

    def __init__(self, lattice: FrameLattice, acoustic_scale: float) -> None:
        self._lattice = lattice
        self._forward, self._backward = state_scores(lattice, arc_scores(lattice, acoustic_scale))
        self._first_states = np.cumsum(lattice.widths) - lattice.widths
        self._prices = self.uncertainty() + _COST_OF_A_CUT

    def uncertainty(self) -> Float64s:
        """The entropy of the state at each time, in nats."""
        log_posteriors = self._forward + self._backward - self._forward[-1]
        return -np.add.reduceat(np.exp(log_posteriors) * log_posteriors, self._first_states)

    def choose(self, frames: Int32s, max_length: int) -> list[int]:
        """The times, least uncertain in sum, that divide `frames` into parts of `max_length`."""
        prices = self._prices[frames]
        totals = np.zeros(len(frames))
        previous = [0] * (len(frames) + 1)
        for place in range(1, len(frames) + 1):
            earliest = max(0, place - max_length)
            previous[place] = earliest + int(totals[earliest:place].argmin())
            if place < len(frames):
                totals[place] = totals[previous[place]] + prices[place]
        times = []
        place = len(frames)
        while place := previous[place]:
            times.append(int(frames[place]))
        return times[::-1]

    def pinched(self, times: list[int]) -> FrameLattice:
        """The lattice with one state at each of `times`, and every arc's posterior unchanged.

        Arcs into a cut carry the backward scores of their old targets as graph costs, and arcs
        out of it the forward scores of their old sources.
        """
        old = self._lattice
        widths, arcs, costs = old.widths.copy(), old.arcs.copy(), old.costs.copy()
        for time in times:
            states = slice(self._first_states[time], self._first_states[time] + widths[time])
            sides = ((time - 1, TARGET, self._backward), (time, SOURCE, self._forward))
            for frame, column, scores in sides:
                span = slice(old.bounds[frame], old.bounds[frame + 1])
                costs[span, GRAPH] += scores[states].max() - scores[states][arcs[span, column]]
                arcs[span, column] = 0
            widths[time] = 1
        return old._replace(widths=widths, arcs=arcs, costs=costs)

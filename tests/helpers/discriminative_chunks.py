"""Plans and lattices for the tests of cutting nnet3 discriminative examples."""

import numpy as np

from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.lattice.compact import ACOUSTIC, LENGTH, SOURCE, Lattice, to_noncompact
from egsmith.lattice.state_times import FRAMES_LEFT, assign_times


def plan_of(frames, *ranges):
    """A plan without context or subsampling. Each range is a first frame and a length."""
    chunks = np.array([[start, size, 0, 0, start] for start, size in ranges], np.int64)
    return ChunkPlan(frames, 1, chunks, 0, min(size for _, size in ranges))


def random_plan(rng, frames):
    """Up to three chunks, which may overlap, hold one another or leave gaps."""
    starts = np.unique(rng.integers(0, frames - 1, 3)).tolist()
    return plan_of(frames, *((t, int(rng.integers(2, frames - t + 1))) for t in starts))


def with_frame_costs(lattice, log_likelihoods, model):
    """The lattice as a decoder has it, with each frame's acoustic cost on that frame's arcs."""
    lattice = to_noncompact(lattice)
    timed = assign_times(lattice)
    labelled = lattice.arcs[:, LENGTH] == 1
    times = timed.num_frames - timed.states[lattice.arcs[labelled, SOURCE], FRAMES_LEFT]
    # States that lie on no path have no time.
    times = np.minimum(times, timed.num_frames - 1)
    costs = lattice.costs.copy()
    costs[:, ACOUSTIC] = 0
    costs[labelled, ACOUSTIC] = -log_likelihoods[times, model.pdfs[lattice.transition_ids]]
    return Lattice(lattice.num_states, lattice.start, lattice.arcs, costs, lattice.transition_ids)

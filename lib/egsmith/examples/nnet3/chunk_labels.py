"""The labels and weights that an utterance's chunks have, as arrays."""

import numpy as np

from egsmith.arrays import Float32s, Int64s
from egsmith.examples.lengths import label_step
from egsmith.examples.nnet3.chunks import SIZE, START, ChunkPlan
from egsmith.hmm.posteriors import Posteriors
from egsmith.jit import kernel


def shared_weights(plan: ChunkPlan) -> Float32s:
    """The weight of each of the utterance's label frames: 1/k for one that is in k chunks."""
    ranges = plan.chunks[:, START : SIZE + 1] // plan.frame_subsampling_factor
    return _shared_weights(ranges, plan.label_frames)


def chunk_labels(plan: ChunkPlan, posteriors: Posteriors) -> Posteriors:
    """Each of the plan's label frames as `build_examples` writes it.

    Its labels rise, have no repeats and no zeros, and are weighed by `shared_weights`.
    """
    given, frames = len(posteriors), plan.label_frames
    step = label_step(given, plan.num_frames, plan.frame_subsampling_factor)
    times = np.repeat(np.arange(given), np.diff(posteriors.bounds))
    used = (times % step == 0) & (times < frames * step)
    times = times[used] // step
    cells, places = np.unique(times << 31 | posteriors.labels[used], return_inverse=True)
    totals = np.zeros(len(cells), np.float32)
    np.add.at(totals, places, posteriors.weights[used] * shared_weights(plan)[times])
    cells = cells[totals != 0]
    bounds = np.searchsorted(cells >> 31, np.arange(frames + 1))
    return Posteriors(bounds, (cells & (2**31 - 1)).astype(np.int32), totals[totals != 0])


@kernel
def _shared_weights(ranges: Int64s, frames: int) -> Float32s:
    weights = np.zeros(frames, np.float32)
    for i in range(len(ranges)):
        for frame in range(ranges[i, 0], ranges[i, 0] + ranges[i, 1]):
            weights[frame] += 1
    for frame in range(frames):
        if weights[frame]:
            weights[frame] = 1 / weights[frame]
    return weights

"""Where the recipe puts the chunks of nnet3 discriminative examples."""

import numpy as np
import pytest

from egsmith.examples.nnet3.chunks import IVECTOR_FRAME, LEFT, RIGHT, SIZE, START
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.products.discriminative.nnet3.placing import Placing

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(
    ("widths", "overlap", "factor"),
    [((150,), 30, 1), ((150,), 30, 3), ((40, 25, 70), 0, 3), ((20,), 0, 4), ((-1,), 30, 3)],
)
def test_every_frame_is_in_a_chunk(widths, overlap, factor):
    options = ChunkOptions(
        num_frames=widths,
        num_frames_overlap=overlap,
        frame_subsampling_factor=factor,
        left_context=5,
        right_context=6,
        left_context_initial=2,
        right_context_final=3,
    )
    closing, leaving = (Placing(options, True, closes, 0) for closes in (True, False))
    had_gaps, counted = 0, closing.counter()
    for frames in range(2 * factor, 500):
        plan, usual = closing.plan("a", frames), leaving.plan("a", frames)
        chunks, covered = plan.chunks, np.zeros(frames + -frames % factor, bool)
        for start, size in chunks[:, [START, SIZE]]:
            assert 0 <= start <= len(covered) - size
            covered[start : start + size] = True
        assert covered.all()
        assert counted("a", frames) == len(plan)
        assert (np.diff(chunks[:, START]) > 0).all()
        assert not (chunks[:, [START, SIZE]] % factor).any() or not usual.lost_frames
        assert chunks[:, LEFT].tolist() == [2] + [5] * (len(plan) - 1)
        assert chunks[:, RIGHT].tolist() == [6] * (len(plan) - 1) + [3]
        assert ((offsets := chunks[:, IVECTOR_FRAME] - chunks[:, START]) >= 0).all()
        assert (offsets < chunks[:, SIZE]).all()
        assert len(plan) == 1 or set(chunks[:, SIZE]) <= set(options.chunk_sizes)
        assert usual.lost_frames or np.array_equal(chunks, usual.chunks)
        had_gaps += usual.lost_frames > 0
    assert had_gaps

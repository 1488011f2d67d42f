import numpy as np
import pytest

from egsmith.errors import OptionError, UnusableUtteranceError
from egsmith.examples.chain.chunks import frame_weights, joined_frame_weights, plan_chain_chunks
from egsmith.examples.nnet3.chunk_labels import shared_weights
from egsmith.examples.nnet3.chunks import IVECTOR_FRAME, SIZE, START, TOO_SHORT
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.randomness import derive_key

pytestmark = pytest.mark.kernels


def chunking(*widths, **others):
    return ChunkOptions(num_frames=widths, frame_subsampling_factor=3, **others)


def test_ivectors_come_from_all_over_the_chunk_and_from_nowhere_else():
    places = []
    for length in range(102, 1500):
        chunks = plan_chain_chunks(length, chunking(150, 110, 100), derive_key(0, length)).chunks
        assert (chunks[:, IVECTOR_FRAME] < length).all()
        places += ((chunks[:, IVECTOR_FRAME] - chunks[:, START]) / chunks[:, SIZE]).tolist()
    assert 0 <= min(places) <= max(places) < 1
    quarters = np.histogram(places, 4, (0, 1))[0] / len(places)
    assert quarters == pytest.approx([0.25] * 4, abs=0.03)


@pytest.mark.parametrize("overlap", [0, 30, 120])
def test_the_weights_of_a_frame_add_up_to_one_unless_it_is_lost(overlap):
    for length in range(150, 900, 7):
        plan = plan_chain_chunks(length, chunking(150, num_frames_overlap=overlap), length)
        weights, totals = shared_weights(plan), np.zeros(plan.label_frames)
        for start, size in plan.chunks[:, :2] // 3:
            totals[start : start + size] += weights[start : start + size]
        assert np.count_nonzero(totals == 0) == plan.lost_frames
        assert totals[totals > 0] == pytest.approx(1)


@pytest.mark.parametrize(("length", "size"), [(6, 6), (7, 9), (100, 102), (101, 102)])
def test_a_short_utterance_is_kept_only_on_request(length, size):
    options = chunking(150, 100, left_context=9, right_context=5, left_context_initial=2)
    with pytest.raises(UnusableUtteranceError, match=f"{length} frames, but a chunk needs 102"):
        plan_chain_chunks(length, options, 0)
    plan = plan_chain_chunks(length, options, 0, keep_short=True)
    assert plan.chunks[:, :4].tolist() == [[0, size, 2, 5]]
    assert plan.lost_frames == 0


def test_keeping_short_utterances_changes_no_other():
    plans = [plan_chain_chunks(500, chunking(150), 1, keep_short=keep) for keep in (False, True)]
    assert np.array_equal(plans[0].chunks, plans[1].chunks)


def test_no_chunk_has_fewer_frames_than_kaldi_reads():
    for options, keep in ((chunking(150), True), (chunking(-1), False)):
        with pytest.raises(UnusableUtteranceError, match="needs 6") as raised:
            plan_chain_chunks(5, options, 0, keep_short=keep)
        assert raised.value.reason == TOO_SHORT
    with pytest.raises(OptionError, match="width 3 has one frame"):
        plan_chain_chunks(500, chunking(150, 3), 0)


@pytest.mark.parametrize("overlap", [0, 120])
def test_joined_weights_are_those_of_each_utterance(overlap):
    options = chunking(150, 140, num_frames_overlap=overlap)
    plans = [plan_chain_chunks(n, options, n, keep_short=True) for n in range(10, 900, 7)]
    weights, lengths = joined_frame_weights(plans, [None] * len(plans))
    for plan, own in zip(plans, np.split(weights, np.cumsum(lengths)), strict=False):
        expected = frame_weights(plan, None)
        assert own.tolist() == expected[: len(own)].tolist()
        assert not expected[len(own) :].any()

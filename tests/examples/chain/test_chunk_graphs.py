"""Cutting and normalizing, against brute force."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from egsmith.errors import DataError, OptionError, UnusableUtteranceError
from egsmith.examples.chain.cutting import ChunkCutter
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.normalization import NO_PATH, TOO_LARGE, Normalizer
from egsmith.fst.acceptor import checked, from_arcs
from egsmith.hmm.transition_model import TRANSITION_MODEL
from graphs import best_costs, paths, random_acceptor
from timed_graphs import fewest_states, is_deterministic, random_timed, state_times

pytestmark = pytest.mark.kernels

FRAMES = 6
RANGES = np.array([[0, 6], [0, 1], [1, 4], [2, 4], [5, 1]])
# Phones 1 and 2 have a self-loop and share pdfs. Phone 3 has none.
MODEL = TRANSITION_MODEL.decode(
    b"""<TransitionModel> <Topology>
    <TopologyEntry> <ForPhones> 1 2 </ForPhones>
    <State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5
    </State> <State> 1 </State> </TopologyEntry>
    <TopologyEntry> <ForPhones> 3 </ForPhones>
    <State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 0 <Transition> 1 1 </State>
    <State> 1 </State> </TopologyEntry> </Topology>
    <Tuples> 3 1 0 0 1 2 0 0 2 3 0 1 1 </Tuples>
    <LogProbs> [ 0 -0.7 -0.7 -0.7 -0.7 0 ] </LogProbs> </TransitionModel>"""
)
LABELS = {1: 2, 2: 1, 3: 3, 4: 1, 5: 2}
LOOP_AFTER = {1: 1, 2: 1, 3: 3, 4: 3}
ANYTHING = from_arcs([(0, 0, label, 0.0) for label in (1, 2, 3)], {0: 0.0})


def utterance(seed, labels=3, **settings):
    graph = random_timed(seed, FRAMES, labels=labels, **settings)
    return Supervision((graph,), FRAMES, labels, weight=0.5)


def chunk_paths(supervision, first, frames):
    (graph,) = supervision.graphs
    walks = [(state, (), 0.0) for state, time in enumerate(state_times(graph)) if time == first]
    for _ in range(frames):
        walks = [
            (target, (*labels, label), cost + more)
            for state, labels, cost in walks
            for source, target, label, more in graph.to_arcs()
            if source == state
        ]
    return [walk[1:] for walk in walks]


def cheapest(weighted):
    return dict(sorted(weighted, key=lambda path: -path[1]))


def freed(timed_paths, longest):
    """Each sequence of pdfs that another timing of the same HMM states gives."""
    found = []
    for ids, cost in timed_paths:
        kept = [ids[0], *(each for each in ids[1:] if each not in (1, 3))]
        counts = [range(longest - len(kept) + 1 if each in LOOP_AFTER else 1) for each in kept]
        for loops in itertools.product(*counts):
            if len(kept) + sum(loops) <= longest:
                runs = [[e, *[LOOP_AFTER.get(e)] * n] for e, n in zip(kept, loops, strict=True)]
                found.append((tuple(LABELS[each] for run in runs for each in run), cost))
    return cheapest(found)


@pytest.mark.parametrize("seed", range(8))
def test_a_chunk_has_each_path_through_its_frames(seed):
    supervision = utterance(seed)
    chunks = ChunkCutter(None, None).cut(supervision, RANGES, 0)
    for (first, frames), chunk in zip(RANGES.tolist(), chunks, strict=True):
        (graph,) = chunk.graphs
        expected = chunk_paths(supervision, first, frames)
        assert sorted(paths(checked(graph), frames)) == sorted(expected)
        assert (chunk.frames_per_sequence, chunk.label_dim, chunk.weight) == (frames, 3, 0.5)
        assert chunk.is_constrained


@pytest.mark.parametrize("seed", range(16))
def test_a_constrained_chunk_gains_the_best_cost_of_each_sequence(seed):
    supervision = utterance(seed, weighted=seed % 2)
    normalization = random_acceptor(seed, 4, 14)
    scale = (1.0, 0.5, 0.0)[seed % 3]
    normalizer = Normalizer(normalization, scale=scale)
    added = best_costs(normalization, FRAMES)
    chunks = ChunkCutter(normalizer, None).cut(supervision, RANGES, 0)
    plain = ChunkCutter(None, None).cut(supervision, RANGES, 0)
    for (first, frames), chunk, later in zip(RANGES.tolist(), chunks, plain, strict=True):
        own = cheapest(chunk_paths(supervision, first, frames))
        expected = {said: cost + scale * added[said] for said, cost in own.items() if said in added}
        if not expected:
            assert chunk.reason == NO_PATH
            continue
        (graph,) = chunk.graphs
        assert best_costs(graph, frames) == expected
        assert is_deterministic(graph)
        assert graph.num_states == fewest_states(expected)
        assert state_times(graph)[-1] == frames
        assert normalizer.normalized(later).graphs[0].equals(graph)


@pytest.mark.parametrize("seed", range(12))
def test_an_unconstrained_chunk_has_each_timing_once(seed):
    supervision = utterance(seed, labels=5, weighted=seed % 2)
    chunks = ChunkCutter(None, MODEL).cut(supervision, RANGES, seed)
    for (first, frames), chunk in zip(RANGES.tolist(), chunks, strict=True):
        (graph,) = chunk.graphs
        timed_paths = chunk_paths(supervision, first, frames)
        assert is_deterministic(checked(graph))
        assert best_costs(graph, FRAMES) == freed(timed_paths, FRAMES)
        assert (chunk.is_constrained, chunk.label_dim, chunk.weight) == (False, 3, 0.5)
        alignments = [[LABELS[each] - 1 for each in ids] for ids, _ in timed_paths]
        assert chunk.alignment_pdfs.tolist() in alignments


@pytest.mark.parametrize("seed", range(6))
def test_an_unconstrained_chunk_gains_every_path_of_the_normalization_graph(seed):
    supervision = utterance(seed, labels=5)
    normalization = random_acceptor(seed, 3, 12)
    normalizer = Normalizer(normalization)
    (chunk,) = ChunkCutter(normalizer, MODEL).cut(supervision, [[1, 3]], 0)
    own = freed(chunk_paths(supervision, 1, 3), 4)
    expected = [(said, own[said] + cost) for said, cost in paths(normalization, 4) if said in own]
    assert sorted(paths(chunk.graphs[0], 4)) == sorted(expected)
    (plain,) = ChunkCutter(None, MODEL).cut(supervision, [[1, 3]], 0)
    later = normalizer.normalized(plain)
    assert later.graphs[0].equals(chunk.graphs[0])
    assert np.array_equal(later.alignment_pdfs, chunk.alignment_pdfs)


def test_the_alignment_depends_on_the_key_and_the_first_frame_alone():
    arcs = [(time, time + 1, label, 0.0) for time in range(60) for label in (2, 3, 5)]
    supervision = Supervision((from_arcs(arcs, {60: 0.0}),), 60, 5)

    def alignments(ranges, key):
        chunks = ChunkCutter(None, MODEL).cut(supervision, ranges, key)
        return [chunk.alignment_pdfs.tolist() for chunk in chunks]

    first, second = alignments([[0, 30], [30, 30]], 1)
    assert alignments([[30, 30]], 1) == [second]
    assert first != second != alignments([[30, 30]], 2)[0]
    assert set(first) == {0, 1, 2}


def test_states_out_of_order_or_off_every_path_change_nothing():
    supervision = utterance(3)
    (graph,) = supervision.graphs
    last = graph.num_states
    arcs = [(last - source, last - target, *rest) for source, target, *rest in graph.to_arcs()]
    finals = {last - state: cost for state, cost in enumerate(graph.finals.tolist())}
    untidy = from_arcs([*arcs, (last, 0, 1, 0.0)], finals, start=last)
    cutter = ChunkCutter(None, None)
    chunks = cutter.cut(replace(supervision, graphs=(untidy,)), RANGES, 0)
    for chunk, expected in zip(chunks, cutter.cut(supervision, RANGES, 0), strict=True):
        assert chunk.graphs[0].equals(expected.graphs[0])


def test_a_chunk_that_fails_says_why_and_leaves_the_others():
    easy = [(time, time + 1, 1, 0.0) for time in range(4)]
    wide = [(time, time + 1, label, 0.0) for time in range(4, 44) for label in (1, 2)]
    supervision = Supervision((from_arcs([*easy, *wide, (44, 45, 3, 0.0)], {45: 0.0}),), 45, 3)
    # Two 1s that are 19 frames apart lower the cost, so a state must recall that many labels.
    arcs = [(0, 1, 1, 0.0), (19, 20, 1, 0.0)]
    arcs += [(state, state, label, 0.0) for state in (0, 20) for label in (1, 2)]
    arcs += [(state, state + 1, label, 0.0) for state in range(1, 19) for label in (1, 2)]
    normalizer = Normalizer(from_arcs(arcs, {0: 1.0, 20: 0.0}), budget=20_000)
    chunks = ChunkCutter(normalizer, None).cut(supervision, [[4, 40], [43, 2], [0, 4]], 0)
    assert [chunk.reason for chunk in chunks[:2]] == [TOO_LARGE, NO_PATH]
    assert "20,000 steps" in str(chunks[0])
    assert "the label 3, but the normalization graph's end at 2" in str(chunks[1])
    assert best_costs(chunks[2].graphs[0], 4) == {(1, 1, 1, 1): 1.0}


@pytest.mark.parametrize("transitions", [None, MODEL])
def test_any_budget_gives_the_whole_chunk_or_none(transitions):
    supervision = utterance(1, labels=5)

    def chunk(budget):
        cutter = ChunkCutter(Normalizer(ANYTHING, budget=budget), transitions, budget=budget)
        return cutter.cut(supervision, [[0, FRAMES]], 0)[0]

    whole = chunk(10**6).graphs[0]
    outcomes = [chunk(budget) for budget in range(0, 2000, 7)]
    failures = [each for each in outcomes if isinstance(each, UnusableUtteranceError)]
    assert 0 < len(failures) < len(outcomes)
    assert {failure.reason for failure in failures} == {TOO_LARGE}
    assert all(each.graphs[0].equals(whole) for each in outcomes[len(failures) :])


def test_merged_unconstrained_graphs_are_weighed_each_but_constrained_ones_are_refused():
    normalizer = Normalizer(ANYTHING._replace(costs=np.ones(3, np.float32)))
    loops = tuple(from_arcs([(0, 0, label, 0.0)], {0: 0.0}) for label in (1, 2))
    merged = normalizer.normalized(Supervision(loops, 2, 3, False, 2))
    assert [best_costs(graph, 1) for graph in merged.graphs] == [
        {(): 0, (1,): 1},
        {(): 0, (2,): 1},
    ]
    with pytest.raises(DataError, match=r"2 constrained sequences .* before merging"):
        normalizer.normalized(Supervision((random_timed(0, 6),), 3, 3, True, 2))


@pytest.mark.parametrize(
    ("arcs", "finals", "message"),
    [
        ([(0, 1, 1), (1, 2, 1), (0, 2, 1)], [2], "several lengths"),
        ([(0, 1, 1), (1, 2, 1)], [1, 2], "several lengths"),
        ([(0, 1, 1), (1, 2, 1), (2, 2, 1)], [2], "several lengths"),
        ([(0, 1, 1), (1, 2, 1), (2, 3, 1)], [3], "has 2 frames, but its graph's paths have 3"),
        ([(0, 1, 1), (1, 2, 1)], [], "has no path"),
    ],
)
def test_a_damaged_supervision_is_refused(arcs, finals, message):
    graph = from_arcs([(*arc, 0.0) for arc in arcs], dict.fromkeys(finals, 0.0))
    supervision = Supervision((graph,), 2, 3)
    with pytest.raises(DataError, match=message):
        ChunkCutter(None, None).cut(supervision, [[0, 1]], 0)
    with pytest.raises(DataError, match=message):
        Normalizer(ANYTHING).normalized(supervision)


@pytest.mark.parametrize(
    ("changes", "ranges", "message"),
    [
        ({}, [[3, 4]], "4 frames from frame 3 does not fit the supervision's 6"),
        ({}, [[-1, 2]], "from frame -1"),
        ({}, [[2, 0]], "0 frames"),
        ({}, [0, 2], r"not of the shape \(2,\)"),
        ({"is_constrained": False}, [[0, 2]], "no times"),
        ({"num_sequences": 2, "frames_per_sequence": 3}, [[0, 2]], "only one sequence"),
        ({"graphs": (from_arcs([(0, 1, 0, 0.0)], {1: 0.0}),)}, [[0, 1]], "epsilons"),
    ],
)
def test_what_cannot_be_cut_is_refused(changes, ranges, message):
    with pytest.raises(DataError, match=message):
        ChunkCutter(None, None).cut(replace(utterance(0), **changes), ranges, 0)


def test_graphs_and_models_that_do_not_belong_together_are_refused():
    with pytest.raises(DataError, match=r"has 3 labels, .* model's 5 transition-ids"):
        ChunkCutter(None, MODEL).cut(utterance(0), RANGES, 0)
    wider = Normalizer(from_arcs([(0, 0, 4, 0.0)], {0: 0.0}))
    message = "labels up to 4, but the supervision has 3 pdfs"
    with pytest.raises(DataError, match=message):
        wider.normalized(utterance(0))
    with pytest.raises(DataError, match=message):
        ChunkCutter(wider, MODEL).cut(utterance(0, labels=5), RANGES, 0)
    with pytest.raises(DataError, match="no epsilons, but has 1 among its 2 arcs"):
        Normalizer(from_arcs([(0, 1, 0, 0.0), (1, 1, 1, 0.0)], {1: 0.0}))
    with pytest.raises(DataError, match="no arcs"):
        Normalizer(from_arcs([], {0: 0.0}))
    for scale in (-1.0, math.nan, math.inf):
        with pytest.raises(OptionError, match="normalization-fst-scale"):
            Normalizer(ANYTHING, scale=scale)

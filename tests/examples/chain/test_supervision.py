import math
import random

import numpy as np
import pytest

from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.examples.chain import supervision
from egsmith.examples.chain.options import SupervisionOptions
from egsmith.examples.chain.supervision import BUDGET, SupervisionBuilder
from egsmith.fst.acceptor import checked, trimmed
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import Lattice
from graphs import best_costs
from support import assert_survives_damage
from trees import CONTEXTS, PHONES, TOPOLOGIES, RandomSystem, assert_same_costs, phone_lattice

pytestmark = pytest.mark.kernels


def builder_of(system=None, **options):
    system = system or RandomSystem(0, "chain", (2, 1))
    return SupervisionBuilder(system.tree, system.model, SupervisionOptions(**options))


def timed_paths(lattice):
    """Each path's phones with their first and end frames, and its graph cost."""
    pending = [(lattice.start, 0, (), 0.0)]
    while pending:
        state, time, said, cost = pending.pop()
        for source, target, phone, more, _, ids in lattice.to_arcs():
            if source == state and target < 0:
                yield said, cost + more
            elif source == state:
                end = time + len(ids)
                pending.append((target, end, (*said, (phone, time, end)), cost + more))


def enumerate_supervision(system, lattice, options):
    paths = list(timed_paths(lattice))
    times = range(0, paths[0][0][-1][2], options.frame_subsampling_factor)
    permitted = [
        {
            phone
            for said, _ in paths
            for phone, first, end in said
            if first - options.left_tolerance <= time < end + options.right_tolerance
        }
        for time in times
    ]
    best = min(cost for _, cost in paths)
    phone_of, pdf_of = system.model.phones.tolist(), system.model.pdfs.tolist()
    costs = {}
    for said, cost in paths:
        for ids, _ in system.alignments([phone for phone, _, _ in said], len(times)):
            if len(ids) == len(times) and all(
                phone_of[i] in permitted[t] for t, i in enumerate(ids)
            ):
                labels = tuple(pdf_of[i] + 1 for i in ids) if options.convert_to_pdfs else ids
                costs[labels] = min(costs.get(labels, math.inf), options.lm_scale * (cost - best))
    return costs, len(times)


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("context", CONTEXTS)
def test_supervisions_agree_with_enumeration(topology, context):
    system = RandomSystem(4, topology, context)
    rng = random.Random(f"{topology} {context}")
    compared = 0
    for _ in range(8):
        factor, left = rng.randint(1, 3), rng.randint(0, 3)
        builder = builder_of(
            system,
            frame_subsampling_factor=factor,
            left_tolerance=left,
            right_tolerance=max(rng.randint(0, 3), factor - 1 - left),
            lm_scale=rng.choice([0.0, 0.5]),
            convert_to_pdfs=rng.random() < 0.5,
        )
        lattice = phone_lattice(rng, rng.randint(5 * factor, 6 * factor))
        expected, frames = enumerate_supervision(system, lattice, builder.options)
        if not expected:
            with pytest.raises(UnusableUtteranceError, match="do not fit"):
                builder.from_lattice(lattice)
            continue
        made = builder.from_lattice(lattice)
        (graph,) = made.graphs
        assert made.frames_per_sequence == frames
        assert trimmed(checked(graph)).equals(graph)
        assert_same_costs(best_costs(graph, frames + 1), expected)
        compared += 1
    assert compared >= 3


def test_an_alignment_is_a_lattice_of_one_path():
    phones, durations = [1, 4, 4, 2], [7, 3, 1, 9]
    arcs = [(i, i + 1, phones[i], 0, 0, [1] * durations[i]) for i in range(4)]
    builder = builder_of(frame_subsampling_factor=3)
    expected = builder.from_lattice(Lattice.from_arcs([*arcs, (4, -1, 0, 0, 0, [])]))
    made = builder.from_phones(phones, durations)
    assert made.frames_per_sequence == 7
    assert made.graphs[0].equals(expected.graphs[0])


def test_a_cost_stands_where_its_path_leaves_the_best_one():
    arcs = [(0, 1, 1, 3, 9, [1]), (1, 2, 2, 0, 9, [1]), (1, 3, 4, 0, 9, [1])]
    arcs += [(2, 4, 1, 1, 9, [1]), (3, 4, 1, 5, 0, [1]), (4, -1, 0, 7, 9, [])]
    builder = builder_of(lm_scale=0.5, left_tolerance=0, right_tolerance=0)
    (graph,) = builder.from_lattice(Lattice.from_arcs(arcs)).graphs
    assert sorted(graph.costs[graph.sources() == 1]) == [0, 2]
    assert graph.costs.sum() == 2
    assert graph.finals.min() == 0


def test_arcs_on_no_path_permit_nothing():
    arcs = [(0, 1, 1, 0, 0, [1] * 3), (1, 2, 2, 0, 0, [1] * 3), (2, -1, 0, 0, 0, [])]
    dead = [(0, 3, 2, 0, 0, [1] * 4), (0, 2, 2, math.inf, 0, [1] * 6), (4, 1, 0, 0, 0, [])]
    builder = builder_of(left_tolerance=0, right_tolerance=0)
    assert builder.from_lattice(Lattice.from_arcs(arcs + dead)).graphs[0].num_arcs == 6


def test_paths_that_fall_behind_for_good_take_no_work(monkeypatch):
    # Both phones are permitted on every frame, but only a path that never waits can finish.
    count = 60_000
    monkeypatch.setattr(supervision, "BUDGET", BUDGET._replace(states=count + 1))
    made = builder_of().from_phones([1, 2] * (count // 2), [1] * count)
    assert made.graphs[0].num_arcs == count


def test_half_an_hour_takes_work_in_proportion(monkeypatch):
    monkeypatch.setattr(supervision, "BUDGET", BUDGET._replace(states=4 * 60_000))
    made = builder_of(frame_subsampling_factor=3).from_phones(PHONES * 6000, [10] * 18_000)
    assert made.frames_per_sequence == 60_000


@pytest.mark.parametrize("limit", ["states", "arcs", "steps"])
def test_each_limit_of_the_budget_skips_an_utterance(monkeypatch, limit):
    arguments = [1, 2] * 20, [3] * 40
    assert builder_of().from_phones(*arguments).graphs[0].num_states > 1000
    monkeypatch.setattr(supervision, "BUDGET", BUDGET._replace(**{limit: 1000}))
    with pytest.raises(UnusableUtteranceError, match=f"1000 {limit}") as raised:
        builder_of().from_phones(*arguments)
    assert raised.value.reason == "graph too large"


def test_a_length_past_the_budget_is_skipped_before_any_work():
    with pytest.raises(UnusableUtteranceError, match="its 4294967294 frames"):
        builder_of().from_phones([1, 2], [2**31 - 1] * 2)


END = (1, -1, 0, 0, 0, [])


@pytest.mark.parametrize(
    ("arcs", "cause", "reason"),
    [
        ([], "is empty", "empty lattice"),
        ([(0, 1, 0, 0, 0, [1]), END], "without a phone", "lattice not divided into phones"),
        (
            [(0, 1, 1, 0, 0, [1]), (1, -1, 0, 0, 0, [1, 1])],
            "final weight of 2 frames",
            "lattice not divided into phones",
        ),
        ([(0, 2, 1, 0, 0, [1]), (2, 1, 2, 0, 0, [1]), END], "into 1 supervised", "too many phones"),
        ([(0, 1, 1, 0, 0, [1]), (1, 0, 2, 0, 0, [1]), END], "has a cycle", None),
        ([(0, 1, 1, 0, 0, [1]), (0, 1, 2, 0, 0, [1, 1]), END], "different lengths", None),
        ([(0, 1, 1, math.nan, 0, [1]), END], "NaN", None),
        ([(0, 1, 77, 0, 0, [1]), END], "phone 77, .*--replace-output-symbols", None),
        ([(0, 1, -1, 0, 0, [1]), END], "phone -1", None),
    ],
)
def test_what_is_no_lattice_of_phones_is_named(arcs, cause, reason):
    with pytest.raises(DataError, match=cause) as raised:
        builder_of(frame_subsampling_factor=3).from_lattice(Lattice.from_arcs(arcs))
    assert getattr(raised.value, "reason", None) == reason


@pytest.mark.parametrize(
    ("phones", "durations", "cause"),
    [
        ([], [], "no phones"),
        ([1, 2], [3], "2 phones, but 1 durations"),
        ([1, 2], [3, 0], "a phone of 0 frames"),
        ([1, 3], [3, 3], "the phone 3"),
        ([1], [2.5], "integers"),
    ],
)
def test_bad_alignments_are_named(phones, durations, cause):
    with pytest.raises(DataError, match=cause):
        builder_of().from_phones(phones, durations)


def test_damaged_lattices_are_survived():
    builder = builder_of(RandomSystem(0, "chain", (3, 1)), lm_scale=0.5)

    def use(lattice):
        (graph,) = builder.from_lattice(lattice).graphs
        assert np.isfinite(checked(graph).costs).all()

    assert_survives_damage(COMPACT_LATTICE, phone_lattice(random.Random(0), 9), use)

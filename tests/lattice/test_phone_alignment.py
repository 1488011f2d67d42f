"""Phone alignment against every path of small lattices."""

import functools
import tracemalloc

import numpy as np
import pytest

from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.hmm.transition_model import read_transition_model
from egsmith.lattice import phone_alignment
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.lattice.options import PhoneAlignmentOptions
from egsmith.lattice.phone_alignment import PhoneAligner
from hmm_lattices import (
    HMMS,
    arc_paths,
    is_sorted_and_connected,
    mixed_model,
    phones_of,
    random_hmm_lattice,
    transitions,
)
from random_lattices import read_parts
from support import DEMO, assert_survives_damage

pytestmark = pytest.mark.kernels

ENTER, STAY = transitions()[3, 0, 0, 1], transitions()[3, 0, 0, 0]
OTHER = transitions()[4, 0, 0, 2]


@functools.cache
def cases(reorder=True, whole=True):
    rng = np.random.default_rng(0)
    return [random_hmm_lattice(rng, reorder=reorder, whole=whole) for _ in range(60)]


def aligner(**options):
    return PhoneAligner(mixed_model(), PhoneAlignmentOptions(**options))


def linear(ids):
    return Lattice.from_arcs([(0, FINAL, 0, 0.0, 0.0, ids)])


def whole_paths(lattice):
    """The words, transition-ids and two costs of each path."""
    return sorted(
        (
            tuple(word for word, *_ in path if word),
            sum((arc[1] for arc in path), ()),
            sum(arc[2] for arc in path),
            sum(arc[3] for arc in path),
        )
        for path in arc_paths(lattice)
    )


def cheapest(paths, key):
    found = {}
    for path in sorted(paths, key=lambda path: -path[2] - path[3]):
        found[key(path)] = path[2] + path[3]
    return found


def assert_among(paths, others, compared):
    costs = {}
    for path in others:
        costs.setdefault(path[compared], []).append(path[2:])
    for path in paths:
        assert np.abs(np.subtract(costs[path[compared]], path[2:])).max(axis=1).min() < 1e-4


@pytest.mark.parametrize("reorder", [True, False])
def test_with_epsilons_every_path_stays_and_no_arc_splits_or_joins_phones(reorder):
    align = aligner(reorder=reorder, remove_epsilon=False).align
    for lattice in cases(reorder):
        aligned, ends_inside_phone = align(lattice)
        assert is_sorted_and_connected(aligned)
        assert not ends_inside_phone
        for ours, given in zip(whole_paths(aligned), whole_paths(lattice), strict=True):
            assert ours[:2] == given[:2]
            assert ours[2:] == pytest.approx(given[2:], abs=1e-4)
        for path in arc_paths(aligned):
            strings = [ids for _, ids, _, _ in path if ids]
            assert strings == [ids for _, ids in phones_of(sum(strings, ()), reorder)]


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("reorder", [True, False])
def test_a_phone_lattice_has_the_best_path_of_each_timing_of_phones(reorder, whole):
    def timing(path):
        return tuple((phone, len(ids)) for phone, ids in phones_of(path[1], reorder))

    phone_lattice = aligner(reorder=reorder).phone_lattice
    for lattice in cases(reorder, whole):
        aligned = phone_lattice(lattice)
        assert is_sorted_and_connected(aligned)
        for *arcs, final in arc_paths(aligned):
            assert final[:2] == (0, ())
            assert [arc[:2] for arc in arcs] == phones_of(sum((a[1] for a in arcs), ()), reorder)
        ours, given = whole_paths(aligned), whole_paths(lattice)
        assert cheapest(ours, timing) == pytest.approx(cheapest(given, timing), abs=1e-4)
        assert_among(ours, given, 1)


def test_without_epsilons_each_sequence_of_words_keeps_its_best_path():
    align = aligner().align
    for lattice in cases():
        aligned = align(lattice).lattice
        assert is_sorted_and_connected(aligned)
        assert all(word or target == FINAL for _, target, word, *_ in aligned.to_arcs())
        ours, given = whole_paths(aligned), whole_paths(lattice)
        expected = cheapest(given, lambda path: path[0])
        assert cheapest(ours, lambda path: path[0]) == pytest.approx(expected, abs=1e-4)
        assert_among(ours, given, slice(2))


def test_a_path_that_ends_inside_a_phone_is_noticed():
    last = {number for (phone, _, _, to), number in transitions().items() if to == len(HMMS[phone])}
    align = aligner().align
    found = [align(lattice).ends_inside_phone for lattice in cases(whole=False)]
    assert found == [
        any(last.isdisjoint(phones_of(path[1], True)[-1][1]) for path in whole_paths(lattice))
        for lattice in cases(whole=False)
    ]
    assert set(found) == {True, False}


def test_the_order_of_self_loops_is_the_lattices_own_unless_both_fit():
    def strings(ids, reorder):
        return [arc[5] for arc in aligner(reorder=reorder).phone_lattice(linear(ids)).to_arcs()]

    for reorder in (True, False):
        assert strings([ENTER, STAY, OTHER], reorder) == [[ENTER, STAY], [OTHER], []]
        assert strings([STAY, ENTER, ENTER], reorder) == [[STAY, ENTER], [ENTER], []]
    assert strings([ENTER, STAY, ENTER], True) == [[ENTER, STAY], [ENTER], []]
    assert strings([ENTER, STAY, ENTER], False) == [[ENTER], [STAY, ENTER], []]


def test_an_arc_gives_its_costs_to_the_phone_before_it():
    arcs = [(0, 1, 7, 1, 10, [ENTER, ENTER]), (1, 2, 8, 2, 20, [ENTER]), (2, FINAL, 0, 4, 40, [])]
    expected = [(0, 1, 3, 1, 10, [ENTER]), (1, 2, 3, 2, 20, [ENTER]), (2, 3, 3, 4, 40, [ENTER])]
    aligned = aligner().phone_lattice(Lattice.from_arcs(arcs))
    assert aligned == Lattice.from_arcs([*expected, (3, FINAL, 0, 0, 0, [])])


def test_another_models_lattices_are_refused():
    lattices = read_parts("exp/denlats/lat.1.gz", COMPACT_LATTICE)
    model = read_transition_model(DEMO / "exp/nnet2/final.mdl")
    phone_lattice = PhoneAligner(model).phone_lattice
    for lattice in lattices.values():
        shifted = lattice.transition_ids % model.num_transition_ids + 1
        foreign = Lattice(lattice.num_states, lattice.start, lattice.arcs, lattice.costs, shifted)
        with pytest.raises(DataError, match=r"HMMs do not: frame .* another tree") as caught:
            phone_lattice(foreign)
        assert not isinstance(caught.value, UnusableUtteranceError)


@pytest.mark.parametrize(
    ("lattice", "message"),
    [
        (linear([999]), "transition-id 999, but the model's run from 1 to"),
        (linear([transitions()[5, 0, 0, 1], transitions()[5, 1, 0, 0], ENTER]), "a phone begins"),
        (Lattice.from_arcs([(0, 0, 0, 0, 0, [ENTER]), (0, FINAL, 0, 0, 0, [])]), "cycle"),
        (Lattice.from_arcs([(0, FINAL, 0, np.nan, 0, [ENTER])]), "NaN"),
    ],
)
def test_faults(lattice, message):
    with pytest.raises(DataError, match=message) as caught:
        aligner().phone_lattice(lattice)
    assert not isinstance(caught.value, UnusableUtteranceError)


@pytest.mark.parametrize("lattice", [Lattice.from_arcs([]), linear([])])
def test_an_empty_lattice_is_unusable(lattice):
    with pytest.raises(UnusableUtteranceError, match="empty"):
        aligner().phone_lattice(lattice)


def silence_of_many_ways(frames):
    """One phone with 2^frames alignments."""
    ids = transitions()
    arcs = [(0, 1, 0, 0, 0, [ids[1, 0, 0, 1]])]
    for state in range(1, frames + 1):
        ways = ([ids[1, 1, 0, middle], ids[1, middle, 0, 1]] for middle in (2, 3))
        arcs += [(state, state + 1, 0, 0, way[0], way) for way in ways]
    end = (frames + 1, FINAL, 0, 0, 0, [ids[1, 1, 0, 4], ids[1, 4, 0, 5]])
    return Lattice.from_arcs([*arcs, end])


def words_after_epsilons(count):
    """Without epsilons, each state would have an arc to each later one."""
    arcs = [(state, state + 1, word, 0, 0, []) for state in range(count) for word in (0, 7)]
    return Lattice.from_arcs([*arcs, (count, FINAL, 0, 0, 0, [ENTER])])


@pytest.mark.parametrize("make", [silence_of_many_ways, words_after_epsilons])
def test_the_budget_bounds_memory(make, monkeypatch):
    monkeypatch.setattr(phone_alignment, "SPARE_ARCS", 10_000)
    monkeypatch.setattr(phone_alignment, "SPARE_IDS", 320_000)
    align = aligner().align
    best = min(path[3] for path in whole_paths(make(9)))
    assert min(path[3] for path in whole_paths(align(make(9)).lattice)) == best
    lattice = make(400)
    tracemalloc.start()
    try:
        with pytest.raises(UnusableUtteranceError, match="prune or determinize") as caught:
            align(lattice)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert caught.value.reason == phone_alignment.TOO_COMPLEX
    assert 1e6 < peak < 8e6


def test_long_phones_and_long_arcs_need_no_spare_work(monkeypatch):
    monkeypatch.setattr(phone_alignment, "SPARE_ARCS", 0)
    monkeypatch.setattr(phone_alignment, "SPARE_IDS", 0)
    phone_lattice = aligner().phone_lattice
    arcs = [(n, n + 1, 0, 0, 0, [STAY if n else ENTER, STAY]) for n in range(10_000)]
    one_phone = Lattice.from_arcs([*arcs, (10_000, FINAL, 0, 0, 0, [])])
    assert phone_lattice(one_phone) == phone_lattice(linear(one_phone.transition_ids))
    assert phone_lattice(linear([ENTER] * 20_000)).num_states == 20_001


def test_damaged_lattices():
    lattice = max(cases(), key=lambda lattice: len(lattice.arcs))
    aligners = aligner(), aligner(remove_epsilon=False, replace_output_symbols=True)
    assert_survives_damage(
        COMPACT_LATTICE, lattice, lambda value: [a.align(value) for a in aligners]
    )

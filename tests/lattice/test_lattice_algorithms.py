import numpy as np
import pytest

from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.lattice.compact import FINAL, Lattice, concatenate
from egsmith.lattice.cutting import Cutter
from egsmith.lattice.determinization import determinize
from egsmith.lattice.expansion import expand
from egsmith.lattice.forward_backward import arc_posteriors, arc_scores
from egsmith.lattice.frames import LABEL, collapse, rescore
from egsmith.lattice.state_times import assign_times, count_frames
from random_lattices import (
    exponential_lattice,
    paths,
    random_lattice,
    tied_model,
    weights_by_labels,
)

pytestmark = pytest.mark.kernels


def cases(count=150):
    rng = np.random.default_rng(1)
    return [random_lattice(rng, tied_model(), int(rng.integers(1, 11))) for _ in range(count)]


def plain(*arcs):
    return Lattice.from_arcs([(source, target, 0, 0, 0, ids) for source, target, ids in arcs])


@pytest.mark.parametrize(
    ("lattice", "message"),
    [
        (plain((0, 1, [1]), (1, 0, [1]), (1, FINAL, [])), "cycle"),
        (plain((0, 0, []), (0, FINAL, [1])), "cycle"),
        (plain((0, 1, [1]), (0, 1, [1, 1]), (1, FINAL, [])), "different lengths"),
        (plain((0, 1, [1]), (0, FINAL, []), (1, FINAL, [])), "different lengths"),
        (plain((0, FINAL, [0])), "transition-id 0"),
        (plain((0, FINAL, [99999])), "another tree"),
        (Lattice.from_arcs([(0, FINAL, 0, np.nan, 0, [1])]), "NaN"),
    ],
)
def test_faults(lattice, message):
    with pytest.raises(DataError, match=message) as caught:
        assign_times(lattice, tied_model())
    assert not isinstance(caught.value, UnusableUtteranceError)


@pytest.mark.parametrize("lattice", [plain(), plain((0, 1, [1])), plain((0, FINAL, []))])
def test_an_empty_lattice_is_a_skip(lattice):
    with pytest.raises(UnusableUtteranceError, match="empty"):
        count_frames(lattice)


def test_arcs_of_infinite_cost_are_absent():
    lattice = Lattice.from_arcs(
        [(0, 1, 0, np.inf, 0, [1, 1]), (0, 1, 0, 0, 0, [2]), (1, FINAL, 0, 0, 0, [])]
    )
    assert paths(expand(lattice)) == [((2,), 0.0, 0.0)]


@pytest.mark.parametrize("scale", [0.1, 0.7])
def test_expansion_loses_no_probability(scale):
    for lattice, alignment in cases():
        assert count_frames(lattice) == len(alignment)
        expanded = expand(lattice, acoustic_scale=scale)
        for at in (scale, 0.0):
            expected = weights_by_labels(lattice, at)
            assert weights_by_labels(expanded, at) == pytest.approx(expected, rel=1e-4)


def test_exponentially_many_epsilon_paths_are_summed():
    arcs = [(state, state + 1, 0, 0, 0, []) for state in range(200) for _ in range(2)]
    expanded = expand(Lattice.from_arcs([*arcs, (200, FINAL, 0, 0, 0, [1])]))
    assert expanded.costs == pytest.approx(np.array([[-200 * np.log(2), 0]]))


@pytest.mark.parametrize("minimize", [True, False])
def test_determinization_keeps_the_best_path_of_each_string(minimize):
    for lattice, _ in cases():
        best = {}
        for ids, *costs in sorted(paths(lattice), key=lambda path: -path[1] - path[2]):
            best[ids] = costs
        result = determinize(expand(lattice, keep_best=True), minimize=minimize)
        found = paths(result)
        assert sorted(path[0] for path in found) == sorted(best)
        for ids, *costs in found:
            assert costs == pytest.approx(best[ids], abs=5e-3)
        moves = np.column_stack([result.arc_frames, result.arcs[:, [0, LABEL]]])
        assert len(np.unique(moves, axis=0)) == len(moves)


def test_minimizing_shares_suffixes():
    lattice = expand(plain((0, 1, [1, 5, 5]), (0, 1, [2, 5, 5]), (1, FINAL, [])))
    assert determinize(lattice, minimize=False).widths.tolist() == [1, 2, 2, 1]
    assert determinize(lattice).widths.tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("minimize", [True, False])
def test_determinization_grows_within_its_budget_and_stops_past_it(minimize):
    assert len(paths(determinize(expand(exponential_lattice(9)), minimize=minimize))) == 2**9
    assert determinize(expand(exponential_lattice(60)), minimize=minimize) is None


def test_collapse_keeps_pdfs_and_the_aligned_id():
    model = tied_model()
    for lattice, alignment in cases():
        before = expand(lattice)
        frames, old = before.arc_frames, before.arcs[:, LABEL]
        new = collapse(before, alignment, model).arcs[:, LABEL]
        assert (model.pdfs[new] == model.pdfs[old]).all()
        assert len({*zip(frames, new, strict=True)}) == len(
            {*zip(frames, model.pdfs[new], strict=True)}
        )
        assert (new == old)[old == alignment[frames]].all()


@pytest.mark.parametrize("filler", [[], [1, 1]])
def test_concatenation(filler):
    lattices = [lattice for lattice, alignment in cases(60) if len(alignment) < 5]
    for first, second in zip(lattices[::2], lattices[1::2], strict=False):
        expected = {
            (*ids, *filler, *more): weight * other
            for ids, weight in weights_by_labels(first, 0.1).items()
            for more, other in weights_by_labels(second, 0.1).items()
        }
        joined = concatenate([first, second], filler)
        assert weights_by_labels(joined, 0.1) == pytest.approx(expected)


def test_pinching_keeps_every_arcs_posterior():
    rng = np.random.default_rng(2)
    for lattice, alignment in cases():
        whole = rescore(expand(lattice), rng.normal(0, 9, (len(alignment), 5)), tied_model())
        times = [time for time in range(1, len(alignment)) if rng.random() < 0.5]
        cut = Cutter(whole, 0.1).pinched(times)
        assert (cut.widths[times] == 1).all()
        before, after = (arc_posteriors(each, arc_scores(each, 0.1))[0] for each in (whole, cut))
        np.testing.assert_allclose(after, before, atol=1e-12)


def test_cuts_fall_where_the_lattice_is_least_uncertain():
    """Two even paths meet at time 3, and a very unlikely one passes them by."""
    arcs = [(0, 1, 0, 0, 0, [label] * 3) for label in (1, 2)]
    arcs += [(0, 2, 0, 9, 0, [3] * 3), (2, 3, 0, 0, 0, [3] * 4)]
    arcs += [(1, 3, 0, 0, 0, [label] * 4) for label in (1, 2)]
    cutter = Cutter(expand(Lattice.from_arcs([*arcs, (3, FINAL, 0, 0, 0, [])])), 0.1)
    assert cutter.uncertainty()[2] == pytest.approx(np.log(2), abs=1e-3)
    assert cutter.choose(np.arange(7), 5) == [3]
    assert len(cutter.choose(np.arange(7), 3)) == 2

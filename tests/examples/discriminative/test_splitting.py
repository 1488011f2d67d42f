"""Splitting, excising and combining on random lattices."""

import dataclasses

import numpy as np
import pytest

from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.examples.discriminative import splitting
from egsmith.examples.discriminative.combining import append_examples, join_pieces
from egsmith.examples.discriminative.example import Piece, make_discriminative_example, pad_edges
from egsmith.examples.discriminative.hashing import GradientHash, UtteranceGradient, hash_criterion
from egsmith.examples.discriminative.options import SplitOptions
from egsmith.examples.discriminative.splitting import Splitter, split_example
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.options import PosteriorOptions
from random_lattices import exponential_lattice, random_lattice, tied_model
from support import damaged, relative_error

pytestmark = pytest.mark.kernels

CONTEXTS = [(0, 0), (3, 0), (0, 2), (1, 4), (2, 2)]
TRAINERS = [
    {"criterion": "smbr"},
    {"criterion": "smbr", "silence_phones": (1,)},
    {"criterion": "smbr", "silence_phones": (1, 2), "one_silence_class": True},
    {"criterion": "mpfe", "silence_phones": (1,)},
    {"criterion": "mmi"},
    {"criterion": "mmi", "drop_frames": True},
    {"criterion": "mmi", "boost": 0.5, "silence_phones": (1,)},
]
VARIANTS = [
    {},
    {"determinize": False, "collapse_transition_ids": False},
    {"minimize": False, "split": False},
    {"excise": False},
]


def utterances(count=25, widest=3):
    rng = np.random.default_rng(4)
    for index in range(count):
        lattice, alignment = random_lattice(
            rng, tied_model(), int(rng.integers(1, 45)), widest=widest
        )
        features = rng.normal(size=(len(alignment), 3)).astype(np.float32)
        yield lattice, alignment, features, *CONTEXTS[index % len(CONTEXTS)]


def splitter(left=0, right=0, **settings):
    return Splitter(tied_model(), SplitOptions(**settings), left_context=left, right_context=right)


def windows(rows, context):
    return np.hstack([rows[i : len(rows) - context + i] for i in range(context + 1)], dtype=float)


def network(rows, context):
    """Log-likelihoods that depend on each row of the window, and on its place there."""
    spliced = windows(rows, context)
    return spliced @ np.random.default_rng(0).normal(0, 3, (spliced.shape[1], 5))


def trained(criterion, lattice, alignment, rows):
    """The gradient of `network`'s weights, as a trainer would find it."""
    context = len(rows) - len(alignment)
    derivative = criterion.derivative(lattice, alignment, network(rows, context))
    return derivative.dense(5).T @ windows(rows, context)


def joined(split, features):
    return join_pieces(split.pieces, features[np.concatenate([p.rows for p in split.pieces])])


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@pytest.mark.parametrize("trainer", TRAINERS, ids=str)
def test_pieces_give_the_gradient_of_the_whole(trainer, variant):
    criterion = hash_criterion(tied_model(), PosteriorOptions(**trainer))
    shared = {key: trainer[key] for key in ("criterion", "drop_frames") if key in trainer}
    whole, apart, together = (GradientHash.zeros(5, 3) for _ in range(3))
    total = SplitStatistics()
    for lattice, alignment, features, left, right in utterances():
        split = splitter(left, right, test=True, **shared, **variant).split(lattice, alignment)
        total += split.statistics
        assert split.kept.sum() == split.statistics.frames_after_excise
        assert split.kept[split.needed].all()
        gradient = UtteranceGradient(split, criterion)
        gradient.add_whole(whole, features[gradient.rows])
        expected = trained(criterion, split.lattice, alignment, pad_edges(features, left, right))
        found = np.zeros_like(expected)
        if split.pieces:
            for piece in split.pieces:
                apart.add_example(join_pieces([piece], features[piece.rows]), criterion)
            together.add_example(example := joined(split, features), criterion)
            found = trained(criterion, example.lattice, example.alignment, example.features)
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert apart.difference(whole) < 1e-6
    assert together.difference(whole) < 1e-6
    assert apart.numerator_weight == pytest.approx(whole.numerator_weight, rel=1e-6)
    assert total.frames_needed <= total.frames_after_excise < total.frames == whole.frames
    assert (total.segments > total.lattices) == variant.get("split", True)


@pytest.mark.parametrize("criterion", ["smbr", "mmi", "mpfe"])
def test_without_determinizing_the_original_lattices_hash_is_kept(criterion):
    options = SplitOptions(criterion=criterion, determinize=False, collapse_transition_ids=False)
    scorer = Criterion(tied_model(), PosteriorOptions(criterion=criterion))
    before, after = GradientHash.zeros(5, 5), GradientHash.zeros(5, 5)
    for lattice, alignment, features, left, right in utterances():
        context = {"left_context": left, "right_context": right}
        example = make_discriminative_example(
            lattice, alignment, features, **context, weight=0.5, speaker_vector=features[0, :2]
        )
        # Context of its own, as a piece of a longer utterance has.
        example.features[:left] += 1
        before.add_example(example, scorer)
        if examples := split_example(example, tied_model(), options)[0]:
            after.add_example(append_examples(examples), scorer)
    assert after.difference(before) < 1e-6


@pytest.mark.parametrize("variant", [*VARIANTS, {"split": False, "excise": False}], ids=str)
@pytest.mark.parametrize("name", ["mmi", "smbr"])
def test_forced_cuts(name, variant):
    criterion = Criterion(tied_model(), PosteriorOptions(criterion=name))
    whole, change, rescored, written = (GradientHash.zeros(5, 3) for _ in range(4))
    total = SplitStatistics()
    for lattice, alignment, features, left, right in utterances(widest=4):
        padded, asked = pad_edges(features, left, right), []

        def scores(padded=padded, asked=asked, context=left + right):
            asked.append(True)
            return network(padded, context)

        cutter = splitter(left, right, criterion=name, max_length=4, test=True, **variant)
        split = cutter.split(lattice, alignment, scores)
        assert len(asked) == (split.statistics.forced_cuts > 0)
        total += split.statistics
        gradient = UtteranceGradient(split, criterion)
        rows = features[gradient.rows]
        gradient.add_whole(whole, rows)
        gradient.add_cut_change(change, rows)
        gradient.add_cut_change(rescored, rows, rescored=criterion)
        if split.pieces:
            written.add_example(example := joined(split, features), criterion)
        if split.pieces and name == "mmi":
            found = trained(criterion, example.lattice, example.alignment, example.features)
            expected = trained(criterion, split.lattice, alignment, padded)
            np.testing.assert_allclose(found, expected, atol=1e-5)
    assert total.forced_cuts > 10
    assert (total.longest_after_excise, total.kept_too_long) == (4, 0)
    assert written.difference(whole + change) < 1e-6 < written.difference(whole)
    assert (rescored.norm() < 1e-9 * whole.norm()) == (name == "mmi")


def rivals(*stretches):
    """Two paths that differ (True) or agree (False) on each frame, and an alignment."""
    model = tied_model()
    other = int(np.flatnonzero(model.pdfs != model.pdfs[1])[-1])
    second = [other if differ else 1 for differ in stretches]
    arcs = [(0, 1, 0, 0, 0, [1] * len(second)), (0, 1, 0, 1, 0, second), (1, FINAL, 0, 0, 0, [])]
    return Lattice.from_arcs(arcs), np.ones(len(second), np.int32)


def test_lopsided_context_keeps_just_its_rows():
    lattice, alignment = rivals(*(frame in (1, 11) for frame in range(13)))
    (piece,) = splitter(3, 1).split(lattice, alignment).pieces
    assert piece.frames.tolist() == [1, 2, 8, 9, 10, 11]
    assert piece.rows.tolist() == [0, 0, 0, 1, 2, 8, 9, 10, 11, 12]


def test_mmi_needs_rival_arcs_between_two_single_states():
    (piece,) = splitter(criterion="mmi").split(*rivals(False, True, False)).pieces
    assert piece.frames.tolist() == [1]


def test_exact_cuts_need_no_likelihoods():
    lattice, alignment = rivals(*[False] * 10)
    alignment[:] = np.flatnonzero(tied_model().pdfs != tied_model().pdfs[1])[-1]
    split = splitter(criterion="mmi", max_length=4).split(lattice, alignment, pytest.fail)
    assert [len(piece.alignment) for piece in split.pieces] == [4, 4, 2]


@pytest.mark.parametrize("source", [None, lambda: None])
def test_without_likelihoods_a_long_piece_is_kept_whole(caplog, source):
    split = splitter(max_length=4).split(*rivals(*[True] * 9), source, name="u7")
    assert (split.statistics.kept_too_long, split.statistics.longest_after_excise) == (1, 9)
    assert "u7: keeping a piece of 9 frames" in caplog.text


def test_past_the_budget_a_lattice_stays_undeterminized(caplog):
    lattice, alignment = exponential_lattice(60), np.ones(60, np.int32)
    split = splitter(test=True).split(lattice, alignment, name="u7")
    assert split.statistics.undeterminized == 1
    assert "u7: determinizing" in caplog.text
    criterion = Criterion(tied_model())
    found, expected = split.derivative(criterion), criterion.derivative(lattice, alignment)
    assert relative_error(found.dense(5), expected.dense(5)) < 1e-12


@pytest.mark.parametrize("fault", ["costs", "rows"])
def test_the_self_test_notices_a_fault(monkeypatch, fault):
    to_compact, kept_rows = splitting.to_compact, splitting.kept_rows
    if fault == "costs":
        monkeypatch.setattr(
            splitting, "to_compact", lambda x: to_compact(x._replace(costs=x.costs * 1.001))
        )
    else:
        monkeypatch.setattr(splitting, "kept_rows", lambda *a: np.delete(kept_rows(*a), 2))
    case = rivals(True, False, False, False, True)
    splitter(1, 1).split(*case)
    with pytest.raises(DataError, match="self-test failed"):
        splitter(1, 1, test=True).split(*case)


def test_unusable_input_has_a_reason():
    lattice, alignment = rivals(True, True)
    features, context = np.zeros((2, 3), np.float32), {"left_context": 1, "right_context": 1}
    for arguments, reason in [
        ((Lattice.from_arcs([]), alignment, features), "empty lattice"),
        ((lattice, alignment[:0], features), "empty alignment"),
        ((lattice, alignment, features[:1]), "alignment and features differ in length"),
        ((lattice, alignment[:1], features[:1]), "alignment and lattice differ in length"),
    ]:
        with pytest.raises(UnusableUtteranceError) as caught:
            make_discriminative_example(*arguments, **context)
        assert caught.value.reason == reason


@pytest.mark.parametrize("first_row", [0, 70_000])
def test_pieces_round_trip_and_survive_damage(first_row):
    (piece,) = splitter(2, 1).split(*rivals(True, False, True)).pieces
    piece = dataclasses.replace(piece, rows=piece.rows + first_row)
    decoded = Piece.decode(piece.encode())
    assert (decoded.lattice, decoded.left_context) == (piece.lattice, 2)
    assert (decoded.rows.tolist(), decoded.alignment.tolist()) == (piece.rows.tolist(), [1, 1, 1])
    refused = 0
    for mutant in damaged(piece.encode()):
        try:
            Piece.decode(mutant).encode()
        except DataError:
            refused += 1
    assert refused

import math

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.examples.scoring import (
    compute_gradient,
    compute_preconditioner,
    compute_prob,
    minibatches,
    update_model,
)
from egsmith.nnet2 import nonlinear
from egsmith.nnet2.model import ACOUSTIC_MODEL, read_acoustic_model, write_acoustic_model
from egsmith.nnet2.objective import Minibatch, score_batches
from egsmith.nnet2.options import ApplyOptions, MinibatchOptions
from egsmith.nnet2.preconditioner import (
    gradient_in,
    precondition,
    sum_preconditioners,
    with_inverses,
)
from egsmith.nnet2.step_search import best_step, maximize, stepped
from networks import parameters, time_delay_model, with_layer, write_examples
from support import assert_survives_damage, relative_error

MODEL = time_delay_model()
encode = ACOUSTIC_MODEL.encode


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    return [write_examples(folder / f"{seed}.ark", seed=seed) for seed in range(3)]


@pytest.fixture(scope="module")
def sums(tables):
    return compute_preconditioner(MODEL, tables[:2])


def assert_same_sums(a, b):
    for index in (1, 4):
        for name in ("parameters", "input_scatter", "output_scatter"):
            values = (getattr(model.network.components[index], name) for model in (a, b))
            assert relative_error(*values) < 1e-5
    assert a.network.components[2].count == b.network.components[2].count


@pytest.mark.parametrize("last", [nonlinear.SoftmaxComponent, nonlinear.LogSoftmaxComponent])
def test_the_gradient_through_two_splices_agrees_with_finite_differences(tables, last):
    model = time_delay_model(last=last)
    ((chunks, labels),) = minibatches(model.network, tables[0])
    batch = Minibatch(chunks.astype(np.float64), labels)

    def objective(index, values):
        layer = model.network.components[index].replaced(linear=values[:, :-1], bias=values[:, -1])
        return score_batches(with_layer(model, index, layer).network, [batch]).total_log_prob

    found = parameters(compute_gradient(model, tables[0]))
    for index, point, gradient in zip((1, 4), parameters(model), found, strict=True):
        steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
        expected = [
            (objective(index, point + s) - objective(index, point - s)) / 2e-6 for s in steps
        ]
        assert relative_error(gradient.ravel(), expected) < 1e-5


def test_multi_frame_examples_count_as_their_frames(kaldi, tmp_path):
    several = write_examples(tmp_path / "several", 30, frames=7, left=4, right=3)
    single = [f"ark:nnet-copy-egs --frame={t} {several} ark:- |" for t in range(7)]
    ours = compute_preconditioner(MODEL, several, MinibatchOptions(minibatch_size=16))
    assert ours.network.components[4].count == 210
    assert_same_sums(ours, compute_preconditioner(MODEL, single))


def test_parts_sum_to_the_whole_and_files_lose_nothing(tables, tmp_path):
    parts = [compute_preconditioner(MODEL, table) for table in tables]
    files = [tmp_path / str(number) for number in range(3)]
    for path, part in zip(files, parts, strict=True):
        write_acoustic_model(path, with_inverses(part, ApplyOptions()))
    total = sum_preconditioners(parts)
    assert encode(sum_preconditioners(files)) == encode(total)
    assert encode(sum_preconditioners(files[:1])) == encode(parts[0])
    assert_same_sums(total, compute_preconditioner(MODEL, tables))


def test_parts_must_be_alike(tables, sums):
    other = compute_preconditioner(time_delay_model(hidden=6), tables[0])
    for parts, fault in [([], "no preconditioners"), ([sums, other], r"part 2: layer 1 .*9 to 6")]:
        with pytest.raises(DataError, match=fault):
            sum_preconditioners(parts)


def test_a_preconditioner_holds_the_gradient(tables, sums):
    assert encode(gradient_in(sums, MODEL)) == encode(compute_gradient(MODEL, tables[:2]))


def test_dropout_follows_the_seed_in_gradients_and_is_off_in_scores(tables):
    layers = list(MODEL.network.components)
    layers.insert(3, nonlinear.DropoutComponent(dim=5, scale=0.0, proportion=0.5))
    model = MODEL.with_components(layers)
    a, b, c = (encode(compute_gradient(model, tables[0], seed=seed)) for seed in (0, 0, 1))
    assert a == b != c
    assert compute_prob(model, tables[0]) == compute_prob(MODEL, tables[0])


@pytest.mark.parametrize("binary", [True, False])
def test_inverses_are_reused_for_their_own_settings_alone(sums, binary):
    options = ApplyOptions(alpha=0.123456789)
    cached = with_inverses(sums, options)
    layer = cached.network.components[1]
    marked = with_layer(cached, 1, layer.replaced(input_inverse=2 * layer.input_inverse))
    marked = ACOUSTIC_MODEL.decode(encode(marked, binary=binary))
    for given, factor in [
        (options, 2),
        (ApplyOptions(alpha=0.12345679), 1),
        (ApplyOptions(alpha=options.alpha, renormalize=False), 1),
    ]:
        result, fresh = (parameters(precondition(p, MODEL, given))[0] for p in (marked, sums))
        assert relative_error(result, factor * fresh) < 1e-4


def test_a_binary_cache_changes_no_byte(sums):
    cached = ACOUSTIC_MODEL.decode(encode(with_inverses(sums, ApplyOptions())))
    assert encode(precondition(cached, MODEL)) == encode(precondition(sums, MODEL))


def test_a_later_cache_version_is_refused(sums):
    text = encode(with_inverses(sums, ApplyOptions()), binary=False)
    with pytest.raises(DataError, match=r"layer 1 .* version 2"):
        ACOUSTIC_MODEL.decode(text.replace(b"<CacheVersion> 1", b"<CacheVersion> 2"))


def test_unusable_scatters(sums):
    layer = sums.network.components[4]
    for change, fault in [
        ({"input_scatter": 0 * layer.input_scatter}, "summed over 0 examples"),
        ({"output_scatter": np.nan * layer.output_scatter}, "output scatter is NaN"),
        ({"output_scatter": -layer.output_scatter}, "not positive definite"),
    ]:
        with pytest.raises(DataError, match=f"layer 4: .*{fault}"):
            precondition(with_layer(sums, 4, layer.replaced(**change)), MODEL)


def test_damage(sums):
    def use(damaged):
        precondition(damaged, MODEL)
        precondition(sum_preconditioners([damaged, sums]), MODEL)

    assert_survives_damage(ACOUSTIC_MODEL, with_inverses(sums, ApplyOptions()), use)


@pytest.mark.parametrize("peak", [3e-8, 0.0123, 1.0, 4e5])
def test_the_search_finds_a_peak_beside_overflow(peak):
    def objective(size):
        return math.nan if size > 1.5 * peak else -((size / peak - 1) ** 2)

    step = maximize(objective, 1.0)
    assert step.size == pytest.approx(peak, rel=0.01)
    assert step.log_prob == objective(step.size)


def test_no_step_is_taken_downhill_or_along_nothing(tables):
    gradient = compute_gradient(MODEL, tables[0])
    batches = list(minibatches(MODEL.network, tables[0]))
    before = compute_prob(MODEL, tables[0]).log_prob
    for size in (-2, -1):
        direction = stepped(gradient, gradient, size)
        assert best_step(MODEL, direction, lambda: batches) == (0, before)


def test_the_update_is_the_best_step_and_keeps_all_else(kaldi, tables, sums, tmp_path):
    update = update_model(MODEL, sums, tables[2])
    assert update.log_prob_before < min(update.plain.log_prob, update.preconditioned.log_prob)
    gradient = gradient_in(sums, MODEL)
    directions = gradient, precondition(sums, gradient)
    for step, direction in zip((update.plain, update.preconditioned), directions, strict=True):
        sizes = step.size * np.geomspace(0.1, 10, 21)
        scores = [compute_prob(stepped(MODEL, direction, s), tables[2]).log_prob for s in sizes]
        assert max(scores) == pytest.approx(step.log_prob, abs=1e-6)
    write_acoustic_model(tmp_path / "final.mdl", update.model)
    printed = kaldi(f"nnet-compute-prob {tmp_path}/final.mdl {tables[2]}").stdout
    assert float(printed) == pytest.approx(update.preconditioned.log_prob, abs=1e-5)
    restored = read_acoustic_model(tmp_path / "final.mdl")
    for index, values in zip((1, 4), parameters(MODEL), strict=True):
        layer = restored.network.components[index].with_parameters(values)
        restored = with_layer(restored, index, layer)
    assert encode(restored) == encode(MODEL)

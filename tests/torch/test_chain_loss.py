"""The loss on tiny graphs, against sums over all paths that autograd differentiates."""

import copy
import dataclasses
import itertools
import math
import pickle

import pytest
import torch
from torch.testing import assert_close

from chain_batches import batch_of, random_outputs, value_and_gradients
from chain_records import FRAMES, LABEL_DIM, layered_graph, looping_graph
from egsmith.errors import DataError, OptionError
from egsmith.examples.chain import leaky_hmm, numerator
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.initial import initial_probabilities
from egsmith.fst.acceptor import from_arcs
from egsmith.fst.codec import FST
from egsmith.io.codec import write_object
from egsmith.torch import ChainLoss, chain_loss
from graphs import connected_acceptor, paths

pytestmark = pytest.mark.kernels

DENOMINATOR = connected_acceptor(1, states=3, arcs=5)
LEAK = 0.2
# Epsilons in a row, against the states' order, after a label, in a cycle and before the end.
EPSILONS = from_arcs(
    [
        *[(0, 3, 0, 0.5), (3, 2, 0, 0.25), (0, 2, 0, 1.0), (2, 1, 1, 0.0), (3, 3, 2, 0.5)],
        *[(1, 3, 0, 0.75), (1, 1, 3, 0.25), (1, 4, 0, 0.5), (1, 4, 2, math.inf)],
    ],
    {4: 0.25, 2: 1.0},
)
SUPERVISIONS = [
    Supervision((layered_graph(0),), FRAMES, LABEL_DIM),
    Supervision((layered_graph(1, epsilons=True),), FRAMES, LABEL_DIM, weight=0.5),
    Supervision((layered_graph(2, 2 * FRAMES),), FRAMES, LABEL_DIM, True, 2, weight=2.0),
    Supervision((looping_graph(3),), FRAMES, LABEL_DIM, False),
    Supervision((EPSILONS, connected_acceptor(4)), FRAMES, LABEL_DIM, False, 2, weight=0.25),
    Supervision((layered_graph(5, 2 * FRAMES, epsilons=True),), FRAMES, LABEL_DIM, True, 2),
]
BATCH = batch_of(SUPERVISIONS)
WEIGHTS = torch.tensor([1, 0.5, 2, 2, 1, 0.25, 0.25, 1, 1], dtype=torch.float64)


@pytest.fixture(params=["compiled", "operations"])
def _either_denominator(request, monkeypatch):
    if request.param == "operations":
        monkeypatch.setattr(chain_loss, "_COMPILED_DEVICES", ())


either_denominator = pytest.mark.usefixtures("_either_denominator")


def make_loss(**options):
    return ChainLoss(DENOMINATOR, leaky_hmm_coefficient=LEAK, **options)


def numerator_by_paths(outputs):
    total, first = 0, 0
    for supervision in SUPERVISIONS:
        rows = outputs[first : (first := first + supervision.num_sequences)].flatten(0, 1)
        for graph, part in zip(
            supervision.graphs, rows.chunk(len(supervision.graphs)), strict=True
        ):
            found = [path for path in paths(graph, len(part)) if len(path[0]) == len(part)]
            pdfs = torch.tensor([labels for labels, _ in found]) - 1
            costs = part.new_tensor([cost for _, cost in found])
            scores = part[range(len(part)), pdfs].sum(dim=1) - costs
            total = total + supervision.weight * scores.logsumexp(dim=0)
    return total


def denominator_by_paths(outputs):
    """With the leak, any arc may follow any other."""
    initial = initial_probabilities(DENOMINATOR)
    pdfs, log_weights = [], []
    for arcs in itertools.product(DENOMINATOR.to_arcs(), repeat=FRAMES):
        weight = (1 + LEAK) ** 2 * initial[arcs[0][0]]
        for before, after in itertools.pairwise(arcs):
            weight *= (before[1] == after[0]) + LEAK * initial[after[0]]
        log_weights.append(math.log(weight) - sum(arc[3] for arc in arcs))
        pdfs.append([arc[2] - 1 for arc in arcs])
    scores = outputs[:, range(FRAMES), torch.tensor(pdfs)].sum(dim=2)
    return WEIGHTS @ (scores + outputs.new_tensor(log_weights)).logsumexp(dim=1)


@either_denominator
@pytest.mark.parametrize("scale", [1, 8, 40])
def test_value_gradients_and_parts_are_those_of_all_paths(scale):
    outputs = random_outputs(BATCH, scale=scale).requires_grad_()
    second = random_outputs(BATCH, 1).requires_grad_()
    numerator = numerator_by_paths(outputs)
    (targets,) = torch.autograd.grad(numerator, outputs, retain_graph=True)
    excess = outputs - outputs.clamp(-30, 30)
    parts = [
        numerator - denominator_by_paths(outputs - excess.detach()),
        (targets * second.log_softmax(dim=2)).sum(),
        -0.5 * 0.03 * WEIGHTS @ outputs.square().sum(dim=(1, 2)),
        -0.5 * 0.01 * excess.square().sum(),
    ]
    expected = -(parts[0] + 0.1 * parts[1] + parts[2] + parts[3])
    loss = make_loss(l2_regularize=0.03, xent_regularize=0.1)
    found = value_and_gradients(loss, BATCH, outputs, second)
    assert_close(found, (expected, *torch.autograd.grad(expected, (outputs, second))))
    assert loss.parts == pytest.approx([*(part.item() / 27 for part in parts), 27])


@either_denominator
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_gradcheck(reduction):
    outputs, second = (random_outputs(BATCH, seed).requires_grad_() for seed in (0, 1))
    loss = make_loss(l2_regularize=0.1, reduction=reduction)
    assert torch.autograd.gradcheck(lambda outputs: loss(outputs, BATCH), outputs)
    loss = make_loss(xent_regularize=0.3, reduction=reduction)
    assert torch.autograd.gradcheck(lambda second: loss(outputs.detach(), BATCH, second), second)


def test_the_mean_divides_by_the_weighted_frames():
    outputs = random_outputs(BATCH)
    assert_close(27 * make_loss(reduction="mean")(outputs, BATCH), make_loss()(outputs, BATCH))
    weightless = batch_of([dataclasses.replace(SUPERVISIONS[0], weight=0.0)])
    value, gradient = value_and_gradients(make_loss(reduction="mean"), weightless, outputs[:1])
    assert value == 0
    assert not gradient.any()


def test_derivative_weights_scale_only_the_gradients():
    outputs = random_outputs(BATCH, scale=20), random_outputs(BATCH, 1)
    deriv_weights = torch.arange(27.0).reshape(9, 3) % 4 / 2
    weighted = batch_of(SUPERVISIONS, deriv_weights)
    options = {"l2_regularize": 0.1, "xent_regularize": 0.2}
    value, *gradients = value_and_gradients(make_loss(**options), BATCH, *outputs)
    expected = (value, *(gradient * deriv_weights[..., None] for gradient in gradients))
    assert_close(value_and_gradients(make_loss(**options), weighted, *outputs), expected)
    ignoring = make_loss(apply_deriv_weights=False, **options)
    assert_close(value_and_gradients(ignoring, weighted, *outputs), (value, *gradients))


def test_an_output_is_chosen_by_name():
    other = batch_of(SUPERVISIONS[::-1], torch.full((9, 3), 0.5))
    both = BATCH._replace(
        supervisions=BATCH.supervisions | {"other": other.supervisions["output"]},
        deriv_weights=BATCH.deriv_weights | {"other": other.deriv_weights["output"]},
    )
    outputs, loss = random_outputs(BATCH), make_loss()
    found = value_and_gradients(lambda *given: loss(*given, name="other"), both, outputs)
    assert_close(found, value_and_gradients(loss, other, outputs))


def test_without_a_gradient_nothing_runs_backward(monkeypatch):
    outputs = random_outputs(BATCH).requires_grad_()
    expected = make_loss()(outputs, BATCH)
    monkeypatch.delattr(leaky_hmm, "_backward")
    monkeypatch.delattr(numerator, "_backward")
    assert make_loss()(outputs.detach(), BATCH) == expected
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            assert make_loss()(outputs, BATCH) == expected


@either_denominator
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_single(dtype):
    outputs = [random_outputs(BATCH, seed, scale=15, dtype=dtype) for seed in (0, 1)]
    loss = make_loss(l2_regularize=0.1, xent_regularize=0.1)
    value, *gradients = value_and_gradients(loss, BATCH, *(each.float() for each in outputs))
    expected = (value, *(gradient.to(dtype) for gradient in gradients))
    assert_close(value_and_gradients(loss.to(dtype), BATCH, *outputs), expected)
    with torch.autocast("cpu", dtype):
        assert_close(value_and_gradients(loss, BATCH, *outputs), expected)


@either_denominator
def test_outputs_may_have_any_strides_and_are_left_alone():
    outputs = random_outputs(BATCH, scale=20)
    loss = make_loss(xent_regularize=0.1)
    expected = value_and_gradients(loss, BATCH, outputs, outputs)
    assert torch.equal(outputs, random_outputs(BATCH, scale=20))
    for strided in (outputs.mT.contiguous().mT, outputs.repeat_interleave(3, dim=1)[:, ::3]):
        assert_close(value_and_gradients(loss, BATCH, strided, strided), expected)


def test_backward_scales_the_gradient_and_can_be_repeated():
    outputs = random_outputs(BATCH).requires_grad_()
    value = make_loss()(outputs, BATCH)
    (once,) = torch.autograd.grad(value, outputs, retain_graph=True)
    value *= 1024
    assert_close(torch.autograd.grad(value, outputs)[0], 1024 * once)


@either_denominator
def test_it_is_read_from_a_file_and_can_be_copied_and_moved(tmp_path):
    write_object(tmp_path / "den.fst", FST, DENOMINATOR)
    outputs = random_outputs(BATCH)
    expected = make_loss()(outputs, BATCH)
    for name in (tmp_path / "den.fst", f"cat {tmp_path}/den.fst |"):
        loss = ChainLoss(name, leaky_hmm_coefficient=LEAK)
        size = len(pickle.dumps(loss))
        assert loss(outputs, BATCH) == expected
        assert len(pickle.dumps(loss)) < size + 200
    for other in (pickle.loads(pickle.dumps(loss)), copy.deepcopy(loss), loss.to("cpu")):
        assert other(outputs, BATCH) == expected


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (math.nan, {}, "an output of the network is NaN"),
        (math.inf, {}, "an output of the network is infinite"),
        (-math.inf, {"out_of_range_regularize": 0}, "an output of the network is infinite"),
        (1e30, {}, "the objective is infinite"),
    ],
)
def test_a_result_that_is_not_finite_names_the_example(value, options, message):
    outputs, loss = random_outputs(BATCH, dtype=torch.float32), make_loss(**options)
    loss(outputs, BATCH)
    outputs[3, 1, 2] = value
    with pytest.raises(DataError, match=f"^eg3: {message}$"):
        loss(outputs, BATCH)
    assert loss.parts is None


def test_other_values_that_are_not_finite_name_the_example():
    outputs, broken = random_outputs(BATCH), random_outputs(BATCH)
    broken[8, 2, 0] = math.nan
    with pytest.raises(DataError, match=r"^eg8: the cross-entropy is NaN"):
        make_loss(xent_regularize=0.1)(outputs, BATCH, broken)
    with pytest.raises(DataError, match=r"^eg8: a derivative weight is NaN"):
        make_loss()(outputs, batch_of(SUPERVISIONS, broken[..., 0]))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (layered_graph(0, FRAMES + 1), "no path"),
        (layered_graph(0, FRAMES - 1), "no path"),
        (from_arcs([], {0: 0.0}), "no path"),
        (from_arcs([(0, 0, 0, 1.0)], {0: 0.0}), "cycle of epsilons"),
    ],
)
def test_a_numerator_without_a_total_names_the_example(graph, message):
    bad = Supervision((looping_graph(0), graph), FRAMES, LABEL_DIM, False, 2)
    batch = batch_of([SUPERVISIONS[2], bad])
    with pytest.raises(DataError, match=f"^eg3: .*{message}"):
        make_loss()(random_outputs(batch), batch)


def test_shapes_that_do_not_fit_are_refused():
    outputs, loss = random_outputs(BATCH), make_loss()
    for shape in [(8, 3, 3), (9, 4, 3), (9, 3, 2), (9, 3, 4), (27, 3)]:
        with pytest.raises(DataError) as caught:
            loss(torch.zeros(shape), BATCH)
        assert f"{shape}, but the examples, frames and pdfs make (9, 3, 3)" in str(caught.value)
    with pytest.raises(DataError, match=r"xent_outputs .* \(9, 2, 3\), but .* \(9, 3, 3\)"):
        make_loss(xent_regularize=1)(outputs, BATCH, outputs[:, :2])
    with pytest.raises(DataError, match=r"weights have the shape \(9, 1\), not \(9, 3\)"):
        loss(outputs, batch_of(SUPERVISIONS, torch.ones(9, 1)))
    with pytest.raises(DataError, match="9 sequences, but 1 names"):
        loss(outputs, BATCH._replace(names=["one"]))
    with pytest.raises(DataError, match="no output 'other', but 'output'"):
        loss(outputs, BATCH, name="other")
    with pytest.raises(DataError, match=r"has the pdf 3, but .* 3 columns"):
        ChainLoss(from_arcs([(0, 0, 4, 0.0)], {}))(outputs, BATCH)


def test_bad_options_are_refused(tmp_path):
    outputs = random_outputs(BATCH)
    with pytest.raises(OptionError, match="give xent_outputs"):
        make_loss(xent_regularize=0.1)(outputs, BATCH)
    with pytest.raises(OptionError, match="xent-regularize is 0"):
        make_loss()(outputs, BATCH, outputs)
    for key, value in [
        ("leaky_hmm_coefficient", 0),
        ("leaky_hmm_coefficient", 1),
        ("l2_regularize", -1),
        ("l2_regularise", 1),
        ("reduction", "none"),
    ]:
        with pytest.raises(OptionError, match=key.partition("_")[0]):
            ChainLoss(DENOMINATOR, **{key: value})
    write_object(tmp_path / "normalization.fst", FST, EPSILONS)
    with pytest.raises(DataError, match=r"normalization\.fst: .* has an epsilon"):
        ChainLoss(tmp_path / "normalization.fst")


def test_arguments_of_the_wrong_kind_are_named():
    loss, outputs = ChainLoss(DENOMINATOR), torch.zeros(len(WEIGHTS), FRAMES, LABEL_DIM)
    with pytest.raises(OptionError, match="not with a tuple and a ChainBatch"):
        loss((outputs, outputs), BATCH)
    with pytest.raises(OptionError, match="not with a ChainBatch and a Tensor"):
        loss(BATCH, outputs)

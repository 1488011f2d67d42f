"""`NaturalGradient` as an optimizer. Its update is compared with Kaldi's beside `Nnet3Model`."""

import copy
import gc
import io
from itertools import islice

import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from egsmith import DataError, OptionError, read_object
from egsmith.nnet3.components.base import Preconditioning
from egsmith.nnet3.files import NNET3_FILE, Nnet3File
from egsmith.nnet3.network import Nnet3Network
from egsmith.torch import ChainLoss, NaturalGradient, Nnet3Model, ShardChunks
from egsmith.torch.natural_gradient.preconditioner import find_damping, precondition
from nnet3_models import inputs_for
from nnet3_networks import EVERY_COMPONENT, layer, write_network
from support import DEMO, relative_error

TDNNF = DEMO / "exp/tdnnf/0.mdl"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def weights(module):
    return parameters_to_vector(module.parameters()).detach()


def gradient(module, *inputs):
    module.zero_grad()
    module(*inputs).sin().sum().backward()
    return torch.cat([each.grad.flatten() for each in module.parameters() if each.grad is not None])


def test_a_resumed_run_equals_an_unbroken_one(demo_output, tmp_path):
    def start():
        model = Nnet3Model.load(TDNNF, seed=3).train()
        optimizer = NaturalGradient(model, lr=0.003, seed=3)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return model, optimizer, schedule, ShardChunks(demo_output, "chain", batch_size=4)

    def train(model, optimizer, schedule, batches):
        for batch in batches:
            optimizer.zero_grad()
            loss(model(batch.features, indexes=batch.indexes), batch).backward()
            optimizer.step()
            schedule.step()

    loss = ChainLoss(demo_output / "cegs/den.fst", leaky_hmm_coefficient=0.1)
    unbroken, resumed, checkpoint = start(), start(), io.BytesIO()
    batches = iter(unbroken[3])
    train(*unbroken[:3], islice(batches, 9))
    torch.save([each.state_dict() for each in unbroken], checkpoint)
    train(*unbroken[:3], islice(batches, 9))
    for each, state in zip(resumed, torch.load(io.BytesIO(checkpoint.getvalue())), strict=True):
        each.load_state_dict(state)
    train(*resumed[:3], islice(resumed[3], 9))
    for name, (model, *_) in {"unbroken": unbroken, "resumed": resumed}.items():
        model.save(tmp_path / name)
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()
    assert not torch.equal(weights(resumed[0]), weights(Nnet3Model.load(TDNNF)))


@pytest.mark.parametrize(("shape", "constraint"), [((5, 12), -1), ((12, 5), -1), ((5, 12), 0.8)])
def test_the_constraint_takes_kaldis_steps(kaldi, demo_output, tmp_path, shape, constraint):
    """With a rate of 0, Kaldi's matrix is ours after some number of steps."""
    settings = f"input-dim={shape[1]} output-dim={shape[0]} orthonormal-constraint={constraint}"
    config = (
        "input-node name=input dim=13\n"
        + layer("in", "input", "FixedAffineComponent", f"input-dim=13 output-dim={shape[1]}")
        + layer("it", "in", "LinearComponent", f"{settings} learning-rate=0 param-stddev=0.25")
        + layer("out", "it", "FixedAffineComponent", f"input-dim={shape[0]} output-dim=160")
        + "output-node name=output input=out\n"
    )
    model = Nnet3Model.load(write_network(kaldi, tmp_path / "raw", config))
    examples = f"nnet3-subset-egs --n=14 ark:{demo_output}/nnet3_egs/egs.1.ark ark:-"
    kaldi(f"{examples} | nnet3-train --use-gpu=no raw ark:- end", cwd=tmp_path)
    optimizer, visited = NaturalGradient(model, lr=0), [weights(model)]
    gradient(model, torch.ones(1, 3, 13))
    for _ in range(400):
        optimizer.step()
        visited.append(weights(model))
    errors = [relative_error(each, weights(Nnet3Model.load(tmp_path / "end"))) for each in visited]
    assert min(errors) < 1e-5 < 1e-3 < min(errors[0], errors[-1])
    values = torch.linalg.svdvals(model.layer("it").linear.detach())
    assert_close(values, torch.full([5], constraint if constraint > 0 else float(values[0])))


def test_the_constraint_acts_on_a_quarter_of_the_steps_by_the_seed():
    def steps_that_moved(seed):
        module = nn.Linear(6, 3)
        optimizer, start = NaturalGradient(module, lr=0, seed=seed), module.weight.detach().clone()
        optimizer.param_groups[0]["orthonormal_constraint"] = 1.0
        gradient(module, torch.ones(2, 6))
        for _ in range(400):
            module.weight.detach().copy_(start)
            optimizer.step()
            yield not torch.equal(module.weight, start)

    first, again, other = (list(steps_that_moved(seed)) for seed in (0, 0, 1))
    assert first == again != other
    assert 75 < sum(first) < 125


def nnet3_twin(weight, bias):
    """One affine layer with Kaldi's default settings for its size."""
    outputs, inputs = weight.shape
    affine = read_object(TDNNF, NNET3_FILE).network.components["tdnn1.affine"]
    ranks = {"rank_in": min(20, (inputs + 1) // 2), "rank_out": min(80, (outputs + 1) // 2)}
    affine = affine.replaced(linear=weight.detach().numpy(), bias=bias.detach().numpy(), **ranks)
    lines = [
        f"input-node name=input dim={inputs}",
        "component-node name=affine component=affine input=input",
        "output-node name=output input=affine",
    ]
    return Nnet3Model(Nnet3File(Nnet3Network(lines, {"affine": affine})))


@pytest.mark.parametrize(
    "settings",
    [
        None,
        {},
        {"stride": 2, "padding": 1, "dilation": 2},
        {"padding": "same", "padding_mode": "reflect"},
    ],
)
def test_own_layers_train_as_kaldis_affine_layer(settings):
    own = nn.Linear(12, 5) if settings is None else nn.Conv1d(3, 5, 4, **settings)
    twin = nnet3_twin(own.weight.flatten(1), own.bias)
    optimizers = [NaturalGradient(each, lr=0.01, l2_regularize=0.03) for each in (own, twin)]
    if settings is not None:
        # With the identity as its filters, a convolution gives the rows that it multiplies.
        windows = nn.Conv1d(3, 12, 4, bias=False, **settings).requires_grad_(False)
        windows.weight.copy_(torch.eye(12).view(12, 3, 4))
    for _ in range(3):
        x = torch.randn(4, 30, 12) if settings is None else torch.randn(4, 3, 30)
        gradient(nn.Sequential(own, nn.ReLU(inplace=True)), x)
        gradient(nn.Sequential(twin, nn.ReLU()), x if settings is None else windows(x).mT)
        for optimizer in optimizers:
            optimizer.step()
    assert_close(weights(own), weights(twin))


def test_other_parameters_take_plain_steps_of_a_limited_length():
    module = nn.Sequential(nn.Conv1d(4, 4, 2, groups=2), nn.LayerNorm(5))
    x, before = torch.randn(3, 4, 6), weights(module)
    plain = gradient(module, x)
    optimizer = NaturalGradient(module, lr=1e-3)
    assert torch.equal(gradient(module, x), plain)
    optimizer.step()
    assert_close(weights(module), before - 1e-3 * plain)
    for limits, length in [({"max_change": 0.1}, 0.1 * 2**0.5), ({"max_param_change": 0.3}, 0.3)]:
        before = weights(module)
        NaturalGradient(module, lr=100, **limits).step()
        assert (weights(module) - before).norm() == pytest.approx(length)


@pytest.mark.parametrize("kind", ["nnet3", "own"])
def test_plain_gradients_come_back(kind):
    module = Nnet3Model.load(EVERY_COMPONENT) if kind == "nnet3" else nn.Linear(6, 4)
    inputs = inputs_for(module) if kind == "nnet3" else [torch.randn(20, 6)]
    plain, optimizer = gradient(module, *inputs), NaturalGradient(module, lr=0.1)
    assert relative_error(gradient(module, *inputs), plain) > 0.05
    assert torch.equal(gradient(copy.deepcopy(module), *inputs), plain)
    newer = NaturalGradient(module, lr=0.1)
    with pytest.raises(OptionError, match="was closed, or a newer one has taken its layers"):
        optimizer.step()
    newer.close()
    assert torch.equal(gradient(module, *inputs), plain)
    gc.disable()
    try:
        optimizer = newer = NaturalGradient(module, lr=0.1)
        gradient(module, *inputs)
        optimizer.step()
        plain = gradient(copy.deepcopy(module), *inputs)
        del optimizer, newer
        assert torch.equal(gradient(module, *inputs), plain)
    finally:
        gc.enable()
    assert not module._forward_hooks


def test_a_minibatch_that_is_not_finite_harms_nothing():
    module, x = nn.Linear(6, 4), torch.randn(20, 6)
    twin = copy.deepcopy(module)
    optimizer, twins = NaturalGradient(module, lr=0.1), NaturalGradient(twin, lr=0.1)
    assert torch.equal(gradient(module, x), gradient(twin, x))
    gradient(module, x * torch.nan)
    with pytest.raises(DataError, match="the gradient of a layer is NaN or infinite"):
        optimizer.step()
    assert torch.equal(weights(module), weights(twin))
    assert torch.equal(gradient(module, x), gradient(twin, x))
    twins.close()


def test_a_failed_call_leaves_the_layer_whole():
    module = nn.Linear(6, 4)
    optimizer = NaturalGradient(module, lr=0.1)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        module(torch.ones(2, 5))
    assert module.weight is optimizer.param_groups[0]["params"][0]


@pytest.mark.parametrize("spread", [0, 1, 1e4])
def test_damping_without_the_rows_has_their_scale(spread):
    rows = torch.randn(600, 200) * min(spread, 1) + spread * torch.randn(600, 1)
    settings, one, other = Preconditioning(rank=10), {}, {}
    for _ in range(3):
        damped, scale = precondition(rows, settings, one)
        damping, other_scale = find_damping(rows.split([150, 50], dim=1), settings, other)
        assert_close(other_scale, scale, rtol=1e-3, atol=0)
        assert_close(damping.of(rows), damped, atol=1e-3 * max(spread / 100, 1), rtol=1e-2)
        assert_close((damped * scale).norm(), rows.norm(), rtol=1e-3, atol=0)


def test_misuse_is_named():
    module = nn.Linear(6, 4)
    for make, message in [
        (lambda: NaturalGradient(module.parameters(), lr=1), "takes the module itself"),
        (lambda: NaturalGradient(nn.DataParallel(module), lr=1), "use DistributedDataParallel"),
        (lambda: NaturalGradient(module, lr=-1), "lr must be at least 0"),
        (lambda: NaturalGradient(module, lr=1, momentum=0.9), "momentum"),
        (lambda: NaturalGradient(nn.ReLU(), lr=1), "has no parameters"),
    ]:
        with pytest.raises(OptionError, match=message):
            make()
    optimizer, scaler = NaturalGradient(module, lr=1), torch.amp.GradScaler("cpu")
    with pytest.raises(DataError, match="not that of a NaturalGradient for these layers"):
        optimizer.load_state_dict(torch.optim.SGD(module.parameters()).state_dict())
    scaler.scale(module(torch.ones(2, 6)).sum()).backward()
    with pytest.raises(OptionError, match="a GradScaler would distort"):
        scaler.step(optimizer)

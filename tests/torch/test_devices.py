"""Training and decoding on a GPU, against the CPU. Most tests exist only where there is one."""

import copy
import itertools
import re
import runpy
import sys

import numpy as np
import pytest
import torch
from torch import distributed, nn
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

from chain_batches import batch_of, random_outputs, value_and_gradients
from egsmith import MATRIX, DataError, RunFeatures, read_table
from egsmith.examples.chain.example import Supervision
from egsmith.fst.acceptor import from_arcs
from egsmith.nnet2 import nonlinear, routing
from egsmith.torch import (
    ChainExamples,
    ChainLoss,
    DiscriminativeExamples,
    FrameExamples,
    Labels,
    NaturalGradient,
    Nnet2Model,
    Nnet3Examples,
    Nnet3Model,
    SequenceLoss,
    ShardChunks,
    ShardFrames,
    cross_entropy,
    write_log_likelihoods,
)
from networks import dense_layer, model_of, nonlinearity, splice
from nnet3_models import inputs_for
from nnet3_networks import EVERY_COMPONENT
from support import DEMO, relative_error

GPU = "cuda"
DEVICES = ["cpu", *[GPU] * torch.cuda.is_available()]
MODEL = DEMO / "exp/nnet2/final.mdl"
TDNNF = DEMO / "exp/tdnnf/0.mdl"
REGULARIZED = {"leaky_hmm_coefficient": 0.1, "l2_regularize": 1e-3, "xent_regularize": 0.1}
HALVES = [torch.float16, torch.bfloat16]
DATASETS = {
    "shard-frames": ShardFrames,
    "shard-chain": lambda run: ShardChunks(run, "chain"),
    "shard-nnet3": lambda run: ShardChunks(run, "nnet3"),
    "chain": lambda run: ChainExamples(run / "cegs"),
    "frames": lambda run: FrameExamples(run / "egs/egs.1.ark"),
    "nnet3": lambda run: Nnet3Examples(run / "nnet3_egs"),
    "sequences": lambda run: DiscriminativeExamples(run / "degs"),
}


def on_gpu(test):
    """Without a GPU the test is not collected, since none may skip in CI."""
    test.__test__ = torch.cuda.is_available()
    return test


@pytest.fixture(autouse=True)
def _full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)


def tensors(batch):
    return [leaf for leaf in tree_leaves(batch) if isinstance(leaf, torch.Tensor)]


def assert_same_on_gpu(loss, batch, *outputs, **tolerances):
    """With the minibatch moved or not, and with the same bits each time."""
    expected = value_and_gradients(loss, batch, *outputs)
    moved = [each.to(GPU) for each in outputs]
    found = value_and_gradients(loss, batch.to(GPU), *moved)
    assert {each.device.type for each in found} == {GPU}
    assert_close(found, expected, check_device=False, **tolerances)
    assert_close(value_and_gradients(loss, batch, *moved), found, atol=0, rtol=0)


def chain_network():
    layers = nn.Conv1d(13, 64, 17, stride=3), nn.BatchNorm1d(64), nn.ReLU(), nn.Conv1d(64, 120, 1)
    return nn.Sequential(*layers)


def objective(kind, run):
    """A network, a minibatch, and the function that gives their loss."""
    if kind == "chain":
        loss = ChainLoss(run / "cegs/den.fst", leaky_hmm_coefficient=0.1, reduction="mean")
        batch = next(iter(DATASETS[kind](run)))
        return chain_network(), batch, lambda net, b: loss(net(b.features["input"].mT).mT, b)
    model, batch = Nnet2Model.load(MODEL), next(iter(DATASETS[kind](run)))
    if kind == "frames":
        return model, batch, lambda net, b: cross_entropy(net(b.inputs), b.labels, reduction="mean")
    loss = SequenceLoss(model, reduction="mean")
    return model, batch, lambda net, b: loss(net(b.inputs), b)


def taken_gradient(network):
    gradient = torch.cat([each.grad.flatten() for each in network.parameters()])
    network.zero_grad()
    return gradient.double().cpu()


@on_gpu
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, *HALVES])
def test_chain_loss_of_constrained_examples(demo_output, dtype):
    loss = ChainLoss(demo_output / "cegs/den.fst", **REGULARIZED)
    batch = next(iter(ChainExamples(demo_output / "cegs")))
    # Some of these are out of range.
    outputs = [random_outputs(batch, seed, scale=10, dtype=dtype) for seed in (0, 1)]
    assert_same_on_gpu(loss, batch, *outputs)


@on_gpu
@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
def test_chain_loss_of_unconstrained_examples_on_a_large_graph(dtype):
    states, arcs, pdfs, rng = 20_000, 200_000, 3000, np.random.default_rng(0)
    labels = 1 + np.arange(states) % pdfs
    # As in a phone model, a few states have very many arcs.
    sources, targets = (states * rng.random((2, arcs)) ** 3).astype(int).tolist()
    pairs = [*zip(sources, targets, strict=True), *((s, (s + 1) % states) for s in range(states))]
    pairs += [(state, state) for state in range(states)]
    graph = from_arcs([(s, t, labels[t], 2.0) for s, t in pairs], {0: 0.0})
    steps = [(s, t, labels[t], 2.0) for s in range(20) for t in (s, s + 1)]
    batch = batch_of([Supervision((from_arcs(steps, {20: 0.0}),), 50, pdfs, False)] * 33)
    outputs = [random_outputs(batch, seed, scale=2, dtype=dtype) for seed in (0, 1)]
    assert_same_on_gpu(ChainLoss(graph, **REGULARIZED), batch, *outputs)


@on_gpu
def test_a_bad_output_is_named_and_training_goes_on(demo_output):
    loss = ChainLoss(demo_output / "cegs/den.fst")
    batch = next(iter(ChainExamples(demo_output / "cegs", batch_size=4)))
    outputs = random_outputs(batch, dtype=torch.float32)
    for value, fault in ((np.nan, "NaN"), (-np.inf, "infinite")):
        bad = outputs.to(GPU, copy=True)
        bad[2, 1, 0] = value
        with pytest.raises(DataError, match=f"{re.escape(batch.names[2])}: .* is {fault}"):
            loss(bad, batch)
    assert_same_on_gpu(loss, batch, outputs)


@on_gpu
@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
@pytest.mark.parametrize("criterion", ["smbr", "mpfe", "mmi"])
def test_sequence_loss(demo_output, criterion, dtype):
    batch = next(iter(DiscriminativeExamples(demo_output / "degs")))
    batch = batch._replace(made_for=type(batch.made_for)())
    model = Nnet2Model.load(MODEL)
    outputs = model(batch.inputs).to(dtype)
    assert_same_on_gpu(SequenceLoss(model.to(GPU), criterion=criterion), batch, outputs)


@on_gpu
@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
def test_cross_entropy(dtype):
    labels = Labels(torch.rand(500, 160).argsort()[:, :3], torch.rand(500, 3))
    assert_same_on_gpu(cross_entropy, labels, torch.randn(500, 160).log_softmax(1).to(dtype))


@on_gpu
@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
@pytest.mark.parametrize("kind", ["chain", "frames", "sequences"])
def test_a_step_with_autocast_and_a_loss_scale(demo_output, kind, dtype):
    network, batch, loss = objective(kind, demo_output)
    loss(network, batch).backward()
    expected = taken_gradient(network)
    optimizer = torch.optim.SGD(network.to(GPU).parameters())
    scaler = torch.amp.GradScaler(GPU, init_scale=1024)
    with torch.autocast(GPU, dtype, enabled=dtype in HALVES):
        value = loss(network, batch.to(GPU))
    scaler.scale(value).backward()
    scaler.unscale_(optimizer)
    assert value.dtype == torch.float32
    tolerance = {torch.float32: 1e-4, torch.float16: 0.03, torch.bfloat16: 0.2}[dtype]
    assert relative_error(taken_gradient(network), expected) < tolerance


@on_gpu
@pytest.mark.parametrize("kind", ["chain", "frames", "sequences"])
def test_a_compiled_step(demo_output, kind):
    network, batch, loss = objective(kind, demo_output)
    loss(network, batch).backward()
    expected = taken_gradient(network)
    torch.compiler.reset()
    torch.compile(loss)(network.to(GPU), batch.to(GPU)).backward()
    assert relative_error(taken_gradient(network), expected) < 1e-4


def mixture_model():
    """As Kaldi's p-norm recipes leave it after mixing up."""
    return Nnet2Model(
        model_of(
            splice(3, [-1, 0, 1]),
            dense_layer(9, 40),
            routing.PnormComponent(inputs=40, outputs=8, p=2.0),
            nonlinearity(nonlinear.NormalizeComponent, 8),
            dense_layer(8, 400, seed=1),
            nonlinearity(nonlinear.SoftmaxComponent, 400),
            routing.SumGroupComponent(sizes=np.int32([1, 99, 200, 100])),
        )
    )


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_in_float16_has_the_range_for_large_and_small_values(device):
    model = mixture_model()
    with torch.no_grad():
        model.layers[1].bias.zero_()
        model.layers[4].bias[0] = -25
    inputs = torch.tensor([0.0, 1, 300])[:, None, None] * torch.randn(3, 10, 3)
    found = copy.deepcopy(model).to(device, torch.float16)(inputs.to(device, torch.float16))
    assert_close(found.float().cpu(), model(inputs), atol=0.05, rtol=0)


def test_cross_entropy_moves_the_labels():
    labels = Labels(torch.zeros(4, 1, dtype=torch.int64), torch.ones(4, 1))
    assert cross_entropy(torch.empty(4, 3, device="meta"), labels).is_meta


@on_gpu
def test_a_model_moves_and_is_saved_from_there(tmp_path):
    model, inputs = mixture_model(), torch.randn(64, 50, 3)
    moved = copy.deepcopy(model).to(GPU)
    assert_close(moved(inputs.to(GPU)).cpu(), model(inputs))
    model.save(tmp_path / "expected")
    moved.save(tmp_path / "found")
    assert (tmp_path / "found").read_bytes() == (tmp_path / "expected").read_bytes()


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("device", DEVICES)
def test_an_nnet3_model_trains_in_another_type(demo_output, tmp_path, device, dtype):
    """`bfloat16` is by autocast."""
    loss = ChainLoss(demo_output / "cegs/den.fst", **REGULARIZED)
    batches = list(itertools.islice(ChainExamples(demo_output / "cegs", batch_size=8), 3))

    def change(device, dtype):
        is_half = dtype in HALVES
        model = Nnet3Model.load(TDNNF).to(device, torch.float32 if is_half else dtype).train()
        before = parameters_to_vector(model.parameters())
        optimizer = NaturalGradient(model, lr=0.001)
        for batch in batches:
            optimizer.zero_grad()
            inputs, names = batch.features["input"].to(before), ["output", "output-xent"]
            with torch.autocast(device, dtype if is_half else None, enabled=is_half):
                outputs, xent = model(inputs, indexes=batch.indexes, outputs=names)
            assert outputs.dtype == dtype
            loss(outputs, batch, xent).backward()
            optimizer.step()
        model.save(tmp_path / "saved")
        saved = Nnet3Model.load(tmp_path / "saved").parameters()
        return (parameters_to_vector(saved) - before.cpu()).detach()

    error = relative_error(change(device, dtype), change("cpu", torch.float32))
    assert error < (0.3 if dtype in HALVES else 0.02)


@on_gpu
def test_every_nnet3_component_gives_what_it_does_on_the_cpu():
    def outputs_and_change(device):
        model = Nnet3Model.load(EVERY_COMPONENT).to(device, torch.float64)
        model.train().set_dropout_proportion(0.2)
        before, optimizer = (
            parameters_to_vector(model.parameters()),
            NaturalGradient(model, lr=0.01),
        )
        inputs = [each.to(before) for each in inputs_for(model, examples=8, frames=90)]
        for _ in range(2):
            optimizer.zero_grad()
            model(*inputs)[..., 0].sum().backward()
            optimizer.step()
        return model.eval()(*inputs), parameters_to_vector(model.parameters()) - before

    assert_close(
        outputs_and_change(GPU), outputs_and_change("cpu"), check_device=False, atol=1e-5, rtol=0
    )


@on_gpu
@pytest.mark.parametrize("section", ["frames", "chain"])
def test_log_likelihoods(demo_output, tmp_path, section):
    class Transposed(nn.Sequential):
        def forward(self, inputs):
            return super().forward(inputs.mT).mT

    module = Transposed(*chain_network()) if section == "chain" else Nnet2Model.load(MODEL)
    features = RunFeatures(demo_output, section)
    keywords = {"transforms": "exp/tri_ali"} if section == "frames" else {}
    tables, path = [], tmp_path / "loglikes.ark"
    for device in (GPU, "cpu"):
        write_log_likelihoods(
            module.to(device), features, "data/train", path, root=DEMO, **keywords
        )
        tables.append(dict(read_table(f"ark:{path}", MATRIX)))
    assert_close(*tables, atol=1e-3, rtol=0)


@on_gpu
@pytest.mark.parametrize("kind", DATASETS)
def test_workers_minibatches_are_pinned_and_moved(demo_output, kind):
    def loaded(**keywords):
        dataset = DATASETS[kind](demo_output)
        return list(DataLoader(dataset, batch_size=None, num_workers=2, **keywords))

    # The workers are forked from a process that already uses the GPU.
    torch.zeros(1, device=GPU)
    for plain, pinned in zip(loaded(), loaded(pin_memory=True), strict=True):
        assert type(pinned) is type(plain)
        assert all(each.is_pinned() for each in tensors(pinned))
        moved = tensors(pinned.to(GPU, non_blocking=True))
        staying = 3 if kind == "sequences" else 0
        assert sum(each.device.type == GPU for each in moved) == len(moved) - staying
        assert_close(moved, tensors(plain), check_device=False, atol=0, rtol=0)


@on_gpu
def test_a_rank_of_nccl_trains_as_a_lone_process(demo_output, tmp_path, monkeypatch):
    def trained(wrap):
        network, _, loss = objective("chain", demo_output)
        network.load_state_dict(start)
        wrapped = wrap(network.to(GPU, torch.float64))
        optimizer = torch.optim.SGD(wrapped.parameters(), lr=0.01)
        examples = ChainExamples(demo_output / "cegs", equal_batches=True)
        for batch in DataLoader(examples, batch_size=None, num_workers=2, pin_memory=True):
            optimizer.zero_grad()
            features = {"input": batch.features["input"].double()}
            loss(wrapped, batch._replace(features=features).to(GPU)).backward()
            optimizer.step()
        return network.state_dict()

    start = chain_network().state_dict()
    expected = trained(lambda network: network)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    distributed.init_process_group("nccl", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        found = trained(lambda network: nn.parallel.DistributedDataParallel(network, [0]))
    finally:
        distributed.destroy_process_group()
    assert_close(found, expected)


@on_gpu
@pytest.mark.parametrize(
    ("script", "arguments", "figure", "gain"),
    [
        ("train_with_pytorch.py", [], "log-probability", 0.5),
        ("train_nnet3_with_pytorch.py", [str(TDNNF), "final.mdl", "--epochs=3"], "objective", 0.02),
        (
            "train_chain_with_pytorch.py",
            ["data/train", f"--root={DEMO}", "--epochs=4"],
            "objective",
            0.05,
        ),
    ],
)
def test_the_demos_learn(
    demo_output, tmp_path, monkeypatch, capsys, script, arguments, figure, gain
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script, str(demo_output), *arguments, f"--device={GPU}"])
    runpy.run_path(str(DEMO / script), run_name="__main__")
    first, *_, last = map(float, re.findall(rf"{figure} (\S+)", capsys.readouterr().out))
    assert first + gain < last < 0

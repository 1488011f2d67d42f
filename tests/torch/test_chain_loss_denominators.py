"""The two denominators on a real graph: sizes, lengths, ranges and devices."""

import math
import tracemalloc

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from chain_batches import batch_of, random_outputs, value_and_gradients
from egsmith.errors import DataError
from egsmith.examples.chain import leaky_hmm
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.initial import initial_probabilities
from egsmith.examples.chain.objective import Denominator
from egsmith.fst.acceptor import from_arcs
from egsmith.fst.codec import FST
from egsmith.io.codec import read_object
from egsmith.torch import ChainLoss, chain_loss
from egsmith.torch.device_denominator import DeviceDenominator
from graphs import connected_acceptor
from support import DEMO

pytestmark = pytest.mark.kernels

GRAPH = read_object(DEMO / "exp/chain/den.fst", FST)
PDFS = int(GRAPH.labels.max())
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def by_arcs(outputs, leak):
    """The definition, arc by arc in float64, with posteriors by autograd."""
    outputs = outputs.double().clamp(-30, 30).requires_grad_()
    sources, targets, labels, costs = (
        torch.from_numpy(column)
        for column in (GRAPH.sources(), GRAPH.targets, GRAPH.labels, GRAPH.costs)
    )
    initial = torch.from_numpy(initial_probabilities(GRAPH))
    alphas, totals = initial.expand(len(outputs), -1), 0
    for frame in outputs.unbind(dim=1):
        alphas = alphas + leak * initial * alphas.sum(dim=1, keepdim=True)
        carried = alphas[:, sources] * (frame[:, labels - 1] - costs).exp()
        alphas = torch.zeros_like(alphas).index_add(1, targets, carried)
        mass = alphas.sum(dim=1)
        alphas, totals = alphas / mass[:, None], totals + mass.log()
    totals = totals + math.log1p(leak)
    return totals.detach(), torch.autograd.grad(totals.sum(), outputs)[0]


def compiled(outputs, leak, threads=1):
    posteriors = torch.empty_like(outputs)
    denominator = Denominator(GRAPH)
    totals = denominator.totals(outputs.numpy(), posteriors.numpy(), leak=leak, threads=threads)
    assert np.array_equal(totals, denominator.totals(outputs.numpy(), leak=leak))
    return torch.from_numpy(totals), posteriors


def by_operations(outputs, leak):
    posteriors = torch.empty_like(outputs)
    denominator = DeviceDenominator(Denominator(GRAPH).graph, leak, outputs)
    totals = denominator.totals(outputs, posteriors)
    assert np.array_equal(totals, denominator.totals(outputs))
    return torch.from_numpy(totals), posteriors


def normal(sequences, frames, scale=2):
    return scale * torch.randn(sequences, frames, PDFS, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("sequences", "frames", "scale", "leak"),
    [
        (1, 1, 2, 0.1),
        (7, 20, 2, 1e-5),
        (64, 5, 2, 0.1),
        (129, 3, 2, 0.1),
        (3, 50, 15, 1e-5),
        (3, 50, 1000, 1e-5),
        (1, 1500, 5, 1e-5),
    ],
)
def test_both_follow_the_definition(sequences, frames, scale, leak):
    outputs = normal(sequences, frames, scale)
    expected_totals, expected = by_arcs(outputs, leak)
    for run in (compiled, by_operations):
        for dtype, tolerance in ((torch.float32, 1e-5), (torch.float64, 1e-11)):
            totals, posteriors = run(outputs.to(dtype), leak)
            assert_close(totals, expected_totals, atol=tolerance * frames, rtol=0)
            assert_close(posteriors.double(), expected, atol=tolerance, rtol=0)
            assert posteriors[posteriors != 0].min() > 1e-30


@pytest.mark.parametrize("level", [-30.0, 30.0])
def test_a_long_stay_at_a_limit_does_not_overflow(level):
    for run in (compiled, by_operations):
        totals, posteriors = run(normal(1, 300, 0) + level, 1e-5)
        expected_totals, expected = run(normal(1, 300, 0), 1e-5)
        assert_close(totals - 300 * level, expected_totals, atol=1e-3, rtol=0)
        assert_close(posteriors, expected)


def test_neither_threads_nor_other_sequences_change_a_result():
    outputs = normal(35, 10)
    totals, posteriors = compiled(outputs, 0.1)
    assert_close(compiled(outputs, 0.1, threads=3), (totals, posteriors), atol=0, rtol=0)
    assert_close(compiled(outputs[11:12], 0.1), (totals[11:12], posteriors[11:12]), atol=0, rtol=0)


def test_a_long_sequence_is_computed_again_in_stretches(monkeypatch):
    outputs = normal(2, 410)
    denominator = Denominator(GRAPH)

    def run():
        posteriors = np.empty(outputs.shape, np.float32)
        tracemalloc.start()
        totals = denominator.totals(outputs.numpy(), posteriors, leak=0.1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return (totals, posteriors), peak

    compiled(normal(1, 1), 0.1)
    expected, whole_peak = run()
    monkeypatch.setattr(leaky_hmm, "_FLOW_BYTES", 0)
    found, peak = run()
    np.testing.assert_equal(found, expected)
    assert peak < whole_peak / 4


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        for tensor in result if isinstance(result, tuple) else (result,):
            self.size = max(self.size, tensor.numel())
        return result


def test_operations_read_no_value_and_make_nothing_the_size_of_the_arcs():
    """Tensors on the meta device have no values, so the host cannot wait for one."""
    graph = connected_acceptor(0, states=20, arcs=2000)
    outputs = torch.empty(64, 4, 3, device="meta")
    denominator = DeviceDenominator(Denominator(graph).graph, 0.1, outputs)
    with LargestTensor() as largest:
        masses, _ = denominator.run(outputs, torch.empty_like(outputs))
    assert masses.device == outputs.device
    assert largest.size <= 64 * 20 * 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("device", DEVICES)
def test_the_loss_on_a_device_is_the_compiled_one(monkeypatch, device, dtype):
    shape = (9, 25)
    supervisions = [Supervision((GRAPH,), shape[1], PDFS, False, weight=n / 4) for n in range(9)]
    batch = batch_of(supervisions, torch.rand(shape, generator=torch.Generator().manual_seed(0)))
    outputs = [random_outputs(batch, seed, scale=10, dtype=dtype) for seed in (0, 1)]
    loss = ChainLoss(GRAPH, leaky_hmm_coefficient=0.1, l2_regularize=1e-3, xent_regularize=0.1)
    expected = value_and_gradients(loss, batch, *outputs)
    monkeypatch.setattr(chain_loss, "_COMPILED_DEVICES", ())
    monkeypatch.delattr(Denominator, "totals")
    moved = (each.to(device) for each in outputs)
    found = value_and_gradients(loss.to(device), batch.to(device), *moved)
    assert {each.device.type for each in found} == {device}
    assert_close(found, expected, check_device=False)


@pytest.mark.parametrize("devices", [{"cpu"}, set()])
def test_a_denominator_that_leaves_the_range_of_floats_is_an_error(monkeypatch, devices):
    """With next to no leak, the loop that wins in the end has underflowed by then."""
    monkeypatch.setattr(chain_loss, "_COMPILED_DEVICES", devices)
    graph = from_arcs([(0, 1, 1, 0.0), (0, 2, 2, 0.0), (1, 1, 1, 0.0), (2, 2, 2, 0.0)], {1: 0.0})
    batch = batch_of([Supervision((graph,), 12, 2, False)] * 2)
    outputs = torch.zeros(2, 12, 2)
    outputs[1, :, 0] = torch.tensor([30.0] * 4 + [-30.0] * 8)
    outputs[1, :, 1] = -outputs[1, :, 0]
    with pytest.raises(DataError, match=r"^eg1: the denominator is NaN; raise leaky-hmm"):
        value_and_gradients(ChainLoss(graph, leaky_hmm_coefficient=1e-60), batch, outputs)
    value_and_gradients(ChainLoss(graph), batch, outputs)

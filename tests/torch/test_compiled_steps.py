"""`torch.compile` of a training step, with its backward pass, leaves the losses alone."""

import pytest
import torch
from torch.testing import assert_close

from egsmith.torch import (
    ChainExamples,
    ChainLoss,
    DiscriminativeExamples,
    FrameExamples,
    SequenceLoss,
    cross_entropy,
)


def loss_and_shape(kind, output):
    if kind == "chain":
        batch = next(iter(ChainExamples(output / "cegs/valid_diagnostic.cegs", batch_size=2)))
        shape = (*batch.deriv_weights["output"].shape, 120)
        return ChainLoss(output / "cegs/den.fst"), batch, shape
    if kind == "sequence":
        batch = next(iter(DiscriminativeExamples(output / "degs", batch_size=1)))
        return SequenceLoss(output / "degs/final.mdl"), batch, (*batch.alignments.shape, 160)
    batch = next(iter(FrameExamples(output / "egs/valid_diagnostic.egs", batch_size=4)))
    return cross_entropy, batch.labels, (4, 160)


@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
@pytest.mark.parametrize("kind", ["chain", "sequence", "frames"])
def test_only_the_network_is_traced(demo_output, kind):
    loss, batch, shape = loss_and_shape(kind, demo_output)
    traced = []

    def backend(graph, _):
        traced.extend(node.target for node in graph.graph.nodes if node.op.startswith("call"))
        return graph.forward

    def gradient(inputs):
        loss(torch.sin(inputs), batch).backward()
        return inputs

    torch.compiler.reset()
    plain, compiled = (torch.ones(shape, requires_grad=True) for _ in range(2))
    torch.compile(gradient, backend=backend)(compiled)
    assert_close(compiled.grad, gradient(plain).grad)
    assert traced == [torch.sin]

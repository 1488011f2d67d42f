"""Chain minibatches made by hand, and `ChainLoss` applied to them."""

import torch

from egsmith.torch.batches import ChainBatch


def batch_of(supervisions, deriv_weights=None):
    """It has no inputs, since the loss reads none. Example n is named `egN`."""
    examples = sum(supervision.num_sequences for supervision in supervisions)
    if deriv_weights is None:
        deriv_weights = torch.ones(examples, supervisions[0].frames_per_sequence)
    names = [f"eg{number}" for number in range(examples)]
    return ChainBatch({}, {"output": list(supervisions)}, {"output": deriv_weights}, {}, names)


def random_outputs(batch, seed=0, *, scale=1.0, dtype=torch.float64):
    shape = (*batch.deriv_weights["output"].shape, batch.supervisions["output"][0].label_dim)
    generator = torch.Generator().manual_seed(seed)
    return (scale * torch.randn(shape, generator=generator, dtype=torch.float64)).to(dtype)


def value_and_gradients(loss, batch, *outputs):
    leaves = [each.detach().requires_grad_() for each in outputs]
    value = loss(leaves[0], batch, *leaves[1:])
    return value.detach(), *torch.autograd.grad(value, leaves)

"""Inputs for an `Nnet3Model`."""

import torch


def inputs_for(model, *, examples=2, frames=12, seed=0):
    """The rows for `frames` frames, and any iVectors."""
    generator = torch.Generator().manual_seed(seed)
    rows = model.left_context + frames + model.right_context
    shapes = [(examples, rows, model.input_dim), (examples, 1, model.ivector_dim)]
    return [torch.randn(shape, generator=generator) for shape in shapes if shape[2]]

"""Carrying out a plan, on tensors of shape time x sequences x dimension."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from egsmith.nnet3.plan import Block, Step, Term
from egsmith.torch.natural_gradient.taps import Tap
from egsmith.torch.nnet3.layers import Call, Nnet3Layer, take
from egsmith.torch.nnet3.operations import OPERATIONS


def run_steps(
    steps: Sequence[Step],
    inputs: Sequence[Tensor],
    layer_of: Callable[[str], Nnet3Layer],
    random: np.random.Generator,
) -> list[Tensor]:
    """The values that no step reads, in order. The plan's outputs are the last of them."""
    values = dict(enumerate(inputs))
    # It has the number of sequences, the type and the device.
    like = inputs[0][:0, :, :0].detach()
    taps: dict[Nnet3Layer, Tap] = {}
    for number, step in enumerate(steps, len(inputs)):
        count = len(step.frames.input_times)
        blocks = [_summed(block, values, like, count) for block in step.blocks]
        x = torch.cat(blocks, dim=-1) if len(blocks) > 1 else blocks[0]
        del blocks
        for freed in step.frees:
            del values[freed]
        if step.component:
            layer = layer_of(step.component)
            if layer not in taps:
                taps[layer] = Tap([getattr(layer, name) for name in layer.trained], like.shape[1])
            call = Call(step.frames, taps[layer], random)
            x = OPERATIONS[type(layer.component)](layer, x, call)
        values[number] = x if step.columns == slice(None) else x[..., step.columns]
    return list(values.values())


def _summed(block: Block, values: dict[int, Tensor], like: Tensor, count: int) -> Tensor:
    shape = (like.shape[1], block.dim)

    def rows_of(term: Term) -> Tensor:
        if not term.values:
            return like.new_ones(count if term.places is None else len(term.places), *shape)
        parts = [values[each] for each in term.values]
        return take(torch.cat(parts) if len(parts) > 1 else parts[0], term.rows)

    # A term that fills the block as it is saves a pass, if it comes first.
    terms = sorted(block.terms, key=lambda term: (term.places is not None, term.scale != 1))
    if terms and terms[0].places is None:
        first = terms.pop(0)
        total = rows_of(first) if first.scale == 1 else rows_of(first) * first.scale
    else:
        total = like.new_zeros(count, *shape)
    for term in terms:
        if term.places is None:
            total = total.add(rows_of(term), alpha=term.scale)
        else:
            places = torch.from_numpy(term.places).to(total.device)
            total = total.index_add(0, places, rows_of(term).to(total.dtype), alpha=term.scale)
    return total

"""What each type of component computes, from a tensor of shape time x sequences x dimension."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from egsmith.arrays import Float32s
from egsmith.nnet2.nonlinear import MEAN_SQUARE_FLOOR
from egsmith.nnet3.components import framewise, temporal, weighted
from egsmith.nnet3.components import masks as masking
from egsmith.nnet3.plan import Frames
from egsmith.torch import matmul
from egsmith.torch.layers import floored, log_softmax, widened
from egsmith.torch.nnet3 import masks
from egsmith.torch.nnet3.layers import Call, Nnet3Layer, take

_LEAST_SCALE = 1e-4


def _blocks(x: Tensor, dim: int) -> Tensor:
    return torch.unflatten(x, -1, (-1, dim))


def _affine(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    return call.tap.of_product(matmul.linear(x, *call.tap.values), x)


def _scale(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    return call.tap.of_elements(x * call.tap.values[0], x)


def _offset(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    return call.tap.of_elements(_blocks(x, len(layer.bias)) + call.tap.values[0], None).flatten(-2)


def _scale_and_offset(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    tap, x = call.tap, _blocks(x, len(layer.bias))
    scales, bias = tap.values
    # Kaldi keeps the scales away from 0, but lets them learn there.
    fixed = scales.detach()
    away = torch.where(fixed < 0, fixed.clamp(max=-_LEAST_SCALE), fixed.clamp(min=_LEAST_SCALE))
    return tap.of_elements(torch.addcmul(bias, x, scales + (away - fixed)), x).flatten(-2)


def _normalize(layer: Nnet3Layer, x: Tensor, _: Call) -> Tensor:
    component = layer.component
    blocks = _blocks(widened(x), component.block)
    squares: Tensor = blocks.square().mean(-1, keepdim=True) / component.target_rms**2
    squares = squares.clamp(min=MEAN_SQUARE_FLOOR)
    y = blocks * squares.rsqrt()
    if component.add_log_stddev:
        y = torch.cat([y, squares.log() / 2 + math.log(component.target_rms)], dim=-1)
    return y.flatten(-2).to(x.dtype)


def _product(layer: Nnet3Layer, x: Tensor, _: Call) -> Tensor:
    return functools.reduce(torch.mul, torch.split(x, layer.component.output_dim, dim=-1))


def _sum_blocks(layer: Nnet3Layer, x: Tensor, _: Call) -> Tensor:
    scale: float = layer.component.scale
    return _blocks(x, layer.component.output_dim).sum(-2) * scale


def _permute(layer: Nnet3Layer, x: Tensor, _: Call) -> Tensor:
    return x.index_select(-1, torch.tensor(layer.component.columns, device=x.device))


def _with_derivative(x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`x`, whose derivative is changed on its way back."""
    if x.requires_grad:
        x = x.view_as(x)
        x.register_hook(change)  # type: ignore[no-untyped-call]
    return x


def _no_op(layer: Nnet3Layer, x: Tensor, _: Call) -> Tensor:
    scale = layer.component.backprop_scale
    return _with_derivative(x, lambda dx: dx * scale) if layer.training and scale != 1 else x


def _truncate(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    """In training, long derivatives are cut short, and at intervals of time they are dropped."""
    component = layer.component

    def truncated(dx: Tensor) -> Tensor:
        norms = torch.linalg.vector_norm(widened(dx), dim=-1, keepdim=True)
        if component.clipping_threshold > 0:
            dx = dx / (norms / component.clipping_threshold).clamp(min=1).to(dx.dtype)
        # Each sequence has its borders at other times.
        times = call.frames.times[:, None, None] - np.arange(dx.shape[1])[:, None]
        at_border = times % component.zeroing_interval - component.recurrence_interval
        at_border = (at_border < 0) | (at_border >= component.zeroing_interval)
        if component.zeroing_threshold > 0 and at_border.any():
            is_long = norms > component.zeroing_threshold
            dx = dx.masked_fill(is_long & torch.from_numpy(at_border).to(dx.device), 0)
        return dx

    x = _with_derivative(x, truncated) if layer.training else x
    return x if component.scale == 1 else x * component.scale


def _masked(x: Tensor, mask: Float32s) -> Tensor:
    return x * torch.from_numpy(mask).to(x)


def _dropout(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    proportion: float = layer.component.proportion
    if not (proportion and layer.is_learning):
        return x * (1 - proportion) if proportion else x
    shape = (*x.shape[:2], 1 if layer.component.per_frame else x.shape[2])
    return _masked(x, masks.dropout(call.random, shape, proportion))


def _dropout_mask(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    component, (frames, sequences, _) = layer.component, x.shape
    if component.proportion and layer.is_learning:
        return torch.from_numpy(masks.gates(call.random, component, frames, sequences)).to(x)
    value = 1 if component.continuous else 1 - component.proportion
    return x.new_full((frames, sequences, component.dim), value)


def _general_dropout(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    component = layer.component
    if not (layer.is_learning and (component.proportion or component.max_band_proportion)):
        return x
    mask = masks.general(call.random, component, call.frames.times, x.shape[1])
    return _masked(_blocks(x, component.block_dim), mask[:, :, None]).flatten(-2)


def _time_mask(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    if not (layer.is_learning and layer.component.zeroed_proportion):
        return x
    return _masked(x, masks.stretches(call.random, layer.component, len(x), x.shape[1]))


def _lstm(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    (peepholes,) = call.tap.whole()
    cells = peepholes.shape[1]
    entering, forgetting, candidate, leaving, last = _blocks(x[..., : 5 * cells], cells).unbind(-2)
    entering = torch.addcmul(entering, last, peepholes[0]).sigmoid()
    forgetting = torch.addcmul(forgetting, last, peepholes[1]).sigmoid()
    if has_masks := layer.component.use_dropout:
        entering, forgetting = entering * x[..., -3:-2], forgetting * x[..., -2:-1]
    cell = torch.addcmul(forgetting * last, entering, candidate.tanh())
    output = torch.addcmul(leaving, cell, peepholes[2]).sigmoid() * cell.tanh()
    return torch.cat([cell, output * x[..., -1:] if has_masks else output], dim=-1)


def _gru_outputs(candidate: Tensor, update: Tensor, last: Tensor) -> Tensor:
    candidate = candidate.tanh()
    return torch.cat([candidate, torch.addcmul(candidate, update, last - candidate)], dim=-1)


def _gru(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    cells, recurrent = layer.linear.shape
    sizes = [cells, recurrent, cells, cells]
    update, reset, candidate, last = torch.split(x[..., : sum(sizes)], sizes, dim=-1)
    recalled = _affine(layer, reset * x[..., -recurrent:], call)
    return _gru_outputs(candidate + recalled, update, last)


def _output_gru(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    update, candidate, last = x.chunk(3, dim=-1)
    return _gru_outputs(candidate + _scale(layer, last, call), update, last)


def _tapped_frames(frames: Frames, x: Tensor) -> list[Tensor]:
    return [take(x, rows) for rows in frames.taps]


def _tdnn(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    tap, frames = call.tap, call.frames
    (linear, *bias), dim = tap.values, x.shape[2]
    if len(linear) < dim and len(x) < 1.5 * len(frames.times):
        # The narrow products are cheaper to move than the wide input.
        products = _blocks(matmul.linear(x, linear.reshape(-1, dim)), len(frames.taps)).unbind(-1)
        y = functools.reduce(torch.add, [*map(take, products, frames.taps), *bias])
    else:
        y = matmul.linear(torch.cat(_tapped_frames(frames, x), dim=-1), linear, *bias)
    return tap.of_product(y, x, functools.partial(_tapped_frames, frames))


def _convolve(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    """The frames that an output reads become channels, so the filter moves only in height."""
    component, (linear, bias) = layer.component, call.tap.whole()
    filters, step = component.filters_in, component.height_subsample_out
    times, heights = component.offsets.T.astype(np.int64)
    lowest, height = int(heights.min()), int(np.ptp(heights)) + 1
    places = np.unique(times, return_inverse=True)[1] * height + heights - lowest
    kernel = linear.new_zeros(len(linear), len(call.frames.taps) * height, filters)
    kernel = kernel.index_add(1, torch.from_numpy(places).to(x.device), _blocks(linear, filters))
    kernel = torch.unflatten(kernel, 1, (-1, height)).transpose(2, 3).flatten(1, 2)
    maps = torch.cat(_tapped_frames(call.frames, _blocks(x, filters)), dim=-1)
    above = lowest + (component.height_out - 1) * step + height - component.height_in
    maps = functional.pad(maps, (0, 0, -lowest, above)).flatten(0, 1)
    y = functional.conv2d(maps.mT[..., None], kernel[..., None], bias, stride=(step, 1))
    return y[..., 0].mT.reshape(-1, x.shape[1], component.output_dim)


def _attend(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    component, taps = layer.component, call.frames.taps
    sizes = [component.key_dim, component.value_dim, component.key_dim, len(taps)]
    keys, values, queries, logits = torch.split(_blocks(x, sum(sizes)), sizes, dim=-1)
    queries, logits = (take(each, taps[component.num_left]) for each in (queries, logits))
    scores = torch.stack([(queries * take(keys, rows)).sum(-1) for rows in taps], dim=-1)
    weights = logits.add(scores, alpha=component.key_scale).softmax(-1)
    weighted = (weights[..., n, None] * take(values, rows) for n, rows in enumerate(taps))
    y = functools.reduce(torch.add, weighted)
    return (torch.cat([y, weights], dim=-1) if component.output_context else y).flatten(-2)


def _span_sums(layer: Nnet3Layer, x: Tensor, frames: Frames) -> Tensor:
    """In double precision, since they are differences of running totals."""
    starts, ends = layer.component.reach.places(frames.times, frames.input_times)
    totals = functional.pad(x.cumsum(0, dtype=torch.float64), (0, 0, 0, 0, 1, 0))
    return take(totals, ends) - take(totals, starts)


def _extract(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    x = widened(x)
    powers = [torch.ones_like(x[..., :1]), x] + [x.square()] * layer.component.include_variance
    return _span_sums(layer, torch.cat(powers, dim=-1), call.frames).to(x.dtype)


def _pool(layer: Nnet3Layer, x: Tensor, call: Call) -> Tensor:
    component, sums = layer.component, _span_sums(layer, x, call.frames)
    counts = sums[..., :1].detach()
    moments = [sums[..., 1:] / counts]
    if component.output_stddevs:
        means, squares = moments[0].chunk(2, dim=-1)
        moments = [means, floored(squares - means.square(), component.variance_floor).sqrt()]
    log_counts = counts.log().expand(-1, -1, component.num_log_counts)
    return torch.cat([log_counts, *moments], dim=-1).to(x.dtype)


OPERATIONS: dict[type, Callable[[Any, Tensor, Call], Tensor]] = {
    framewise.SigmoidComponent: lambda _, x, __: x.sigmoid(),
    framewise.TanhComponent: lambda _, x, __: x.tanh(),
    framewise.RectifiedLinearComponent: lambda _, x, __: x.relu(),
    framewise.SoftmaxComponent: lambda _, x, __: log_softmax(x).exp(),
    framewise.LogSoftmaxComponent: lambda _, x, __: x.log_softmax(-1),
    framewise.NoOpComponent: _no_op,
    framewise.NormalizeComponent: _normalize,
    framewise.BatchNormComponent: lambda layer, x, _: layer.normalized(x),
    framewise.BackpropTruncationComponent: _truncate,
    framewise.ElementwiseProductComponent: _product,
    framewise.SumBlockComponent: _sum_blocks,
    framewise.PermuteComponent: _permute,
    framewise.FixedAffineComponent: lambda layer, x, _: matmul.linear(x, layer.linear, layer.bias),
    framewise.FixedScaleComponent: lambda layer, x, _: x * layer.scales,
    framewise.FixedBiasComponent: lambda layer, x, _: x + layer.bias,
    masking.DropoutComponent: _dropout,
    masking.DropoutMaskComponent: _dropout_mask,
    masking.GeneralDropoutComponent: _general_dropout,
    masking.SpecAugmentTimeMaskComponent: _time_mask,
    weighted.AffineComponent: _affine,
    weighted.NaturalGradientAffineComponent: _affine,
    weighted.LinearComponent: _affine,
    weighted.PerElementScaleComponent: _scale,
    weighted.NaturalGradientPerElementScaleComponent: _scale,
    weighted.PerElementOffsetComponent: _offset,
    weighted.ScaleAndOffsetComponent: _scale_and_offset,
    weighted.LstmNonlinearityComponent: _lstm,
    weighted.GruNonlinearityComponent: _gru,
    weighted.OutputGruNonlinearityComponent: _output_gru,
    temporal.TdnnComponent: _tdnn,
    temporal.TimeHeightConvolutionComponent: _convolve,
    temporal.RestrictedAttentionComponent: _attend,
    temporal.StatisticsExtractionComponent: _extract,
    temporal.StatisticsPoolingComponent: _pool,
}

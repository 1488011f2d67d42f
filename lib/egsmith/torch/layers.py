"""nnet2 components as modules, on tensors of shape (..., frames, dimension)."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from egsmith.errors import DataError
from egsmith.nnet2 import affine, nonlinear, routing
from egsmith.nnet2.component import Component, Trainable
from egsmith.nnet2.nonlinear import MEAN_SQUARE_FLOOR, PROBABILITY_FLOOR

_VALUE_FIELDS = ("linear", "bias", "scales")


class Layer(nn.Module):
    """A component's matrices and vectors are parameters if Kaldi trains them, and else buffers."""

    linear: Tensor
    bias: Tensor
    scales: Tensor
    places: Tensor

    def __init__(self, component: Component) -> None:
        super().__init__()
        self.component: Any = component
        kinds = [kind for kind in type(component).__mro__ if kind in _FORWARD]
        if not kinds:
            raise DataError("can be read and written, but not run")
        self._kind = kinds[0]
        self._fields = [f.name for f in dataclasses.fields(component) if f.name in _VALUE_FIELDS]
        for name in self._fields:
            values = torch.tensor(getattr(component, name), dtype=torch.float32)
            if isinstance(component, Trainable):
                self.register_parameter(name, nn.Parameter(values))
            else:
                self.register_buffer(name, values)
        if isinstance(component, routing.PermuteComponent):
            self._keep_places(np.argsort(component.reorder))
        elif isinstance(component, routing.SumGroupComponent):
            self._keep_places(np.repeat(np.arange(len(component.sizes)), component.sizes))

    def forward(self, x: Tensor) -> Tensor:
        return _FORWARD[self._kind](self, x)

    def to_component(self) -> Component:
        """The component with this layer's present values, in single precision."""
        values = {name: finite_values(name, getattr(self, name)) for name in self._fields}
        component: Component = self.component
        return component.replaced(**values)

    def extra_repr(self) -> str:
        return f"{self.component.name}, {self.component.input_dim} to {self.component.output_dim}"

    def _keep_places(self, places: Any) -> None:
        self.register_buffer("places", torch.tensor(places, dtype=torch.int64), persistent=False)


class PreciseBuffers(nn.Module):
    """A module whose own buffers move with it, but keep their type: a cast would round them."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every cast and move comes here."""
        before = dict(self.named_buffers(recurse=False))
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for name, values in before.items():
            if (applied := self.get_buffer(name)).dtype != values.dtype:
                setattr(self, name, values.to(applied.device))
        return self


def finite_values(name: str, tensor: Tensor) -> Any:
    values = tensor.detach().to("cpu", torch.float32).numpy()
    if not np.isfinite(values).all():
        raise DataError(f"{name} has a value that is NaN or infinite")
    return values


def widened(x: Tensor) -> Tensor:
    """In single precision at least."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def log_softmax(x: Tensor) -> Tensor:
    return floored(x.log_softmax(-1), math.log(PROBABILITY_FLOOR))


def floored(y: Tensor, floor: float) -> Tensor:
    """The gradient passes through the floor, as in Kaldi, so a hopeless label still teaches."""
    fixed = y.detach()
    return fixed.clamp(min=floor) + (y - fixed)


def _block_affine(layer: Layer, x: Tensor) -> Tensor:
    blocks = (layer.component.num_blocks, -1)
    parts, matrices = torch.unflatten(x, -1, blocks), torch.unflatten(layer.linear, 0, blocks)
    return torch.einsum("...bi,boi->...bo", parts, matrices).flatten(-2) + layer.bias


def _normalize(layer: Layer, x: Tensor) -> Tensor:
    # In float16, squares overflow from 256 on, and the floor is 0.
    wide = widened(x)
    scales = wide.square().mean(-1, keepdim=True).clamp(min=MEAN_SQUARE_FLOOR).rsqrt()
    return (wide * scales).to(x.dtype)


def _dropout(layer: Layer, x: Tensor) -> Tensor:
    if not layer.training:
        return x
    proportion, scale = layer.component.proportion, layer.component.scale
    if not 0 <= proportion < 1:
        raise DataError(f"the dropout proportion {proportion} is not in [0, 1)")
    kept_scale = (1 - proportion * scale) / (1 - proportion)
    return torch.where(torch.rand_like(x) < proportion, x * scale, x * kept_scale)


def _splice(layer: Layer, x: Tensor) -> Tensor:
    component = layer.component
    shifts = (component.context - component.context[0]).tolist()
    frames = x.shape[-2] - shifts[-1]
    varying = component.dim - component.const_dim
    parts = [x[..., shift : shift + frames, :varying] for shift in shifts]
    return torch.cat([*parts, x[..., :frames, varying:]], -1)


def _sum_groups(layer: Layer, x: Tensor) -> Tensor:
    return x.new_zeros((*x.shape[:-1], layer.component.output_dim)).index_add(-1, layer.places, x)


def _groups(layer: Layer, x: Tensor) -> Tensor:
    return torch.unflatten(x, -1, (layer.component.output_dim, -1))


def _maxout(layer: Layer, x: Tensor) -> Tensor:
    return _groups(layer, x).amax(-1)


def _pnorm(layer: Layer, x: Tensor) -> Tensor:
    groups = _groups(layer, x)
    p = layer.component.p
    norms: Tensor
    if p in (1, 2):
        norms = torch.linalg.vector_norm(groups, p, -1)
    else:
        # Dividing by the largest member keeps high powers from overflowing.
        largest = groups.detach().abs().amax(-1).clamp(min=torch.finfo(x.dtype).tiny)
        norms = largest * torch.linalg.vector_norm(groups / largest[..., None], p, -1)
    return norms


_FORWARD: dict[type, Callable[[Layer, Tensor], Tensor]] = {
    affine.Affine: lambda layer, x: functional.linear(x, layer.linear, layer.bias),
    affine.BlockAffineComponent: _block_affine,
    affine.FixedLinearComponent: lambda layer, x: functional.linear(x, layer.linear),
    affine.FixedAffineComponent: lambda layer, x: functional.linear(x, layer.linear, layer.bias),
    affine.FixedScaleComponent: lambda layer, x: x * layer.scales,
    affine.FixedBiasComponent: lambda layer, x: x + layer.bias,
    affine.ScaleComponent: lambda layer, x: x * layer.component.scale,
    nonlinear.TanhComponent: lambda _, x: x.tanh(),
    nonlinear.SigmoidComponent: lambda _, x: x.sigmoid(),
    nonlinear.RectifiedLinearComponent: lambda _, x: x.relu(),
    nonlinear.SoftHingeComponent: lambda _, x: functional.softplus(x),
    nonlinear.NormalizeComponent: _normalize,
    nonlinear.SoftmaxComponent: lambda _, x: log_softmax(x).exp(),
    nonlinear.LogSoftmaxComponent: lambda _, x: log_softmax(x),
    nonlinear.DropoutComponent: _dropout,
    routing.SpliceComponent: _splice,
    routing.PermuteComponent: lambda layer, x: x.index_select(-1, layer.places),
    routing.SumGroupComponent: _sum_groups,
    routing.MaxoutComponent: _maxout,
    routing.PnormComponent: _pnorm,
}

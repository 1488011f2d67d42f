"""nnet3 components as modules, on tensors of shape time x sequences x dimension."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from egsmith.nnet3.components.base import Nnet3Component
from egsmith.nnet3.components.framewise import BatchNormComponent
from egsmith.nnet3.plan import Frames, Rows
from egsmith.torch.layers import PreciseBuffers, finite_values, widened
from egsmith.torch.natural_gradient.taps import Tap

_FIXED_FIELDS = ("linear", "bias", "scales")
_STATISTICS_DECAY = 0.8
_ROWS_IN_CACHE = 256


class Call(NamedTuple):
    """What a layer knows of the step that applies it."""

    frames: Frames
    tap: Tap
    """It has the parameters to compute with."""
    random: np.random.Generator


class Nnet3Layer(nn.Module):
    """The values of a component: parameters if Kaldi trains them, and else buffers.

    One that `is_frozen` acts as in evaluation. So it starts if its file has it in test mode.
    """

    linear: Tensor
    bias: Tensor
    scales: Tensor

    def __init__(self, name: str, component: Nnet3Component) -> None:
        super().__init__()
        self.name = name
        self.component: Any = component
        self.is_frozen = bool(getattr(component, "test_mode", False))
        self.trained = list(component.parameters)
        fixed = [] if component.trained else [f for f in _FIXED_FIELDS if hasattr(component, f)]
        self._fields = self.trained + fixed
        for field in self.trained:
            self.register_parameter(field, nn.Parameter(_tensor(getattr(component, field))))
        for field in fixed:
            self.register_buffer(field, _tensor(getattr(component, field)))

    @property
    def is_learning(self) -> bool:
        return self.training and not self.is_frozen

    def to_component(self) -> Nnet3Component:
        """With this layer's present values. One that has not changed keeps its stored precision."""
        component: Nnet3Component = self.component
        values = {name: finite_values(name, getattr(self, name)) for name in self._fields}
        for name in self._fields:
            if np.array_equal(values[name], getattr(component, name).astype(np.float32)):
                del values[name]
        return component.replaced(**values)

    def extra_repr(self) -> str:
        component = self.component
        return f"{self.name}, {component.name}, {component.input_dim} to {component.output_dim}"


class BatchNormLayer(Nnet3Layer, PreciseBuffers):
    """`mean` and `variance` average the minibatches seen in training, with weights that decay.

    As in each of Kaldi's jobs, the first minibatch replaces the stored statistics.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, name: str, component: BatchNormComponent) -> None:
        super().__init__(name, component)
        self.decay = _STATISTICS_DECAY
        mean, variance = component.mean, component.variance
        if component.count == 0:
            mean, variance = np.zeros(component.block_dim), np.ones(component.block_dim)
        self.register_buffer("mean", _tensor(mean))
        self.register_buffer("variance", _tensor(variance))
        self.register_buffer("count", _tensor(0))

    def normalized(self, x: Tensor) -> Tensor:
        component = self.component
        rows = widened(x).reshape(-1, component.block_dim)
        if self.is_learning:
            settings = (component.epsilon, component.target_rms)
            y, mean, variance = _Normalized.apply(rows, *settings)  # type: ignore[no-untyped-call]
            self._absorb(len(rows), mean, variance)
        else:
            variance = self.variance.to(rows.dtype).clamp(min=0)
            scales = component.target_rms * (variance + component.epsilon).rsqrt()
            y = torch.addcmul(-self.mean * scales, rows, scales)
        normalized: Tensor = y.to(x.dtype).view(x.shape)
        return normalized

    def _absorb(self, count: int, mean: Tensor, variance: Tensor) -> None:
        """A minibatch that is not finite is left out, so that training can go on without it."""
        counted = count * (mean + variance).isfinite().all()
        share = counted / (self.count + count)
        shift = (mean - self.mean).nan_to_num(0, 0, 0) * (counted > 0)
        variance = variance.nan_to_num(0, 0, 0) + (1 - share) * shift**2
        self.variance += share * (variance - self.variance)
        self.mean += share * shift
        self.count.add_(counted).mul_(self.decay)

    def to_component(self) -> Nnet3Component:
        component: BatchNormComponent = self.component
        values = {name: finite_values(name, getattr(self, name)) for name in ("mean", "variance")}
        loaded = BatchNormLayer(self.name, component)
        if all(np.array_equal(each, getattr(loaded, name)) for name, each in values.items()):
            return component
        count = next(n for n in (float(self.count), component.count, 1) if 0 < n < math.inf)
        return component.replaced(count=count, **values)


class _Normalized(torch.autograd.Function):
    """Batch-norm and its statistics. PyTorch's own loses two digits of the variance on a CPU."""

    @staticmethod
    def forward(
        context: Any, rows: Tensor, epsilon: float, target_rms: float
    ) -> tuple[Tensor, ...]:
        mean = rows.mean(dim=0)
        centred = rows - mean
        pieces = torch.split(centred, _ROWS_IN_CACHE) if rows.is_cpu else [centred]
        variance = torch.stack([piece.square().sum(dim=0) for piece in pieces]).sum(dim=0) / len(
            rows
        )
        inverse_deviation = (variance + epsilon).rsqrt()
        context.save_for_backward(rows, torch.full_like(mean, target_rms), mean, inverse_deviation)
        context.mark_non_differentiable(mean, variance)
        context.epsilon = epsilon
        return centred.mul_(target_rms * inverse_deviation), mean, variance

    @staticmethod
    @once_differentiable
    def backward(context: Any, dy: Tensor, *_: Tensor) -> tuple[Tensor, None, None]:
        rows, scales, *statistics = context.saved_tensors
        settings = (True, context.epsilon, [True, False, False])
        backward = torch.ops.aten.native_batch_norm_backward
        return backward(dy, rows, scales, None, None, *statistics, *settings)[0], None, None


def _tensor(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def take(x: Tensor, rows: Rows) -> Tensor:
    """Some times of `x`."""
    if not isinstance(rows, slice):
        return x.index_select(0, torch.from_numpy(rows).to(x.device))
    # The derivative of a slice is a new tensor, even if the slice is all of `x`.
    count = x.shape[0]
    return x if rows.indices(count) == (0, count, 1) else x[rows]

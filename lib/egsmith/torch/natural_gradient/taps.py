"""Putting a layer's natural gradient in the place of its plain one, during the backward pass.

Preconditioning needs the rows of a layer's input and of its output's derivative, which only the
backward pass has. Since the result arrives as `.grad`, accumulation and DistributedDataParallel
work as usual, and the plain gradient is never computed.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from egsmith.torch.layers import widened
from egsmith.torch.natural_gradient.gradients import LayerGradient, split

Splice = Callable[[Tensor], Sequence[Tensor]]
"""It makes a layer's input into the blocks of columns that its parameters multiply."""

# By the first parameter of a layer, so that a copy of the layer is free of its optimizer.
_OWNERS: Any = WeakIdKeyDictionary()


def claim(optimizer: Optimizer, group: int) -> None:
    """Tap the layer of a parameter group, while the optimizer lives and no other claims it."""
    _OWNERS[optimizer.param_groups[group]["params"][0]] = weakref.ref(optimizer), group


def release(parameter: Tensor) -> None:
    del _OWNERS[parameter]


def owner(parameter: Tensor) -> tuple[Optimizer, int] | None:
    reference, group = _OWNERS.get(parameter) or (lambda: None, 0)
    return None if (optimizer := reference()) is None else (optimizer, group)


class _Rows:
    """What the backward pass has gathered for one layer, and what makes a gradient of it."""

    def __init__(self, gradient: LayerGradient) -> None:
        self.gradient = gradient
        self.rule: Callable[..., Sequence[Tensor]] = LayerGradient.of_product
        self.of_steps: dict[object, list[Tensor]] = {}
        """Of each step, the derivative and then the blocks of the input."""


class Tap:
    """A layer's part in one forward pass over `sequences` sequences, in any number of steps.

    The layer computes with `values`, and passes each output through a method here. Without an
    optimizer, `values` are the parameters themselves and the methods do nothing. As in Kaldi, the
    rows of all steps are preconditioned together.
    """

    def __init__(self, parameters: Sequence[Tensor], sequences: int) -> None:
        self.values = parameters
        is_trained = torch.is_grad_enabled() and any(each.requires_grad for each in parameters)
        found = owner(parameters[0]) if is_trained else None
        self.is_active = found is not None
        if found is not None:
            group, state = found[0].param_groups[found[1]], found[0].state[parameters[0]]
            self.values = [each.detach() for each in parameters]
            self._rows = _Rows(LayerGradient(self.values, group, state, sequences))
            self._end = _AfterAllSteps.apply(self._rows, *parameters)  # type: ignore[no-untyped-call]

    def of_product(self, y: Tensor, x: Tensor, splice: Splice = lambda x: [x]) -> Tensor:
        """`y` is a matrix times the spliced `x`, plus any bias. Dimensions come last."""
        return self._tapped(y, x, splice, LayerGradient.of_product)

    def of_elements(self, y: Tensor, x: Tensor | None) -> Tensor:
        """`y` is any `x` times the first vector, plus any other. Each spans the last dimension."""
        splice: Splice = (lambda x: []) if x is None else (lambda x: [x])
        return self._tapped(
            y, y.new_empty(0) if x is None else x, splice, LayerGradient.of_elements
        )

    def whole(self) -> Sequence[Tensor]:
        """`values`, for a layer that has its gradient preconditioned in place of rows."""
        if self.is_active and not self.values[0].requires_grad:
            joined = torch.column_stack(list(self.values))
            joined = self._tapped(joined, joined.new_empty(0), lambda x: [], LayerGradient.of_whole)
            self.values = split(joined, self.values)
        return self.values

    def _tapped(self, y: Tensor, x: Tensor, splice: Splice, rule: Any) -> Tensor:
        if not self.is_active:
            return y
        self._rows.rule = rule
        tapped: Tensor = _Step.apply(y, self._end, x.detach(), splice, self._rows)  # type: ignore[no-untyped-call]
        return tapped


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, y: Tensor, _: Tensor, x: Tensor, splice: Splice, rows: _Rows
    ) -> Tensor:
        context.save_for_backward(x)
        context.splice, context.rows = splice, rows
        # Unlike `y` itself, this may be changed in place afterwards.
        return y.detach()

    @staticmethod
    @once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        parts = [dy, *context.splice(*context.saved_tensors)]
        context.rows.of_steps[id(context)] = [widened(p).reshape(-1, p.shape[-1]) for p in parts]
        return dy, None, None, None, None


class _AfterAllSteps(torch.autograd.Function):
    """Each step depends on its empty result, so its backward pass follows theirs."""

    @staticmethod
    def forward(context: Any, rows: _Rows, *parameters: Tensor) -> Tensor:
        context.rows = rows
        return parameters[0].new_empty(0)

    @staticmethod
    @once_differentiable
    def backward(context: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        rows: _Rows = context.rows
        steps, rows.of_steps = list(rows.of_steps.values()), {}
        dy, *blocks = steps[0] if len(steps) == 1 else map(torch.cat, zip(*steps, strict=True))
        with torch.autocast(dy.device.type, enabled=False):
            return None, *rows.gradient.with_l2(rows.rule(rows.gradient, dy, blocks))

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

from egsmith.nnet3.components.base import Preconditioning
from egsmith.torch.layers import widened
from egsmith.torch.natural_gradient.preconditioner import precondition

Rule = Callable[[Tensor, Tensor], Sequence[Tensor]]
"""From a layer's input and its output's derivative to the gradient of each parameter."""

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


class Tap:
    """One call of a layer. It computes with `values`, and passes its output through a method here.

    Without an optimizer, `values` are the parameters themselves and the methods do nothing.
    The gradient includes the L2 term of `sequences` sequences.
    """

    def __init__(self, parameters: Sequence[Tensor], sequences: int) -> None:
        self.values = self._parameters = parameters
        is_trained = torch.is_grad_enabled() and any(each.requires_grad for each in parameters)
        found = owner(parameters[0]) if is_trained else None
        self.is_active = found is not None
        if found is None:
            return
        self.values = [each.detach() for each in parameters]
        group, state = found[0].param_groups[found[1]], found[0].state[parameters[0]]
        self._settings = [Preconditioning(**side) for side in group["preconditioning"]]
        self._states = state.setdefault("sides", [{} for _ in self._settings])
        self._decay = 2 * group["l2_regularize"] * sequences

    def of_product(
        self, y: Tensor, x: Tensor, to_rows: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """`y` is `x` times a matrix, plus any bias. Both have their dimension last.

        Otherwise `to_rows` makes that input from `x`. It may add rows that have no output.
        """

        def rule(x: Tensor, dy: Tensor) -> Sequence[Tensor]:
            x, dy = _rows(to_rows(x) if to_rows else x), _rows(dy)
            x = x.to(dy.dtype)
            if len(x) > len(dy):
                dy = torch.nn.functional.pad(dy, (0, 0, 0, len(x) - len(dy)))
            if len(self.values) > 1:
                x = torch.cat([x, x.new_ones(len(x), 1)], dim=1)
            (x, x_scale), (dy, dy_scale) = self._damped(0, x), self._damped(1, dy)
            return self._split((dy.T @ x).mul_(x_scale * dy_scale))

        return self._tapped(y, x, rule)

    def of_elements(self, y: Tensor, x: Tensor | None) -> Tensor:
        """`y` is any `x` times the first vector, plus any other. Each spans the last dimension."""

        def rule(saved: Tensor, dy: Tensor) -> Sequence[Tensor]:
            derivatives = [dy] if x is None else [dy * saved, dy][: len(self.values)]
            damped = (self._damped(side, _rows(each)) for side, each in enumerate(derivatives))
            return [rows.sum(dim=0) * scale for rows, scale in damped]

        # The rule must not keep the input alive itself.
        saved, x = (y.new_empty(0), None) if x is None else (x, x.new_empty(0))
        return self._tapped(y, saved, rule)

    def whole(self) -> Sequence[Tensor]:
        """A matrix and any bias, whose gradient is preconditioned by rows, then by columns."""
        if not self.is_active:
            return self.values

        def rule(_: Tensor, gradient: Tensor) -> Sequence[Tensor]:
            gradient, row_scale = self._damped(0, widened(gradient))
            gradient, column_scale = self._damped(1, gradient.T)
            return self._split(gradient.T * (row_scale * column_scale))

        joined = torch.column_stack(list(self.values))
        return self._split(self._tapped(joined, joined.new_empty(0), rule))

    def _damped(self, side: int, rows: Tensor) -> tuple[Tensor, Tensor | float]:
        if side >= len(self._settings):
            return rows, 1.0
        return precondition(rows, self._settings[side], self._states[side])

    def _split(self, joined: Tensor) -> Sequence[Tensor]:
        matrix, *bias = self.values
        if not bias:
            return [joined.reshape(matrix.shape)]
        return [joined[:, :-1].reshape(matrix.shape), joined[:, -1]]

    def _tapped(self, y: Tensor, x: Tensor, rule: Rule) -> Tensor:
        if not self.is_active:
            return y
        tapped: Tensor = _Tapped.apply(y, x.detach(), rule, self._decay, *self._parameters)  # type: ignore[no-untyped-call]
        return tapped


def _rows(values: Tensor) -> Tensor:
    return widened(values).reshape(-1, values.shape[-1])


class _Tapped(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, y: Tensor, x: Tensor, rule: Rule, decay: float, *parameters: Tensor
    ) -> Tensor:
        context.save_for_backward(x, *parameters)
        context.rule, context.decay = rule, decay
        # Unlike `y` itself, this may be changed in place afterwards.
        return y.detach()

    @staticmethod
    @once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, *parameters = context.saved_tensors
        with torch.autocast(dy.device.type, enabled=False):
            gradients = context.rule(x, dy)
        if context.decay:
            pairs = zip(gradients, parameters, strict=True)
            gradients = [gradient.add(values, alpha=context.decay) for gradient, values in pairs]
        return dy, None, None, None, *gradients

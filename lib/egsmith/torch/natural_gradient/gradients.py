"""A layer's natural gradient, from the rows of its input and of its output's derivative `dy`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from egsmith.nnet3.components.base import Preconditioning
from egsmith.torch.matmul import transposed_product
from egsmith.torch.natural_gradient.preconditioner import find_damping, precondition

_FEW_ROWS = 512


class LayerGradient:
    """For the parameters `values`, with an optimizer's `group` and its `state` for them.

    The input comes in `blocks` of columns. Each result has a tensor for each parameter.
    """

    def __init__(
        self, values: Sequence[Tensor], group: dict[str, Any], state: dict[str, Any], sequences: int
    ) -> None:
        self._values = values
        self._settings = [Preconditioning(**side) for side in group["preconditioning"]]
        self._states = state.setdefault("sides", [{} for _ in self._settings])
        self._decay = 2 * group["l2_regularize"] * sequences

    def of_product(self, dy: Tensor, blocks: list[Tensor]) -> Sequence[Tensor]:
        """Of a matrix and any bias, whose input is 1."""
        blocks = blocks + [dy.new_ones(len(dy), 1)] * (len(self._values) - 1)
        if self._settings and len(dy) > _FEW_ROWS:
            # Damping is linear, so it may act on the product, which is smaller than many rows.
            of_input, x_scale = find_damping(blocks, self._settings[0], self._states[0])
            of_output, dy_scale = find_damping([dy], self._settings[1], self._states[1])
            product = torch.cat([transposed_product(dy, block) for block in blocks], dim=1)
            product = of_input.of(of_output.of(product.T).T)
            return split(product.mul_(x_scale * dy_scale), self._values)
        x, x_factor = self._damped(0, torch.cat(blocks, dim=1))
        dy, dy_factor = self._damped(1, dy)
        return split((dy.T @ x).mul_(x_factor * dy_factor), self._values)

    def of_elements(self, dy: Tensor, blocks: list[Tensor]) -> Sequence[Tensor]:
        """Of scales if there is an input, and of any offsets."""
        derivatives = [*(dy * x for x in blocks), dy][: len(self._values)]
        damped = (self._damped(side, rows) for side, rows in enumerate(derivatives))
        return [rows.sum(dim=0) * scale for rows, scale in damped]

    def of_whole(self, gradient: Tensor, _: list[Tensor]) -> Sequence[Tensor]:
        """From the plain gradient of a matrix and any bias: by its rows, then by its columns."""
        gradient, row_scale = self._damped(0, gradient)
        gradient, column_scale = self._damped(1, gradient.T)
        return split(gradient.T * (row_scale * column_scale), self._values)

    def with_l2(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        pairs = zip(gradients, self._values, strict=True)
        return (
            [g.add(values, alpha=self._decay) for g, values in pairs] if self._decay else gradients
        )

    def _damped(self, side: int, rows: Tensor) -> tuple[Tensor, Tensor | float]:
        if side >= len(self._settings):
            return rows, 1.0
        return precondition(rows, self._settings[side], self._states[side])


def split(joined: Tensor, like: Sequence[Tensor]) -> Sequence[Tensor]:
    """A matrix, and its last column as the bias if `like` has one."""
    if len(like) == 1:
        return [joined.reshape(like[0].shape)]
    return [joined[:, :-1].reshape(like[0].shape), joined[:, -1]]

"""Online preconditioning of a stream of rows, after Povey, Zhang and Khudanpur (2015).

The rows' running covariance is estimated as `basis.T @ diag(excess) @ basis + floor * I`, with a
few orthonormal rows in `basis`. Each row is multiplied by the inverse of that, smoothed towards the
identity, and the whole matrix then gets its norm back.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from egsmith.nnet3.components.base import Preconditioning
from egsmith.torch.matmul import linear, transposed_product

State = dict[str, Any]
"""Plain data, for an optimizer's `state_dict`. It starts empty."""

_LEAST_VARIANCE = 1e-10
_LEAST_SHARE_OF_LARGEST = 5e-4
_CALLS_THAT_ALL_LEARN = 10
_MOST_FORGOTTEN = 0.9
_WORST_CONDITION = 1e4
_LEAST_TRUSTED_SHARE = 0.01


class Damping(NamedTuple):
    """It takes the share `removed` off each direction of `basis`."""

    basis: Tensor
    removed: Tensor

    def of(self, rows: Tensor, coordinates: Tensor | None = None) -> Tensor:
        coordinates = rows @ self.basis.T if coordinates is None else coordinates
        return torch.addmm(rows, coordinates * self.removed, self.basis, alpha=-1)


def precondition(rows: Tensor, settings: Preconditioning, state: State) -> tuple[Tensor, Tensor]:
    """The damped `rows`, and the scale that restores their norm. Afterwards it may learn from them.

    `rows` is count x dimension, and is not changed.
    """
    damping, coordinates, norm = _observe([rows], settings, state)
    damped = damping.of(rows, coordinates)
    return damped, torch.where(norm > 0, norm / _norm([damped]), 1)


def find_damping(
    blocks: Sequence[Tensor], settings: Preconditioning, state: State
) -> tuple[Damping, Tensor]:
    """As `precondition`, for rows in `blocks` of columns, but without making the damped rows."""
    damping, coordinates, norm = _observe(blocks, settings, state)
    shares = (coordinates / norm).square().sum(dim=0)
    left = 1 - shares @ (damping.removed * (2 - damping.removed))
    if left >= _LEAST_TRUSTED_SHARE:
        return damping, left.rsqrt()
    # The difference has lost its digits, or the rows are all zeros.
    damped = damping.of(torch.cat(list(blocks), dim=1), coordinates)
    return damping, torch.where(norm > 0, norm / _norm([damped]), 1)


def _observe(
    blocks: Sequence[Tensor], settings: Preconditioning, state: State
) -> tuple[Damping, Tensor, Tensor]:
    """The damping from before these rows, their coordinates in its basis, and their norm."""
    like, dim, norm = blocks[0], sum(block.shape[1] for block in blocks), _norm(blocks)
    if (rank := min(settings.rank, dim - 1)) < 1:
        return Damping(like.new_empty(0, dim), like.new_empty(0)), like[:, :0], norm
    if not state:
        state.update(basis=_pattern(rank, dim), excess=[_LEAST_VARIANCE] * rank)
        state.update(floor=_LEAST_VARIANCE, calls=0)
        for _ in range(3 if len(like) > rank else 1):
            _learn(blocks, _coordinates(blocks, state["basis"].to(like)), norm, settings, state)
    basis, excess = state["basis"].to(like), state["excess"]
    smoothing = state["floor"] * (1 + settings.alpha) + settings.alpha * sum(excess) / dim
    removed = like.new_tensor([each / (each + smoothing) for each in excess])
    coordinates = _coordinates(blocks, basis)
    later_calls = state["calls"] - _CALLS_THAT_ALL_LEARN
    if later_calls <= 0 or later_calls % max(settings.update_period, 1) == 0:
        _learn(blocks, coordinates, norm, settings, state)
    state["calls"] += 1
    return Damping(basis, removed), coordinates, norm


def _coordinates(blocks: Sequence[Tensor], basis: Tensor) -> Tensor:
    parts = torch.split(basis, [block.shape[1] for block in blocks], dim=1)
    return functools.reduce(Tensor.add_, map(linear, blocks, parts))


def _norm(blocks: Sequence[Tensor]) -> Tensor:
    """In two stages, since one long sum loses digits in single precision."""
    of_rows = torch.cat([torch.linalg.vector_norm(block, dim=1) for block in blocks])
    return of_rows.square().sum().sqrt()


def _pattern(rank: int, dim: int) -> Tensor:
    """Kaldi's start: row r covers every column that is r modulo the rank, its first most."""
    columns = torch.arange(dim, device="cpu")
    basis = (columns % rank == columns[:rank, None]) * torch.where(columns < rank, 1.1, 1.0)
    return torch.nn.functional.normalize(basis, dim=1)


def _learn(
    blocks: Sequence[Tensor],
    coordinates: Tensor,
    norm: Tensor,
    settings: Preconditioning,
    state: State,
) -> None:
    """One step of subspace iteration on a mix of the estimate and these rows' covariance."""
    if not math.isfinite(energy := float(norm) ** 2):
        return
    count, dim = len(coordinates), state["basis"].shape[1]
    if settings.num_minibatches_history > 0:
        new = 1 / settings.num_minibatches_history
    else:
        new = min(-math.expm1(-count / settings.num_samples_history), _MOST_FORGOTTEN)
    # The small algebra is on the CPU, since not every device has double precision.
    basis, floor = state["basis"].cpu().double(), state["floor"]
    excess = basis.new_tensor(state["excess"])
    images = torch.cat([transposed_product(coordinates, block) for block in blocks], dim=1)
    images = images.cpu().double().mul_(new / count)
    images.addcmul_(basis, (excess + floor)[:, None], value=1 - new)
    if not (gram := images @ images.T).isfinite().all():
        return
    squares, turn = torch.linalg.eigh(gram)
    variances = squares.flip(0).clamp(min=((1 - new) * floor) ** 2).sqrt()
    basis = (turn.flip(1) / variances).T @ images
    if variances[0] > _WORST_CONDITION * variances[-1]:
        basis = torch.linalg.qr(basis.T).Q.T
    total = new * energy / count + (1 - new) * (dim * floor + sum(state["excess"]))
    floor = (total - float(variances.sum())) / (dim - len(basis))
    least = max(_LEAST_VARIANCE, _LEAST_SHARE_OF_LARGEST * float(variances[0]))
    state.update(basis=basis.contiguous().to(coordinates), floor=max(floor, least))
    state["excess"] = (variances - floor).clamp(min=least).tolist()

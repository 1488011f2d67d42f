"""Online preconditioning of a stream of rows, after Povey, Zhang and Khudanpur (2015).

The rows' running covariance is estimated as `basis.T @ diag(excess) @ basis + floor * I`, with a
few orthonormal rows in `basis`. Each row is multiplied by the inverse of that, smoothed towards the
identity, and the whole matrix then gets its norm back.
"""

import math
from typing import Any

import torch
from torch import Tensor

from egsmith.nnet3.components.base import Preconditioning

State = dict[str, Any]
"""Plain data, for an optimizer's `state_dict`. It starts empty."""

_LEAST_VARIANCE = 1e-10
_LEAST_SHARE_OF_LARGEST = 5e-4
_CALLS_THAT_ALL_LEARN = 10
_MOST_FORGOTTEN = 0.9
_WORST_CONDITION = 1e4


def precondition(rows: Tensor, settings: Preconditioning, state: State) -> tuple[Tensor, Tensor]:
    """The damped `rows`, and the scale that restores their norm. Afterwards it may learn from them.

    `rows` is count x dimension, and is not changed.
    """
    count, dim = rows.shape
    if (rank := min(settings.rank, dim - 1)) < 1:
        return rows, rows.new_ones(())
    norm = _norm(rows)
    if not state:
        state.update(basis=_pattern(rank, dim), excess=[_LEAST_VARIANCE] * rank)
        state.update(floor=_LEAST_VARIANCE, calls=0)
        for _ in range(3 if count > rank else 1):
            _learn(rows, rows @ state["basis"].to(rows).T, float(norm), settings, state)
    basis, excess = state["basis"].to(rows), state["excess"]
    smoothing = state["floor"] * (1 + settings.alpha) + settings.alpha * sum(excess) / dim
    removed = rows.new_tensor([each / (each + smoothing) for each in excess])
    coordinates = rows @ basis.T
    damped = torch.addmm(rows, coordinates * removed, basis, alpha=-1)
    later_calls = state["calls"] - _CALLS_THAT_ALL_LEARN
    if later_calls <= 0 or later_calls % max(settings.update_period, 1) == 0:
        _learn(rows, coordinates, float(norm), settings, state)
    state["calls"] += 1
    return damped, torch.where(norm > 0, norm / _norm(damped), 1)


def _norm(rows: Tensor) -> Tensor:
    """In two stages, since one long sum loses digits in single precision."""
    norm: Tensor = torch.linalg.vector_norm(torch.linalg.vector_norm(rows, dim=1))
    return norm


def _pattern(rank: int, dim: int) -> Tensor:
    """Kaldi's start: row r covers every column that is r modulo the rank, its first most."""
    columns = torch.arange(dim, device="cpu")
    basis = (columns % rank == columns[:rank, None]) * torch.where(columns < rank, 1.1, 1.0)
    return torch.nn.functional.normalize(basis, dim=1)


def _learn(
    rows: Tensor, coordinates: Tensor, norm: float, settings: Preconditioning, state: State
) -> None:
    """One step of subspace iteration on a mix of the estimate and these rows' covariance."""
    if not math.isfinite(norm):
        return
    count, dim = rows.shape
    if settings.num_minibatches_history > 0:
        new = 1 / settings.num_minibatches_history
    else:
        new = min(-math.expm1(-count / settings.num_samples_history), _MOST_FORGOTTEN)
    # The small algebra is on the CPU, since not every device has double precision.
    basis, floor = state["basis"].cpu().double(), state["floor"]
    excess = basis.new_tensor(state["excess"])
    images = (coordinates.T @ rows).cpu().double().mul_(new / count)
    images.addcmul_(basis, (excess + floor)[:, None], value=1 - new)
    if not (gram := images @ images.T).isfinite().all():
        return
    squares, turn = torch.linalg.eigh(gram)
    variances = squares.flip(0).clamp(min=((1 - new) * floor) ** 2).sqrt()
    basis = (turn.flip(1) / variances).T @ images
    if variances[0] > _WORST_CONDITION * variances[-1]:
        basis = torch.linalg.qr(basis.T).Q.T
    total = new * norm**2 / count + (1 - new) * (dim * floor + sum(state["excess"]))
    floor = (total - float(variances.sum())) / (dim - len(basis))
    least = max(_LEAST_VARIANCE, _LEAST_SHARE_OF_LARGEST * float(variances[0]))
    state.update(basis=basis.to(rows.dtype).contiguous().to(rows.device), floor=max(floor, least))
    state["excess"] = (variances - floor).clamp(min=least).tolist()

"""Kaldi's update: preconditioning, L2, max-change and the orthonormal constraint."""

import math
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from egsmith.errors import DataError, OptionError
from egsmith.nnet3.components.base import Preconditioning, Updatable
from egsmith.options import Options, option
from egsmith.randomness import derive_key
from egsmith.torch.layers import widened
from egsmith.torch.natural_gradient import hooks, taps
from egsmith.torch.nnet3.layers import Nnet3Layer

Group = dict[str, Any]

_CONSTRAINT_PERIOD = 4
# Kaldi's for a new affine layer, of the input side and of the output side.
_MOST_RANKS = (20, 80)


@dataclass(frozen=True, kw_only=True)
class NaturalGradientOptions(Options):
    lr: float = option(0.001, "The learning rate, before each layer's factor.", at_least=0)
    max_param_change: float = option(2.0, "The longest step of all layers together.", at_least=0)
    l2_regularize_factor: float = option(1.0, "It multiplies the stored L2 weights.", at_least=0)
    max_change: float = option(0.75, "The longest step of a layer of your own.", at_least=0)
    l2_regularize: float = option(0.0, "The L2 weight of a layer of your own.", at_least=0)
    seed: int = option(0, "It decides when the orthonormal constraint acts.")


class NaturalGradient(Optimizer):
    """The update of `nnet3-train` and `nnet3-chain-train`, for a loss that is a sum over frames.

    It takes a module, and makes a parameter group of each layer. Those of an `Nnet3Model` keep
    their stored settings. A `Linear` or `Conv1d` is preconditioned as Kaldi's affine layers are,
    and any other layer takes plain steps. The keywords are `max_param_change`,
    `l2_regularize_factor` and `seed`, and for layers that store none, `max_change` and
    `l2_regularize`.

    Until it is closed or dropped, the backward pass leaves the natural gradient in `.grad`.
    """

    # A GradScaler then leaves its scale here for `step` to see.
    _step_supports_amp_scaling = True

    def __init__(self, module: nn.Module, lr: float, **options: Any) -> None:
        if not isinstance(module, nn.Module):
            raise OptionError("NaturalGradient takes the module itself, not its parameters")
        if any(isinstance(each, nn.DataParallel) for each in module.modules()):
            raise OptionError("DataParallel hides the layers' rows; use DistributedDataParallel")
        settings = NaturalGradientOptions.from_mapping(options | {"lr": lr})
        defaults = {
            "name": "",
            "lr": settings.lr,
            "learning_rate_factor": 1.0,
            "max_change": settings.max_change,
            "l2_regularize": 0.0,
            "orthonormal_constraint": 0.0,
            "preconditioning": None,
            "max_param_change": settings.max_param_change,
            "seed": settings.seed,
        }
        groups, handles, seen = [], [], set()
        for name, layer in module.named_modules():
            parameters = [each for each in layer.parameters(recurse=False) if each not in seen]
            seen.update(parameters)
            if not parameters:
                continue
            group = {"name": name, "params": parameters}
            if isinstance(layer, Nnet3Layer):
                group |= _stored_settings(layer.component, settings) | {"name": layer.name}
            elif hooks.can_tap(layer, parameters):
                group |= _default_settings(parameters[0], settings)
                handles += hooks.add_hooks(layer)
            groups.append(group)
        if not groups:
            raise OptionError("the module has no parameters")
        super().__init__(groups, defaults)
        self._claim()
        self._remove_hooks = weakref.finalize(self, _remove, handles)

    def close(self) -> None:
        """Let the backward pass give plain gradients again."""
        for group in self.param_groups:
            if self._owns(group):
                taps.release(group["params"][0])

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._claim()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        stored = [group.get("name") for group in state_dict["param_groups"]]
        names = [group["name"] for group in self.param_groups]
        # A wrapper puts its own name before those of the layers.
        pairs = zip(stored, names, strict=False)
        fits = all(a is not None and (a.endswith(b) or b.endswith(a)) for a, b in pairs)
        if len(stored) != len(names) or not fits:
            raise DataError("the state is not that of a NaturalGradient for these layers")
        super().load_state_dict(state_dict)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """A change that is not finite raises DataError, and leaves the parameters as they are."""
        if getattr(self, "found_inf", None) is not None:
            raise OptionError("a GradScaler would distort L2 and the estimates; use bfloat16")
        with torch.enable_grad():
            loss = closure() if closure else None
        moving = [(n, g) for n, g in enumerate(self.param_groups) if _with_gradients(g)]
        for _, group in moving:
            if group["preconditioning"] is not None and not self._owns(group):
                raise OptionError("this optimizer was closed, or a newer one has taken its layers")
        rates = _limited_rates([group for _, group in moving])
        for (number, group), rate in zip(moving, rates, strict=True):
            for values, gradient in _with_gradients(group):
                values.add_(gradient, alpha=-rate)
            matrix = group["params"][0]
            state = self.state[matrix]
            state["steps"] = state.get("steps", 0) + 1
            key = derive_key(group["seed"], "orthonormal", number, state["steps"])
            is_due = key % _CONSTRAINT_PERIOD == 0 and matrix.grad is not None
            if is_due and group["orthonormal_constraint"]:
                _step_toward_orthonormal(matrix, group["orthonormal_constraint"])
        return loss

    def _claim(self) -> None:
        for number, group in enumerate(self.param_groups):
            if group["preconditioning"] is not None:
                taps.claim(self, number)

    def _owns(self, group: Group) -> bool:
        found = taps.owner(group["params"][0])
        return found is not None and found[0] is self


def _remove(handles: Iterable[RemovableHandle]) -> None:
    for handle in handles:
        handle.remove()


def _stored_settings(component: Updatable, options: NaturalGradientOptions) -> Group:
    return {
        "learning_rate_factor": float(component.learning_rate_factor),
        "max_change": float(component.max_change),
        "l2_regularize": component.l2_regularize * options.l2_regularize_factor,
        "orthonormal_constraint": float(getattr(component, "orthonormal_constraint", 0)),
        "preconditioning": [side.as_plain_data() for side in component.preconditioning],
    }


def _default_settings(weight: Tensor, options: NaturalGradientOptions) -> Group:
    dims = weight[0].numel(), len(weight)
    ranks = (min(most, (dim + 1) // 2) for most, dim in zip(_MOST_RANKS, dims, strict=True))
    sides = [Preconditioning(rank, update_period=4).as_plain_data() for rank in ranks]
    return {"l2_regularize": options.l2_regularize, "preconditioning": sides}


def _with_gradients(group: Group) -> list[tuple[Tensor, Tensor]]:
    return [(each, each.grad) for each in group["params"] if each.grad is not None]


def _limited_rates(groups: list[Group]) -> list[float]:
    """Each group's rate, once its step and then the whole step are cut to their limits."""
    if not groups:
        return []
    gradients = ([widened(each) for _, each in _with_gradients(group)] for group in groups)
    norms = [nn.utils.get_total_norm(each) for each in gradients]
    rates, lengths = [], []
    for group, norm in zip(
        groups, torch.stack([n.to(norms[0]) for n in norms]).tolist(), strict=True
    ):
        if not math.isfinite(norm):
            raise DataError(f"the gradient of {group['name'] or 'a layer'} is NaN or infinite")
        rate = float(group["lr"]) * group["learning_rate_factor"]
        rates.append(rate * _share_allowed(rate * norm, group["max_change"]))
        lengths.append(rates[-1] * norm)
    share = _share_allowed(math.hypot(*lengths), groups[0]["max_param_change"])
    return [rate * share for rate in rates]


def _share_allowed(length: float, limit: float) -> float:
    return limit / length if 0 < limit < length else 1.0


def _step_toward_orthonormal(weight: Tensor, scale: float) -> None:
    """Descend on |M M' - scale^2 I|^2, for M with no more rows than columns.

    A negative `scale` stands for the one that fits the matrix best.
    """
    matrix = widened(weight).flatten(1)
    is_tall = matrix.shape[0] > matrix.shape[1]
    matrix = matrix.T if is_tall else matrix
    gram, square, speed = matrix @ matrix.T, scale**2, 0.5
    if scale < 0:
        if (trace := float(gram.trace())) < 1e-15:
            return
        square = float(gram.square().sum()) / trace
        # This is 1 for an orthonormal matrix. Far from that, a full step may diverge.
        unevenness = square * len(gram) / trace
        speed /= 4 if unevenness > 1.1 else 2 if unevenness > 1.02 else 1
    matrix = torch.addmm(matrix, gram, matrix, beta=1 + speed, alpha=-speed / square)
    weight.copy_((matrix.T if is_tall else matrix).reshape(weight.shape))

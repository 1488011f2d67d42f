"""Tapping PyTorch's own `Linear` and `Conv1d`. The hooks do nothing once the optimizer is gone."""

import functools
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from torch.utils.hooks import RemovableHandle

from egsmith.torch.natural_gradient.taps import Tap
from egsmith.torch.untraced import untraced

_NAMES = ("weight", "bias")
_TAP = "_natural_gradient_tap"


def can_tap(module: nn.Module, parameters: list[nn.Parameter]) -> bool:
    """Whether `module` is a plain product with just these parameters."""
    if type(module).forward not in (nn.Linear.forward, nn.Conv1d.forward):
        return False
    own = [values for name in _NAMES if (values := getattr(module, name)) is not None]
    return getattr(module, "groups", 1) == 1 and list(map(id, own)) == list(map(id, parameters))


def add_hooks(module: nn.Module) -> list[RemovableHandle]:
    settings = {"with_kwargs": True, "prepend": True, "always_call": True}
    return [
        module.register_forward_pre_hook(_before, with_kwargs=True),
        module.register_forward_hook(_after, **settings),
    ]


@untraced
def _before(module: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """An attribute of the instance hides a parameter of the same name."""
    if _TAP not in vars(module):
        x, *_ = *arguments, *keywords.values()
        tap = Tap([each for name in _NAMES if (each := getattr(module, name)) is not None], len(x))
        if tap.is_active:
            vars(module).update(zip(_NAMES, tap.values, strict=False), **{_TAP: tap})


@untraced
def _after(
    module: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any], y: Tensor | None
) -> Tensor | None:
    tap: Tap | None = vars(module).pop(_TAP, None)
    if tap is None:
        return None
    for name in _NAMES[: len(tap.values)]:
        del vars(module)[name]
    if y is None:
        return None
    x, *_ = *arguments, *keywords.values()
    if isinstance(module, nn.Conv1d):
        return tap.of_product(y.mT, x, functools.partial(_windows, module)).mT
    return tap.of_product(y, x)


def _windows(layer: nn.Conv1d, x: Tensor) -> list[Tensor]:
    """The input that each output frame is made from: (..., frames, channels x kernel size)."""
    spread = layer.dilation[0] * (layer.kernel_size[0] - 1)
    if isinstance(layer.padding, str):
        padding = (spread // 2, spread - spread // 2) if layer.padding == "same" else (0, 0)
    else:
        padding = (layer.padding[0], layer.padding[0])
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    windows = functional.pad(x, padding, mode).unfold(-1, spread + 1, layer.stride[0])
    return [windows[..., :: layer.dilation[0]].transpose(-3, -2).flatten(-2)]

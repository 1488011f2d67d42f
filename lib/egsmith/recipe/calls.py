"""Calls of functions, which a rule makes and a job receives as JSON."""
# mypy: disable-error-code="overload-overlap"

import functools
import pkgutil
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, overload

import msgspec

P = ParamSpec("P")
R = TypeVar("R")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")


@overload
def call(function: Callable[P, R], /, *_: P.args, **options: P.kwargs) -> Callable[[], R]: ...
@overload
def call(
    function: Callable[Concatenate[A, P], R], /, *_: P.args, **options: P.kwargs
) -> Callable[[A], R]: ...
@overload
def call(
    function: Callable[Concatenate[A, B, P], R], /, *_: P.args, **options: P.kwargs
) -> Callable[[A, B], R]: ...
@overload
def call(
    function: Callable[Concatenate[A, B, C, P], R], /, *_: P.args, **options: P.kwargs
) -> Callable[[A, B, C], R]: ...
def call(function: Callable[..., R], /, *positional: Any, **options: Any) -> Callable[..., R]:
    """A module's function with its last arguments, given by keyword. A step gives the first ones.

    Unlike with `functools.partial`, mypy knows which are left, and so notices a missing one.
    """
    assert not positional, "options are given by keyword"
    return functools.partial(function, **options)


def encode(work: Callable[..., object]) -> dict[str, Any]:
    """A call as plain data. Its `modules` are those of all functions and tables that it holds."""
    modules = set()

    def refer_to(value: Any) -> object:
        if isinstance(value, Path):
            return str(value)
        is_call = isinstance(value, functools.partial)
        named, arguments = (value.func, value.keywords) if is_call else (value, None)
        modules.add(named.__module__)
        return {"name": f"{named.__module__}:{named.__qualname__}", "arguments": arguments}

    plain: dict[str, Any] = msgspec.to_builtins(work, enc_hook=refer_to)
    return plain | {"modules": sorted(modules)}


def decode(plain: dict[str, Any]) -> Any:
    """The inverse of `encode`. Each argument gets the type that its function declares."""
    named = pkgutil.resolve_name(plain["name"])
    if plain["arguments"] is None:
        return named
    kinds = typing.get_type_hints(named)
    arguments = {
        key: msgspec.convert(value, kinds[key], dec_hook=_decode_other)
        for key, value in plain["arguments"].items()
    }
    return functools.partial(named, **arguments)


def _decode_other(kind: type, value: Any) -> object:
    return Path(value) if kind is Path else decode(value)

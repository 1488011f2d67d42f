"""Calls of functions that are named, not imported, so that they pass from a rule to a job."""

import functools
import pkgutil
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec


@dataclass(frozen=True)
class Call:
    """A function with some of its arguments. It is plain data, and imports nothing until called."""

    function: str
    """Such as `egsmith.steps.gather:run`."""
    arguments: dict[str, Any]
    modules: list[str]
    """That of the function, and those of any calls among the arguments."""

    def __call__(self, *first: Any) -> Any:
        return self._bound(*first)

    @functools.cached_property
    def _bound(self) -> Callable[..., Any]:
        """The function, given the arguments in the types that it declares."""
        function = pkgutil.resolve_name(self.function)
        kinds = typing.get_type_hints(function)
        typed = {key: msgspec.convert(value, kinds[key]) for key, value in self.arguments.items()}
        return functools.partial(function, **typed)


def call(function: str, /, **arguments: Any) -> Call:
    plain = msgspec.to_builtins(arguments, enc_hook=str)
    return Call(function, plain, sorted({function.partition(":")[0], *_modules_in(plain)}))


def _modules_in(value: object) -> Iterator[str]:
    """Those of the calls in plain data, however deep."""
    match value:
        case {"function": _, "modules": modules}:
            yield from modules
        case dict() | list() | tuple():
            for item in value.values() if isinstance(value, dict) else value:
                yield from _modules_in(item)

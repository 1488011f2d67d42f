"""A kernel with the types of its arguments, as one line of text that any process can compile.

    egsmith.randomness:_permute(int64, int64[1, 'C', 'readonly'], [float32, bool])

An array gives its dimensions and layout. A named tuple is `module.Class(types of its fields)`,
and a structured dtype is `record(NumPy's text for it)`.
"""

import ast
import pkgutil
from typing import Any

import numpy as np

from egsmith.jit import numba


def describe(kernel: str, arguments: Any) -> str:
    """`kernel` is `module:name`, and `arguments` are Numba's types."""
    return f"{kernel}({_spelled(arguments)})"


def parse(signature: str) -> tuple[Any, tuple[Any, ...]]:
    """The kernel, and Numba's types of its arguments."""
    module, _, call = signature.partition(":")
    tree: Any = ast.parse(call, mode="eval").body
    return pkgutil.resolve_name(f"{module}:{tree.func.id}"), tuple(map(_type, tree.args))


def _spelled(kinds: Any) -> str:
    return ", ".join(map(_spell, kinds))


def _spell(kind: Any) -> str:
    types = numba.types
    if isinstance(kind, types.Array):
        access = "" if kind.mutable else ", 'readonly'"
        return f"{_spell(kind.dtype)}[{kind.ndim}, '{kind.layout}'{access}]"
    if isinstance(kind, types.BaseNamedTuple):
        return f"{kind.instance_class.__module__}.{kind.instance_class.__name__}({_spelled(kind)})"
    if isinstance(kind, types.BaseTuple):
        return f"[{_spelled(kind)}]"
    if isinstance(kind, types.Record):
        return f"record({kind.dtype})"
    if isinstance(kind, types.Omitted):
        return repr(kind.value)
    return str(kind)


def _type(node: Any) -> Any:
    types = numba.types
    if isinstance(node, ast.Subscript):
        dimensions, layout, *access = ast.literal_eval(node.slice)
        return types.Array(_type(node.value), dimensions, layout, readonly=bool(access))
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "record":
        return numba.from_dtype(np.dtype(ast.literal_eval(node.args[0])))
    if isinstance(node, ast.Call):
        named = pkgutil.resolve_name(ast.unparse(node.func))
        return types.BaseTuple.from_types(list(map(_type, node.args)), named)
    if isinstance(node, ast.List):
        return types.BaseTuple.from_types(list(map(_type, node.elts)))
    if isinstance(node, ast.Name):
        return getattr(types, node.id)
    return types.Omitted(ast.literal_eval(node))

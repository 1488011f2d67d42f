"""A digest of all that goes into a kernel's machine code.

Numba freezes the globals that a kernel reads. So this follows the names in the loaded bytecode to
their values, whichever module they came from and however they were computed.
"""

import enum
import functools
import hashlib
import os
import re
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np

from egsmith.jit import LOADED_AT, numba

_COVERED_BY_TOOLCHAIN = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def toolchain() -> tuple[str, ...]:
    import llvmlite
    import numba

    return sys.version, numba.__version__, llvmlite.__version__, np.__version__


def fingerprint(*values: object) -> str:
    """Equal in any process and install where `values`, and all that they refer to, are equal."""
    walk = _Walk()
    walk.add(values)
    # This package sets the compiler's options and the layout of the cache's files.
    walk.add([_source_digest(path) for path in _own_files()])
    return walk.digest.hexdigest()


class _Walk:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self._functions: dict[FunctionType, int] = {}
        self._modules: set[tuple[ModuleType, tuple[str, ...]]] = set()

    def add(self, value: object, names: tuple[str, ...] = ()) -> None:
        """`names` are those that the code at hand could look up in a module."""
        if isinstance(value, enum.Enum):
            self.add((type(value), value.name))
        elif isinstance(value, np.ndarray | np.generic):
            self._note(value.dtype, value.shape, value.strides, value.tobytes())
        elif value is None or isinstance(value, int | float | str | bytes):
            self._note(value)
        elif isinstance(value, tuple | list):
            self._add_class(type(value))
            self._note(len(value))
            for item in value:
                self.add(item, names)
        elif isinstance(value, dict):
            self.add(list(value.items()), names)
        elif isinstance(value, set | frozenset):
            self.add(sorted(value, key=repr))
        elif isinstance(value, CodeType):
            self._note(value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames)
            self.add(value.co_consts)
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, ModuleType):
            self._add_module(value, names)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, numba.types.Type):
            # The name of a named tuple's type leaves out its fields, but the key has its class.
            self.add((value.name, value.key))
        elif hasattr(value, "__wrapped__"):
            # A kernel or an intrinsic.
            self.add(value.__wrapped__)
        else:
            self._note(_ADDRESS.sub("", repr(value)))

    def _note(self, *facts: object) -> None:
        self.digest.update(ascii(facts).encode())

    def _add_function(self, function: FunctionType) -> None:
        self._note(function.__module__, function.__qualname__, self._functions.get(function))
        if function in self._functions or _is_covered(function.__module__):
            return
        self._functions[function] = len(self._functions)
        # The source has what no name leads to: decorators, and operators registered with Numba.
        self._note(_source_digest(function.__code__.co_filename))
        names = _names(function.__code__)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        defaults = function.__defaults__, function.__kwdefaults__
        self.add((function.__code__, defaults, cells, used), names)

    def _add_module(self, module: ModuleType, names: tuple[str, ...]) -> None:
        self._note(module.__name__)
        if (module, names) not in self._modules and not _is_covered(module.__name__):
            self._modules.add((module, names))
            self.add({name: getattr(module, name, None) for name in names}, names)

    def _add_class(self, kind: type) -> None:
        self._note(kind.__module__, kind.__qualname__)
        if issubclass(kind, enum.Enum):
            self.add({name: member.value for name, member in kind.__members__.items()})
        elif hasattr(kind, "_fields"):
            self.add((kind._fields, getattr(kind, "_field_defaults", None)))


def _names(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that `code` and the functions inside it use."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return sum(map(_names, inner), code.co_names)


def _is_covered(module: str | None) -> bool:
    return str(module).partition(".")[0] in _COVERED_BY_TOOLCHAIN


@functools.cache
def _own_files() -> list[str]:
    return sorted(map(str, Path(__file__).parent.glob("*.py")))


@functools.cache
def _source_digest(path: str) -> str:
    try:
        source = Path(path).read_bytes()
        # A file that changed under a running process does not describe the code that it runs.
        is_newer = os.path.getmtime(path) > LOADED_AT
    except OSError:
        return "no source"
    return f"{hashlib.sha256(source).hexdigest()} {is_newer}"

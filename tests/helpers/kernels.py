"""Which kernels and signatures processes use, to compare with those of `egsmith compile`."""

import importlib
import os
from pathlib import Path

from egsmith import jit
from egsmith.jit.cache import TRACE_VARIABLE, read_trace
from support import egsmith_process, folder_of_all_workers


def traced(listing):
    """Each signature, as `module:name(types)`."""
    return {signature for signature, _ in read_trace(listing)}


def with_callees(kernels):
    """A kernel's machine code holds those that it calls. Gives each by `module:name`."""
    homes = (kernel.split(":") for kernel in kernels)
    pending = [getattr(importlib.import_module(module), name) for module, name in homes]
    found = {}
    while pending:
        function = pending.pop().__wrapped__
        if (name := f"{function.__module__}:{function.__name__}") not in found:
            found[name] = function
            used = map(function.__globals__.get, function.__code__.co_names)
            pending += [value for value in used if isinstance(value, type(jit._size))]
    return found


def compiled_ahead(tmp_path_factory):
    """What `egsmith compile` reaches, whatever the cache held before."""
    if listing := os.environ.get("EGSMITH_COMPILE_TRACE"):
        return traced(Path(listing))
    with folder_of_all_workers(tmp_path_factory, "compile") as folder:
        if not (folder / "trace").exists():
            environment = os.environ | {TRACE_VARIABLE: str(folder / "new")}
            egsmith_process("compile", "--force", env=environment)
            (folder / "new").rename(folder / "trace")
    return traced(folder / "trace")


def assert_compiled_ahead(listing, tmp_path_factory):
    missed = sorted(traced(listing) - compiled_ahead(tmp_path_factory))
    assert not missed, f"add such work to a warmup.py, so that it is compiled ahead: {missed}"

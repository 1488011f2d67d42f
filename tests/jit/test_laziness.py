"""A kernel imports Numba on its first call, and from then on is as good as Numba's own."""

import contextlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest

from egsmith import jit
from egsmith.jit import kernel
from support import run

IMPORT_ALL = """
import importlib, pathlib, sys, egsmith
library = pathlib.Path(egsmith.__file__).parent
for path in library.rglob("*.py"):
    parts = path.relative_to(library.parent).with_suffix("").parts
    # The compiler is imported by the first call of a kernel, and no other module may import it.
    if "torch" not in parts and "__main__" not in parts and parts[1:] != ("jit", "compiler"):
        importlib.import_module(".".join(parts).removesuffix(".__init__"))
print(*sys.modules)
"""


def twice(x):
    return 2 * x


def printed_by(code, **variables):
    return run([sys.executable, "-c", code], env=os.environ | variables).stdout.decode().split()


@pytest.mark.slow
def test_no_module_imports_numba():
    modules = set(printed_by(IMPORT_ALL))
    assert {"egsmith.jit.simd", "egsmith.lattice.binary"} <= modules
    assert not modules & {"numba", "llvmlite"}


@pytest.mark.slow
def test_kernels_run_as_python_if_compiling_is_switched_off():
    code = (
        "import fractions; from egsmith.jit.elementary import portable_exp; "
        "print(portable_exp(fractions.Fraction(0)))"
    )
    assert printed_by(code, NUMBA_DISABLE_JIT="1") == ["1.0"]


def test_threads_that_make_the_first_call_share_one_dispatcher(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit._Deferred, "is_preloaded", False)
    njit, built, both_building = numba.njit, [], threading.Barrier(2)

    def slow_njit(**options):
        built.append(options)
        # Gives the other thread the time to get here too, if nothing stops it.
        with contextlib.suppress(threading.BrokenBarrierError):
            both_building.wait(0.1)
        return njit(**options)

    # Numba's own modules use `njit` when its first compilation imports them.
    njit(twice)(1)
    doubled = kernel(twice)
    monkeypatch.setattr(numba, "njit", slow_njit)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(doubled, (1, 2))) == [2, 4]
    assert len(built) == 1


def test_after_preloading_a_fork_has_no_dispatcher_to_make(monkeypatch):
    monkeypatch.setattr(jit._Deferred, "is_preloaded", False)
    assert not numba.extending.is_jitted(kernel(twice).__call__)
    jit.preload()
    assert numba.extending.is_jitted(kernel(twice).__call__)


def test_a_later_call_runs_no_python_code(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    doubled, events = kernel(twice), []
    assert doubled(x=1) == 2
    sys.setprofile(lambda frame, event, _: events.append((event, frame.f_code.co_name)))
    try:
        doubled(2)
    finally:
        sys.setprofile(None)
    # Numba reports the kernel itself to a profiler.
    assert {name for event, name in events if event == "call"} <= {"twice"}

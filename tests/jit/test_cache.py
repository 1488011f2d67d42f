"""The cache serves a kernel only as its present source would compile it.

Each test has a small package of its own, which is imported afresh as a new process would.
"""

import errno
import fcntl
import importlib
import inspect
import os
import pkgutil
import pwd
import resource
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest
from numba.core import event

from egsmith.jit import cache, fingerprint
from egsmith.user_cache import ensure_user_cache
from support import run

SOURCES = {
    "__init__": "",
    "base": "STEP = 1",
    "unrelated": "VALUE = 1",
    "derived": """
import enum
from typing import NamedTuple
import numpy as np
from toy.base import STEP
from toy.unrelated import VALUE

TENS = 10 * STEP
TABLE = np.array([100, 200])
BY_MODULE = 1000
DEFAULT = 0
EMITTED = 0
class Kind(enum.IntEnum):
    FIRST = 0
class Pair(NamedTuple):
    low: int; high: int
""",
    "helpers": """
from numba import types
from egsmith.jit import inline_kernel, intrinsic
from toy.derived import DEFAULT, EMITTED, TABLE

@inline_kernel
def look_up(place, extra=DEFAULT):
    return TABLE[place] + extra

@intrinsic
def emitted(_):
    return types.int64(), lambda context, *_: context.get_constant(types.int64, EMITTED)
""",
    "loops": """
import toy.derived
from egsmith.jit import kernel
from toy.derived import TENS, Kind
from toy.helpers import emitted, look_up

@kernel
def total(pair):
    return pair.low + TENS + toy.derived.BY_MODULE + look_up(0) + emitted() + Kind.FIRST.value
""",
}
FIRST = 1111
CALL = "import toy.loops; print(toy.loops.total(toy.derived.Pair(1, 2)))"

# What `egsmith.jit` calls or stands in for under `numba.core`, with the parameters that it expects.
PRIVATE_INTERFACES = {
    "caching:NullCache.load_overload": "self sig target_context",
    "caching:NullCache.save_overload": "self sig cres",
    "codegen:CPUCodeLibrary._get_module_for_linking": "self",
    "codegen:CPUCodeLibrary.has_dynamic_globals.fget": "self",
    "codegen:CPUCodeLibrary._ensure_finalized": "self",
    "codegen:CPUCodeLibrary._finalize_final_module": "self",
    "codegen:CPUCodeLibrary._optimize_functions": "self ll_module",
    "codegen:JITCPUCodegen._function_pass_manager": "self kwargs",
    "codegen:JITCPUCodegen._library_class": "codegen name",
    "codegen:JITCPUCodegen.magic_tuple": "self",
    "codegen:JITCPUCodegen.set_env": "self env_name env",
    "codegen:JITCodeLibrary.get_pointer_to_function": "self name",
    "codegen:JitEngine.is_symbol_defined": "self name",
    "compiler:Compiler.compile_extra": "self func",
    "compiler:CompileResult._rebuild": "target_context libdata fndesc env signature objectmode "
    "lifted typeann reload_init referenced_envs",
    "compiler:CompileResult._reduce": "self",
    "cpu:CPUContext.codegen": "self",
    "dispatcher:Dispatcher.get_call_template": "self args kws",
    "environment:lookup_environment": "env_name",
    "registry:cpu_target.typing_context.refresh": "",
    "registry:cpu_target.typing_context.resolve_value_type": "val",
    "runtime:rtsys.initialize": "ctx",
    "serialize:dumps": "obj",
}


class Toy:
    def __init__(self, folder):
        self.package = folder / "toy"
        self.package.mkdir(parents=True)
        for name, text in SOURCES.items():
            self.write(name, text)

    def write(self, name, text):
        (self.package / f"{name}.py").write_text(text)
        os.utime(self.package / f"{name}.py", (0, 0))

    def edit(self, name, old, new):
        assert old in SOURCES[name]
        self.write(name, SOURCES[name].replace(old, new))

    def load(self):
        self.forget()
        importlib.import_module("toy.loops")
        return sys.modules["toy"]

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]
        fingerprint._source_digest.cache_clear()
        cache.announce_compilation.cache_clear()

    def call(self, toy=None, low=1):
        """The kernel's result, and whether it was compiled."""
        toy = toy or self.load()
        with event.install_recorder("numba:compile") as recorder:
            result = toy.loops.total(toy.derived.Pair(low, 2))
        return result, bool(recorder.buffer)

    def cached(self):
        return sorted(self.package.rglob("*.nbi"))


@pytest.fixture
def places(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    return tmp_path


@pytest.fixture
def toy(places, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    toy = Toy(places / "site")
    monkeypatch.syspath_prepend(places / "site")
    yield toy
    toy.forget()


def block(folder):
    """A file in a folder's place stops even root from writing there."""
    folder.touch()


@pytest.mark.parametrize(
    ("module", "old", "new", "result"),
    [
        ("base", "1", "2", FIRST + 10),
        ("derived", "[100,", "[300,", FIRST + 200),
        ("derived", "1000", "2000", FIRST + 1000),
        ("derived", "DEFAULT = 0", "DEFAULT = 5", FIRST + 5),
        ("derived", "EMITTED = 0", "EMITTED = 6", FIRST + 6),
        ("derived", "FIRST = 0", "FIRST = 7", FIRST + 7),
        ("derived", "low: int; high: int", "high: int; low: int", FIRST + 1),
        ("helpers", "[place]", "[place + 1]", FIRST + 100),
    ],
)
def test_an_edit_that_reaches_a_kernel_is_noticed(toy, module, old, new, result):
    assert toy.call() == (FIRST, True)
    toy.edit(module, old, new)
    assert toy.call() == (result, True)
    assert toy.call() == (result, False)


def test_a_new_kernel_can_call_one_from_the_cache(toy):
    toy.call()
    loaded = toy.load()
    assert toy.call(loaded) == (FIRST, False)
    total = loaded.loops.total
    assert numba.njit(lambda pair: total(pair) + 1)(loaded.derived.Pair(1, 2)) == FIRST + 1


def test_other_edits_compile_nothing(toy):
    toy.call()
    toy.edit("unrelated", "1", "2")
    toy.edit("base", "STEP = 1", "OTHER = 3\nSTEP = 1")
    assert toy.call() == (FIRST, False)


def test_a_process_that_outlives_an_edit_leaves_no_old_code(toy):
    running = toy.load()
    toy.edit("helpers", "[place]", "[place + 1]")
    assert toy.call(running) == (FIRST, True)
    assert toy.call() == (FIRST + 100, True)


def test_signatures_and_bounds_checks_are_cached_side_by_side(toy, monkeypatch):
    for is_compiled in (True, False):
        for checks in (0, 1):
            monkeypatch.setattr(numba.config, "BOUNDSCHECK", checks)
            loaded = toy.load()
            assert toy.call(loaded) == (FIRST, is_compiled)
            assert toy.call(loaded, low=1.5) == (FIRST + 0.5, is_compiled)


def test_a_damaged_file_is_a_miss_and_is_replaced(toy):
    toy.call()
    assert toy.cached()
    for path in toy.cached():
        data = path.read_bytes()
        middle = len(data) // 2
        for damaged in (b"", data[:middle], data[:middle] + b"\1" * 64 + data[middle + 64 :]):
            path.write_bytes(damaged)
            assert toy.call() == (FIRST, True)
    assert toy.call() == (FIRST, False)


def test_a_failed_write_leaves_no_old_code(toy):
    toy.call()
    toy.edit("loops", "pair.low", "pair.high")
    # Too little room for machine code.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        outcome = toy.call()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome == (FIRST + 1, True)
    assert toy.call() == (FIRST + 1, True)
    assert toy.call() == (FIRST + 1, False)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks_still_keeps_kernels(toy, monkeypatch, code):
    refused = []

    def refuse(*arguments):
        refused.append(arguments)
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert toy.call() == (FIRST, True)
    assert refused
    assert toy.call() == (FIRST, False)


def test_a_kernel_that_failed_to_compile_can_be_called_again(toy):
    loaded = toy.load()
    for _ in range(2):
        with pytest.raises(numba.TypingError):
            toy.call(loaded, low=None)
    assert toy.call(loaded) == (FIRST, True)


@pytest.mark.parametrize("place", ["home/.cache", "tmp"])
def test_a_read_only_install_caches_elsewhere(toy, places, place):
    block(toy.package / "__pycache__")
    if place == "tmp":
        block(places / "home")
    assert toy.call() == (FIRST, True)
    assert toy.call() == (FIRST, False)
    assert list((places / place).rglob("*.nbi"))


def test_a_folder_that_others_can_write_is_not_used(toy, places, caplog):
    block(toy.package / "__pycache__")
    block(places / "home")
    toy.call()
    (private,) = (places / "tmp").iterdir()
    private.chmod(0o777)
    assert toy.call() == (FIRST, True)
    assert "nowhere to keep them; set NUMBA_CACHE_DIR" in caplog.text


def test_only_what_is_cached_and_imported_is_loaded_ahead(toy, monkeypatch):
    monkeypatch.delenv(cache.TRACE_VARIABLE, raising=False)
    listed = ["toy.loops:gone(int64)", "toy.loops:total(toy.derived.Pair(int64, int64))"]

    def loaded(package):
        cache.load_cached(listed)
        return len(package.loops.total._target().signatures)

    assert loaded(toy.load()) == 0
    assert toy.cached() == []
    assert toy.call() == (FIRST, True)
    assert loaded(package := toy.load()) == 1
    assert toy.call(package) == (FIRST, False)
    toy.forget()
    cache.load_cached(listed)
    assert "toy" not in sys.modules
    toy.edit("base", "1", "2")
    assert loaded(package := toy.load()) == 0
    assert toy.call(package) == (FIRST + 10, True)


def test_the_cache_directory_can_be_named(toy, places, monkeypatch):
    toy.call()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(places / "named"))
    assert toy.call() == (FIRST, True)
    assert toy.call() == (FIRST, False)
    assert list((places / "named").rglob("*.nbi"))


@pytest.mark.parametrize(
    ("blocked", "chosen"), [([], "home"), (["home"], "spare"), (["home", "spare"], "tmp")]
)
def test_snakemake_gets_a_cache_that_it_can_write(places, blocked, chosen):
    for name in blocked:
        block(places / name)
    ensure_user_cache(places / "spare/cache")
    assert Path(os.environ["XDG_CACHE_HOME"]).parent == places / chosen


def test_a_user_without_a_home_gets_the_spare(places, monkeypatch):
    monkeypatch.delenv("HOME")
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    ensure_user_cache(places / "spare")
    assert os.environ["XDG_CACHE_HOME"] == str(places / "spare")


def python(code, site, seed):
    """Gives what `code` prints, and whether a kernel was compiled."""
    path = os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])
    settings = {"PYTHONPATH": path, "PYTHONHASHSEED": str(seed), "NUMBA_CACHE_DIR": ""}
    logged = "import logging; logging.basicConfig(level=logging.INFO)"
    done = run([sys.executable, "-c", f"{logged}; {code}"], env=os.environ | settings)
    return done.stdout.decode().split(), "compiling kernels" in done.stderr


@pytest.mark.slow
def test_one_process_compiles_and_others_load_no_compiler_even_after_a_move(tmp_path):
    Toy(tmp_path / "old")
    code = f"{CALL}; import sys; print('numba.np.linalg' in sys.modules)"
    with ThreadPoolExecutor() as pool:
        outcomes = sorted(pool.map(lambda seed: python(code, tmp_path / "old", seed), (0, 1)))
    assert outcomes == [([str(FIRST), "False"], False), ([str(FIRST), "True"], True)]
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert python(code, tmp_path / "new", 2) == ([str(FIRST), "False"], False)


def test_the_private_interfaces_of_numba_are_as_expected():
    advice = f"Numba {numba.__version__} differs from the release that egsmith.jit was written for"
    found = {
        name: " ".join(inspect.signature(pkgutil.resolve_name(f"numba.core.{name}")).parameters)
        for name in PRIVATE_INTERFACES
    }
    assert found == PRIVATE_INTERFACES, advice
    engine = numba.core.registry.cpu_target.target_context.codegen()._engine
    assert isinstance(engine._defined_symbols, set), advice
    replaced = numba.njit(lambda: None)._cache
    members = {name for name in dir(replaced) if not name.startswith("_")}
    unused = {"cache_path", "disable", "enable", "flush"}
    assert members - unused == {"load_overload", "save_overload"}, advice

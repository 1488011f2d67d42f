"""What the tests share: the demo corpus, outside data, and running programs."""

import contextlib
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from egsmith.errors import DataError
from in_process import run_in_process
from slowness import require_marker
from warm import can_fork, run_forked

PROJECT = Path(__file__).resolve().parents[2]
DEMO = PROJECT / "demo"
EGSMITH = [sys.executable, "-m", "egsmith"]
SNAKEMAKE = [sys.executable, "-m", "snakemake", "--snakefile", PROJECT / "Snakefile"]
# The environment of the oldest x86-64. It compiles all anew, so it shares the kernels of
# `make test-bounds`.
PLAIN_CPU = {
    "NUMBA_CPU_NAME": "generic",
    "NUMBA_BOUNDSCHECK": "1",
    "NUMBA_CACHE_DIR": str(PROJECT / ".numba_cache"),
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA,-AVX",
}


def need(available, reason):
    """Skip a test that lacks something, except in CI, which must have everything."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def reference_data(name):
    """A part of the optional reference data. CI may lack all of it, but not a part."""
    named = os.environ.get("EGSMITH_REFERENCE_DATA")
    folder = (PROJECT / (named or "../shared")).resolve()
    reason = f"needs the reference data {folder / name}: see EGSMITH_REFERENCE_DATA"
    if not named and not folder.exists():
        pytest.skip(reason)
    need((folder / name).exists(), reason)
    return folder / name


@contextlib.contextmanager
def folder_of_all_workers(tmp_path_factory, name):
    """A folder that every worker sees, held by one at a time."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def run(arguments, *, check=True, fresh=False, **settings):
    """Run a program. `stdout` is bytes and `stderr` is text.

    egsmith and Snakemake are forked from a warm process where they can be, unless `fresh`.
    """
    command = list(map(str, arguments))
    require_marker(command)
    if not fresh and can_fork(command, **settings):
        return _checked(run_forked(command, **settings), check)
    return _checked(subprocess.run(command, capture_output=True, **settings), check)


def egsmith(*arguments, check=True, **settings):
    """Run a command in this process, with `input`, `cwd` and `env` as for `run`.

    A whole run gets a process of its own, since Snakemake takes over the one that it is in.
    """
    if arguments[:1] in (("run",), ("demo",)):
        return run([*EGSMITH, *arguments], check=check, **settings)
    return _checked(run_in_process(list(map(str, arguments)), **settings), check)


def egsmith_process(*arguments, **settings):
    """Run a command as a new process, for tests of signals, pipes, limits and imports."""
    return run([*EGSMITH, *arguments], fresh=True, **settings)


def _checked(done, check):
    done.stderr = done.stderr.decode(errors="replace")
    assert not check or done.returncode == 0, done.stderr[-4000:]
    return done


def refusal(*arguments, **settings):
    """Run a command that must fail without a traceback, and return its one error line."""
    done = egsmith(*arguments, check=False, **settings)
    assert done.returncode != 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    (line,) = (line for line in done.stderr.splitlines() if ": error: " in line)
    return line


def relative_error(ours, reference):
    ours, reference = np.asarray(ours, np.float64), np.asarray(reference, np.float64)
    assert ours.shape == reference.shape
    return np.linalg.norm(ours - reference) / np.linalg.norm(reference)


def damaged(data, seed=0, rounds=300):
    """Truncations and mutations of `data`. EGSMITH_FUZZ multiplies their number."""
    rng = np.random.default_rng(seed)
    extremes = [b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff", b"\0\0\0\x80", b"\0\0\0\0", b"\0\0\1\0"]
    words = [b" ", b"\n", b"[", b"]", b"-1", b"nan", b"inf", b"1e99", b"99999999999", b"\0B"]
    for _ in range(rounds * int(os.environ.get("EGSMITH_FUZZ", 1))):
        mutant = bytearray(data)
        for _ in range(rng.integers(1, 4)):
            at = int(rng.integers(len(mutant) + 1))
            match rng.integers(6):
                case 0:
                    del mutant[at:]
                case 1:
                    mutant[at : at + 1] = bytes([rng.integers(256)])
                case 2:
                    mutant[at : at + 1] = bytes([rng.integers(12)])
                case 3:
                    mutant[at : at + 4] = extremes[rng.integers(len(extremes))]
                case 4:
                    mutant[at:at] = words[rng.integers(len(words))]
                case 5:
                    del mutant[at : at + int(rng.integers(1, 12))]
        yield bytes(mutant)


def assert_survives_damage(codec, value, use=lambda value: None, rounds=300):
    """Damaged bytes give a DataError, or a value that can be written again and used."""
    for binary in (True, False):
        refused = 0
        for mutant in damaged(codec.encode(value, binary=binary), rounds=rounds):
            try:
                decoded = codec.decode(mutant)
                codec.encode(decoded, binary=binary)
                use(decoded)
            except DataError:
                refused += 1
        assert refused

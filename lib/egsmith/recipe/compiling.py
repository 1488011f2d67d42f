"""Compiling a config's kernels on several cores, before `check` or a run calls the first of them.

Left to itself, a process compiles each kernel when it gets there, on one core. So each product has
a `kernels.json`, which `make kernels` records from runs on the demo corpus. The lists only save
time: a kernel that they lack is compiled on first use, as ever.

Run as a program, this module is a worker. It reads signatures, and answers each with a byte.
"""

import contextlib
import functools
import importlib.util
import inspect
import json
import logging
import os
import re
import selectors
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from egsmith import jit, progress
from egsmith.digests import short_digest
from egsmith.jit import signatures
from egsmith.jit.cache import TRACE_VARIABLE, cache_folders
from egsmith.process import run_as_program
from egsmith.recipe.code_fingerprint import LIBRARY
from egsmith.report.wording import counted
from egsmith.user_cache import first_writable

if TYPE_CHECKING:
    from egsmith.recipe.product import AnyBuild
    from egsmith.recipe.run import Run

LIST_NAME = "kernels.json"

# With more, the largest kernel takes longer than the rest, and each worker needs 300 MB.
_MOST_WORKERS = 8
_LINES_IN_A_LOG = 3
_WORKER = (sys.executable, "-P", "-m", "egsmith.recipe.compiling")
_DONE, _COMPILING = b".", b"!"

Kernels = Mapping[str, int]
"""Signatures, each with a measure of the work of compiling it."""


class KernelList(NamedTuple):
    """A product's `kernels.json`."""

    cases: dict[str, dict[str, Any]]
    """The kinds of config that were recorded, each with the `facts` that tell it from others."""
    kernels: dict[str, str]
    """For each signature, its size in lines of code and then its uses, each as `COMMAND:CASE`."""

    @classmethod
    def read(cls, path: Path) -> "KernelList":
        return cls(**json.loads(path.read_text()))

    def case_for(self, build: "AnyBuild") -> str | None:
        """Of the cases that fit, the one with the most facts."""
        known = facts(build).items()
        fitting = [name for name, case in self.cases.items() if case.items() <= known]
        return max(fitting, key=lambda name: len(self.cases[name]), default=None)

    def used_by(self, command: str, case: str | None) -> Kernels:
        rows = ((signature, *text.split()) for signature, text in self.kernels.items())
        return {name: int(size) for name, size, *uses in rows if f"{command}:{case}" in uses}


def facts(build: "AnyBuild") -> dict[str, Any]:
    """What decides which kernels a product needs: the keys of its section, and its class."""
    return {"build": type(build).__name__, **build.options.to_mapping()}


def list_path(build: "AnyBuild") -> Path:
    return Path(inspect.getfile(type(build.product))).with_name(LIST_NAME)


def compile_for(builds: Iterable["AnyBuild"], *commands: str, cores: int | None = None) -> set[str]:
    """Compile what `commands`, of `check` and `run`, will call for these builds, and list it."""
    parts: list[Kernels] = []
    for build in builds:
        if (path := list_path(build)).exists():
            listed = KernelList.read(path)
            parts += [listed.used_by(command, listed.case_for(build)) for command in commands]
    compile_ahead(parts, cores)
    return {signature for part in parts for signature in part}


def compile_for_jobs(run: "Run", outputs: Iterable[object], cores: int) -> set[str]:
    """For the products that local jobs with these outputs will finish."""
    paths = set(map(str, outputs))
    finishing = (each for each in run.wanted if str(each.files.finish_receipt) in paths)
    return compile_for(finishing, "run", cores=cores)


def all_parts() -> Iterator[Kernels]:
    """What each command needs in each case of each of the library's products."""
    for listed in map(KernelList.read, sorted(LIBRARY.glob(f"products/*/{LIST_NAME}"))):
        for case in listed.cases:
            yield from (listed.used_by(command, case) for command in ("check", "run"))


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def compile_ahead(parts: Iterable[Kernels], cores: int | None = None) -> None:
    """A part that is done leaves a stamp in the cache, so that later calls start no process."""
    if os.environ.get("NUMBA_DISABLE_JIT", "0") != "0":
        return
    missing = {stamp: part for part in parts if part and not (stamp := _Stamp.of(part)).is_found()}
    # With nowhere to keep the kernels, each process has to compile its own.
    if not missing or not (folder := first_writable(cache_folders(LIBRARY))):
        return
    kernels = {name: size for part in missing.values() for name, size in part.items()}
    workers = min(cores or _MOST_WORKERS, available_cores(), _MOST_WORKERS, len(kernels))
    # If processes cannot be started or the stamps written, the work itself may still succeed.
    with contextlib.suppress(OSError):
        if _share_out(kernels, workers):
            for stamp in missing:
                (folder / stamp.name).write_text(stamp.state)


class _Stamp(NamedTuple):
    """Says that a part was compiled. Asking the cache would be surer, but needs Numba loaded."""

    name: str
    """It tells apart what may be cached side by side."""
    state: str
    """It changes with the code."""

    @classmethod
    def of(cls, part: Kernels) -> "_Stamp":
        modules = {signature.partition(":")[0] for signature in part}
        sources = [LIBRARY.parent / f"{name.replace('.', '/')}.py" for name in sorted(modules)]
        sources += sorted(Path(jit.__file__).parent.glob("*.py"))
        state = short_digest(list(map(_file_digest, sources)))
        return cls(f"ahead-{short_digest([sorted(part), _toolchain()])}", state)

    def is_found(self) -> bool:
        for folder in cache_folders(LIBRARY):
            with contextlib.suppress(OSError):
                if (folder / self.name).read_bytes() == self.state.encode():
                    return True
        return False


def _file_digest(path: Path) -> str:
    with contextlib.suppress(OSError):
        return short_digest(path.read_bytes())
    return ""


def _toolchain() -> list[object]:
    """The kind of CPU, the releases of Python and the compilers, and Numba's settings."""
    settings = [os.getenv(f"NUMBA_{name}") for name in ("BOUNDSCHECK", "CPU_NAME", "CPU_FEATURES")]
    return [*_installed(), settings]


@functools.cache
def _installed() -> list[object]:
    found: list[object] = [sys.version]
    for package, file in (("numba", "_version"), ("llvmlite", "_version"), ("numpy", "version")):
        if (spec := importlib.util.find_spec(package)) and spec.origin:
            found.append(_file_digest(Path(spec.origin).with_name(f"{file}.py")))
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as cpus:
        found.append(next((line for line in cpus if re.match("flags|Features", line)), ""))
    return found


def _share_out(kernels: Kernels, count: int) -> bool:
    """Give each worker its next kernel, the largest first. False if a worker died."""
    waiting, given = sorted(kernels, key=kernels.__getitem__), {}
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as answers:
        display = stack.enter_context(contextlib.closing(_Display(kernels, count)))

        def give_next(worker: Any) -> None:
            given[worker] = waiting.pop()
            worker.stdin.write(f"{given[worker]}\n".encode())

        for _ in range(count):
            worker: Any = stack.enter_context(_start_worker())
            # The cache is safe from a kill: a file that is cut short is a miss.
            stack.callback(worker.kill)
            answers.register(worker.stdout, selectors.EVENT_READ, worker)
            give_next(worker)
        while given:
            display.advance(0)
            for worker in (ready.data for ready, _ in answers.select(timeout=1)):
                answer = worker.stdout.read(1)
                if answer == _COMPILING:
                    display.begin()
                elif answer == _DONE:
                    display.advance(kernels[given.pop(worker)])
                    if waiting:
                        give_next(worker)
                else:
                    return False
    return True


def _start_worker() -> subprocess.Popen[bytes]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # The trace is of what the work calls, since the lists are made from it.
    environment.pop(TRACE_VARIABLE, None)
    return subprocess.Popen(
        _WORKER,
        bufsize=0,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # The job that meets the same fault will tell of it.
        stderr=subprocess.DEVNULL,
    )


class _Display:
    """A bar on a terminal, or a few lines in a log. It shows nothing if all kernels were cached."""

    def __init__(self, kernels: Kernels, workers: int) -> None:
        self._title = f"compiling kernels on {counted(workers, 'core')}"
        self._total, self._done, self._lines = sum(kernels.values()), 0, 0
        self._started = time.monotonic()
        self._bar: Any = None

    def begin(self) -> None:
        if self._lines:
            return
        self._lines = 1
        progress.write(f"egsmith: {self._title}; later runs reuse them\n")
        if progress.can_redraw() and not progress.is_in_background():
            from tqdm import tqdm

            layout = "{percentage:3.0f}% |{bar}| {elapsed}"
            self._bar = tqdm(total=self._total, initial=self._done, bar_format=layout, leave=False)

    def advance(self, size: int) -> None:
        self._done += size
        if self._bar is not None:
            self._bar.update(size)
            self._bar.refresh()
        elif self._lines and self._done * _LINES_IN_A_LOG >= self._lines * self._total:
            self._lines = self._done * _LINES_IN_A_LOG // self._total + 1
            share, seconds = self._done / self._total, time.monotonic() - self._started
            progress.write(f"egsmith: compiled {share:.0%} in {seconds:.0f} s\n")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _work() -> None:
    class Notice(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            os.write(1, _COMPILING)

    log = logging.getLogger("egsmith.jit")
    log.addHandler(Notice())
    log.setLevel(logging.INFO)
    for line in sys.stdin:
        try:
            jit.compile_kernel(*signatures.parse(line.strip()))
        except Exception:
            # The list may be older than the code. Starting afresh drops the locks that are left.
            os.write(1, _DONE)
            os.execv(sys.executable, _WORKER)
        os.write(1, _DONE)


if __name__ == "__main__":
    run_as_program("egsmith", _work)

"""`egsmith compile`: fills the cache of kernels by doing usual work on the demo corpus.

The kernels that the products list come first, since they can be shared out among the cores, and the
recipe runs next. Then each `warmup.py` in the library has its `warm_up` called, in a directory of
its own with `demo/`, `config/` and the demo's `results/`. That function is given another, which
runs a command of egsmith.
"""

import contextlib
import importlib
import importlib.util
import json
import logging
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from egsmith import jit
from egsmith.cli.main import egsmith
from egsmith.digests import short_digest
from egsmith.errors import DataError
from egsmith.io.sinks import write_file
from egsmith.jit.cache import TRACE_VARIABLE, cache_folders, read_trace
from egsmith.process import run_as_program
from egsmith.recipe.code_fingerprint import LIBRARY
from egsmith.recipe.compiling import all_parts, available_cores, compile_ahead
from egsmith.recipe.launch import WORKFLOW
from egsmith.user_cache import ensure_user_cache, first_writable

_NOWHERE = "set NUMBA_CACHE_DIR to a directory that can be written and has room"


@click.command()
@click.option("--cores", type=click.IntRange(1), help="Cores to use.  [default: all of them]")
@click.option("--force", is_flag=True, help="Run the demo even if all seems to be compiled.")
def compile(cores: int | None, force: bool) -> None:
    """Compile every kernel for this kind of CPU, so that no later command or job has to.

    It runs the recipe, the commands and the datasets on the demo corpus, in a temporary directory.
    """
    # Otherwise the demo might keep its kernels in its output directory.
    ensure_user_cache()
    if named := os.environ.get("NUMBA_CACHE_DIR"):
        os.environ["NUMBA_CACHE_DIR"] = os.path.abspath(named)
    # Its notices advise this very command.
    logging.getLogger("egsmith.jit").setLevel(logging.ERROR)
    modules = list(warmups())
    with tempfile.TemporaryDirectory(prefix="egsmith-compile-") as scratch:
        listing = Path(os.environ.setdefault(TRACE_VARIABLE, f"{scratch}/trace"))
        listing.touch()
        jit.preload()
        # The name of any kernel's file tells the kind of CPU and the releases of the compilers.
        (probe,) = _kept_files(read_trace(listing))
        name = f"compiled-{short_digest([probe, modules])}.json"
        records = (folder / name for folder in cache_folders(LIBRARY))
        files = [] if force else next(filter(None, map(_vouched_for, records)), [])
        if not files:
            compile_ahead(all_parts(), cores)
            click.echo("running the demo and the commands, to compile their kernels", err=True)
            _warm_up_all(modules, Path(scratch), cores or available_cores())
            files = _kept_files(read_trace(listing))
            if folder := first_writable(cache_folders(LIBRARY)):
                write_file(folder / name, json.dumps([files, _state(files)]))
    click.echo(f"all kernels are compiled, and kept under {_places(files)}")


def warmups() -> Iterator[str]:
    for path in sorted(LIBRARY.rglob("warmup.py")):
        parts = path.relative_to(LIBRARY.parent).with_suffix("").parts
        if "torch" not in parts or importlib.util.find_spec("torch"):
            yield ".".join(parts)


def _kept_files(trace: Iterable[tuple[str, str | None]]) -> list[str]:
    files = {file for _, file in trace}
    if not files:
        raise DataError("nothing is compiled while NUMBA_DISABLE_JIT is set")
    if None in files:
        raise DataError(f"there is nowhere to keep the kernels; {_NOWHERE}")
    return sorted(filter(None, files))


def _state(files: list[str]) -> list[str]:
    """Of the sources byte for byte, since even a new comment has its kernels compiled again."""
    paths = [*sorted(LIBRARY.rglob("*.py")), *map(Path, files)]
    return [short_digest(path.read_bytes()) for path in paths]


def _vouched_for(record: Path) -> list[str]:
    """The files of an earlier compilation, if neither they nor the library have changed."""
    with contextlib.suppress(OSError, ValueError):
        files, state = json.loads(record.read_text())
        if state == _state(files):
            return list(files)
    return []


def _places(files: list[str]) -> str:
    """A file is in a package's `__pycache__`, or in that package's folder of a cache."""
    folders = (Path(file).parent for file in files)
    places = {LIBRARY if folder.name == "__pycache__" else folder.parent for folder in folders}
    return " and ".join(sorted(map(str, places)))


def _warm_up_all(modules: list[str], scratch: Path, cores: int) -> None:
    def warm_up(module: str) -> None:
        folder = scratch / module
        folder.mkdir()
        for target in (WORKFLOW / "demo", WORKFLOW / "config", scratch / "results"):
            (folder / target.name).symlink_to(target)
        _run_python([__name__, module], folder)

    # A profile of the user's could send the demo's jobs to a cluster.
    os.environ.pop("SNAKEMAKE_PROFILE", None)
    _run_python(["egsmith", "demo", "--cores", str(cores)], scratch)
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(warm_up, modules))


def _run_python(arguments: list[str], folder: Path) -> None:
    done = subprocess.run(
        [sys.executable, "-P", "-m", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise DataError(f"{arguments[1]} failed: {cause}")


def _run_command(line: str) -> None:
    """In this process, which has loaded the compiler already. A run needs one of its own."""
    words = shlex.split(line)
    if words[0] == "run":
        _run_python(["egsmith", *words, "--cores", "1"], Path.cwd())
    else:
        egsmith.main(words, standalone_mode=False)


if __name__ == "__main__":
    run_as_program("egsmith", lambda: importlib.import_module(sys.argv[1]).warm_up(_run_command))

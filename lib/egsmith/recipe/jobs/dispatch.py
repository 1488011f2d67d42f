"""Calling a step with the arguments that its rule gave as JSON, and with no others."""

import contextlib
import faulthandler
import functools
import importlib
import json
import logging
import os
import resource
import time
from pathlib import Path
from typing import Any, NoReturn

from egsmith.errors import DataError
from egsmith.process import run_as_program
from egsmith.progress import ERASE, can_redraw, news


def main(log: Path, call: str, server: int | None = None) -> NoReturn:
    """`server` is the process that this one was forked from, if any."""
    started = time.monotonic()
    console = os.dup(2)
    with contextlib.suppress(OSError):
        log.parent.mkdir(exist_ok=True)
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666), 2)
    # Without this, a crash would leave the log as silent as a kill does.
    faulthandler.enable()
    request = json.loads(call)

    def work() -> None:
        # Imported here, once the process has limited BLAS's threads.
        from egsmith.recipe.calls import decode
        from egsmith.recipe.code_fingerprint import code_fingerprint, present_fingerprint
        from egsmith.recipe.provenance.recording import recording

        logging.getLogger("egsmith.jit").addHandler(_FirstNotice(console))
        news.addHandler(_Console(console))
        try:
            with recording(log.stem, call, request["sources"]):
                modules = request["step"]["modules"]
                _check_code(request, code_fingerprint(*modules))
                decode(request["step"])()
                _check_code(request, present_fingerprint(modules))
                _save_usage(log, time.monotonic() - started, server)
        except Exception:
            _leave_log_if_full(console)
            raise

    run_as_program(f"egsmith {log.stem}", work)


class _Console(logging.Handler):
    def __init__(self, console: int) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        # On a terminal, the line takes the place of the progress bars, which are then drawn below.
        start = ERASE if can_redraw(self._console) else ""
        with contextlib.suppress(OSError):
            os.write(self._console, f"{start}egsmith: {record.getMessage()}\n".encode())


class _FirstNotice(_Console):
    """Of a run's jobs that compile kernels, the first says so on the console too."""

    def emit(self, record: logging.LogRecord) -> None:
        from egsmith.recipe.provenance.locks import RUN_VARIABLE

        with contextlib.suppress(OSError):
            Path(f".snakemake/compiling-{os.environ[RUN_VARIABLE]}").touch(exist_ok=False)
            super().emit(record)


@functools.cache
def preload(modules: tuple[str, ...], kernels: bytes) -> None:
    """Do once, before a fork, what each job that calls these modules would do for itself.

    `kernels` has a line for each signature that the run will call.
    """
    import egsmith.recipe.calls
    import egsmith.recipe.provenance.recording
    import egsmith.report.usage  # noqa: F401
    from egsmith.jit.cache import load_cached
    from egsmith.recipe.code_fingerprint import code_fingerprint

    # The server would not notice an edit of any other module.
    own = [module for module in modules if module.startswith("egsmith.")]
    code_fingerprint(*own)
    for module in own:
        # A module may name others that it imports only once it runs.
        for name in getattr(importlib.import_module(module), "PRELOADED", ()):
            importlib.import_module(name)
    load_cached(kernels.decode().splitlines())


def _check_code(request: dict[str, Any], fingerprint: str) -> None:
    """Results of edited code would pass as current once the edit was undone."""
    if fingerprint != request["code"]:
        raise DataError("egsmith's code was edited during the run; run again")


def _leave_log_if_full(console: int) -> None:
    """On a full disk, the console is the only place where the cause can be told."""
    try:
        os.write(2, b"\n")
    except OSError:
        os.dup2(console, 2)


def _save_usage(log: Path, seconds: float, server: int | None) -> None:
    from egsmith.report.usage import Usage
    from egsmith.shards import layout
    from egsmith.shards.stored import save_document

    used = resource.getrusage(resource.RUSAGE_SELF)
    # Linux carries `ru_maxrss` over from the parent process, so ask for this program's own.
    peak_kb = _status_kb("self", "VmHWM") or used.ru_maxrss
    if server is not None:
        # A fork does not count the pages of shared libraries that only loading them has touched.
        peak_kb += max(0, _status_kb(server, "RssFile") - _status_kb("self", "RssFile"))
    usage = Usage(log.stem, seconds, used.ru_utime + used.ru_stime, peak_kb / 1024)
    layout.usage(log).parent.mkdir(parents=True, exist_ok=True)
    save_document(layout.usage(log), usage)


def _status_kb(process: int | str, field: str) -> int:
    """0 where the system does not tell."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{process}/status").read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1])
    return 0

"""Calling a step with the arguments that its rule gave as JSON, and with no others."""

import contextlib
import faulthandler
import json
import os
import resource
import time
from pathlib import Path
from typing import NoReturn

from egsmith.process import run_as_program


def main(log: Path, call: str) -> NoReturn:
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
        from egsmith.recipe.calls import Call
        from egsmith.recipe.provenance.recording import recording

        step = Call(**request["step"])
        try:
            with recording(log.stem, call, request["sources"]):
                step()
                _save_usage(log, time.monotonic() - started)
        except Exception:
            _leave_log_if_full(console)
            raise

    run_as_program(f"egsmith {log.stem}", work)


def _leave_log_if_full(console: int) -> None:
    """On a full disk, the console is the only place where the cause can be told."""
    try:
        os.write(2, b"\n")
    except OSError:
        os.dup2(console, 2)


def _save_usage(log: Path, seconds: float) -> None:
    from egsmith.corpus.stored import save_document
    from egsmith.recipe import layout
    from egsmith.report.usage import Usage

    used = resource.getrusage(resource.RUSAGE_SELF)
    usage = Usage(log.stem, seconds, used.ru_utime + used.ru_stime, _peak_mb(used.ru_maxrss))
    layout.usage(log).parent.mkdir(parents=True, exist_ok=True)
    save_document(layout.usage(log), usage)


def _peak_mb(max_rss_kb: int) -> float:
    """Linux carries `ru_maxrss` over from the parent process, so ask for this program's own."""
    status = Path("/proc/self/status")
    for line in status.read_text().splitlines() if status.exists() else []:
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) / 1024
    return max_rss_kb / 1024

"""Calling a step with the arguments that its rule gave as JSON, and with no others."""

import importlib
import json
import os
import resource
import time
import typing
from pathlib import Path
from typing import NoReturn

from egsmith.process import run_as_program


def main(log: Path, call: str) -> NoReturn:
    started = time.monotonic()
    log.parent.mkdir(exist_ok=True)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666), 2)
    request = json.loads(call)

    def work() -> None:
        # Imported here, once the process has limited BLAS's threads.
        import msgspec

        from egsmith.corpus.stored import save_document
        from egsmith.recipe import layout
        from egsmith.report.facts import Usage

        module, name = request["step"].split(".")
        step = getattr(importlib.import_module(f"egsmith.steps.{module}"), name)
        kinds = typing.get_type_hints(step)
        step(**{key: msgspec.convert(value, kinds[key]) for key, value in request["with"].items()})

        used = resource.getrusage(resource.RUSAGE_SELF)
        seconds = time.monotonic() - started
        usage = Usage(log.stem, seconds, used.ru_utime + used.ru_stime, _peak_mb(used.ru_maxrss))
        layout.usage(log).parent.mkdir(parents=True, exist_ok=True)
        save_document(layout.usage(log), usage)

    run_as_program(f"egsmith {log.stem}", work)


def _peak_mb(max_rss_kb: int) -> float:
    """Linux carries `ru_maxrss` over from the parent process, so ask for this program's own."""
    status = Path("/proc/self/status")
    for line in status.read_text().splitlines() if status.exists() else []:
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) / 1024
    return max_rss_kb / 1024

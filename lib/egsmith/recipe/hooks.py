"""What the Snakefile does before and after its rules."""

import dataclasses
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from egsmith.errors import EgsmithError
from egsmith.recipe import layout
from egsmith.recipe.config import load_config
from egsmith.recipe.console import BRIEF_VARIABLE, CONSOLE
from egsmith.recipe.receipts import expire_receipts
from egsmith.recipe.run import Run
from egsmith.recipe.tracking import LIBRARY

_ERROR_MARK = ": error: "


def prepare(workflow: Any) -> Run:
    """Read the config, and let the jobs whose files were deleted run again."""
    settings = workflow.config_settings
    try:
        # The files are read again, since Snakemake's reading loses such values as `1:2:3`.
        config = load_config(settings.configfiles, settings.config)
        if workflow.overwrite_workdir is not None:
            config = dataclasses.replace(config, output_dir=os.getcwd())
        run = Run(config)
    except EgsmithError as error:
        hint = "" if settings.configfiles else " (give a config with --configfile)"
        sys.exit(f"egsmith{_ERROR_MARK}{error}{hint}")
    if workflow.is_main_process:
        expire_receipts(run.output_dir, run.all_receipts())
    return run


def shell_prefix(workflow: Any) -> str:
    """Defines `egsmith_step`. Paths here are not tracked, so moving the install reruns nothing."""
    methods = workflow.deployment_settings.deployment_method
    python = "python" if any(method.name == "CONDA" for method in methods) else sys.executable
    program = shlex.join([python, "-P", str(LIBRARY / "steps" / "__main__.py")])
    function = f'egsmith_step() {{ exec {program} "$@"; }}; '
    return function.replace("{", "{{").replace("}", "}}")


def on_start() -> None:
    if os.environ.get(BRIEF_VARIABLE):
        CONSOLE.take_over()
    if not any(LIBRARY.rglob("*.nbi")) and os.access(LIBRARY, os.W_OK):
        print("The first run compiles kernels, which adds up to a minute.", file=sys.stderr)


def on_success(run: Run) -> None:
    """Print the summary, if this run got as far as writing one."""
    CONSOLE.close()
    if _is_from(run, layout.SUMMARY):
        print(f"\n{layout.SUMMARY.read_text(errors='replace')}", end="", file=sys.stderr)


def on_error(run: Run) -> None:
    """Repeat what the failed steps said, once for each cause, below Snakemake's own account."""
    CONSOLE.close()
    said: dict[str, str] = {}
    for log in sorted(layout.LOGS.glob("*.log")):
        lines = log.read_text(errors="replace").splitlines() if _is_from(run, log) else []
        if "Traceback (most recent call last):" in lines:
            lines.append(f"egsmith {log.stem}{_ERROR_MARK}a fault in egsmith; see {log.absolute()}")
        for line in lines:
            if _ERROR_MARK in line:
                said.setdefault(line.partition(_ERROR_MARK)[2], line)
    for line in said.values():
        print(line, file=sys.stderr)


def _is_from(run: Run, path: Path) -> bool:
    # File times come from a coarser clock than the process's.
    return path.exists() and path.stat().st_mtime >= run.started - 0.05

"""What the Snakefile does before its rules."""

import dataclasses
import os
import shlex
import sys
from typing import Any

from egsmith.errors import EgsmithError
from egsmith.recipe.config import Config, load_config
from egsmith.recipe.job_logs import ERROR_MARK
from egsmith.recipe.jobs.starting import can_fork, forking_command, fresh_command
from egsmith.recipe.provenance.controller import Controller
from egsmith.recipe.provenance.locks import lock_for_job
from egsmith.recipe.run import Run
from egsmith.recipe.workflow import TrackedWorkflow, refusing

launched: list[Controller] = []
"""Holds that of `egsmith run`, which has taken the output directory before Snakemake starts."""


def prepare(workflow: Any, kind: type[Config]) -> Run:
    """Read the config, and put the workflow under egsmith's own provenance."""
    controller = launched[0] if launched else Controller(_read_run(workflow, kind))
    if workflow.is_main_process:
        TrackedWorkflow.take_over(workflow, controller)
    else:
        # Snakemake removes a cluster job's outputs before its step starts, so the lock comes first.
        with refusing():
            lock_for_job(controller.root)
        workflow.workdir(controller.root)
    return controller.run


def shell_prefix(workflow: Any) -> str:
    """Defines `egsmith_step`. Paths here are not tracked, so moving the install reruns nothing."""
    methods = workflow.deployment_settings.deployment_method
    python = "python" if any(method.name == "CONDA" for method in methods) else sys.executable
    forks = workflow.is_main_process and can_fork(methods)
    program = shlex.join(forking_command() if forks else fresh_command(python))
    # A call can be longer than a program's argument may be.
    function = f'egsmith_step() {{ exec {program} "$1" < <(printf %s "$2"); }}; '
    return function.replace("{", "{{").replace("}", "}}")


def _read_run(workflow: Any, kind: type[Config]) -> Run:
    settings = workflow.config_settings
    # Snakemake makes a float of `seed=1.000`, which hides how it was typed.
    typed = dict(setting.split("=", 1) for setting in settings.config_args)
    given = {k: typed.get(k, v) if isinstance(v, float) else v for k, v in settings.config.items()}
    try:
        # The files are read again, since Snakemake's reading loses such values as `1:2:3`.
        config = load_config(kind, settings.configfiles, given)
        if workflow.overwrite_workdir is not None:
            config = dataclasses.replace(config, output_dir=os.getcwd())
        return Run(config)
    except EgsmithError as error:
        hint = "" if settings.configfiles else " (give a config with --configfile)"
        sys.exit(f"egsmith{ERROR_MARK}{error}{hint}")

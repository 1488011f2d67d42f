"""Starting Snakemake on the bundled workflow, from any directory."""

import argparse
import contextlib
import gc
import importlib
import io
import json
import logging
import os
import re
import sys
import tempfile
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from egsmith.digests import short_digest
from egsmith.errors import OptionError
from egsmith.io.sinks import write_file
from egsmith.recipe.code_fingerprint import LIBRARY
from egsmith.recipe.config import Config, load_config, merge_settings
from egsmith.recipe.jobs.server import can_fork, start_server
from egsmith.recipe.provenance.controller import Controller
from egsmith.recipe.provenance.recording import RECORDS
from egsmith.recipe.run import Run
from egsmith.recipe.yaml_files import parse_yaml
from egsmith.user_cache import ensure_user_cache

_log = logging.getLogger(__name__)

WORKFLOW = LIBRARY / "workflow" if (LIBRARY / "workflow").is_dir() else LIBRARY.parents[1]
"""Holds the Snakefile, rules, profiles and demo: inside the package, or at a checkout's top."""

_PROFILES = ("workstation", "slurm")
# Snakemake's options that start no job.
_LOOKING = """lint list_rules list_target_rules print_compilation dag rulegraph filegraph d3dag
    summary detailed_summary list_changes list_input_changes list_params_changes list_untracked
    list_conda_envs conda_create_envs_only conda_cleanup_envs unlock cleanup_metadata
    delete_all_output delete_temp_output""".split()  # noqa: SIM905
# Those with which the console is Snakemake's own, or another plugin's.
_IN_FULL = ("verbose", "debug_dag", "show_failed_logs", "printshellcmds", "logger")


def launch(
    kind: type[Config], file: str | Path, arguments: Sequence[str], overrides: dict[str, Any]
) -> NoReturn:
    """Run Snakemake in this process. `arguments` are any of its options and targets."""
    # Imported here, since the other commands of the recipe have no use for Snakemake.
    with _importing_quickly():
        from snakemake import cli
        from snakemake_interface_logger_plugins.registry import LoggerPluginRegistry

        from egsmith.recipe import console, hooks

    ours, others = _split_off_config(arguments)
    snakefile = ["--snakefile", str(WORKFLOW / "Snakefile")]
    parser, given = _parse([*snakefile, *_with_profiles_found(others)])
    if given.directory:
        raise OptionError("--directory is not needed: set output-dir in the config")
    settings = _settings([*ours.config, *(given.config or [])], overrides)
    controller = Controller(Run(load_config(kind, [file, *ours.configfile], settings)))
    given.dryrun = given.dryrun or given.executor == "dryrun"
    only_reports = (given.report or given.reporter) and not given.report_after_run
    if not (only_reports or given.touch or any(getattr(given, name) for name in _LOOKING)):
        controller.admit(given.targets, writing=not given.dryrun)
        is_local = given.executor in (None, "local") and can_fork(given.software_deployment_method)
        # A first run surely has work, so the server can load while Snakemake plans.
        if is_local and not given.dryrun and not (controller.root / RECORDS).exists():
            start_server(controller.root)
        if _is_brief(given):
            LoggerPluginRegistry().register_plugin("egsmith", console)
            given.logger = ["egsmith"]
    # Snakemake would take a relative name as one in the output directory.
    given.report = given.report and given.report.absolute()
    given.config = None
    hooks.launched.append(controller)
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch) if given.dryrun else controller.root / ".snakemake"
        ensure_user_cache(state / "cache")
        given.directory = None if given.dryrun else controller.root
        given.configfile = [_freeze(controller.run.config, state)]
        sys.exit(0 if cli.args_to_api(given, parser) else 1)


def _parse(arguments: Sequence[str]) -> tuple[Any, argparse.Namespace]:
    """As Snakemake does, but a brief console is spared its line about the profiles."""
    from snakemake import cli

    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said):
            parser, given = cli.parse_args(arguments)
        if _is_brief(given):
            said = io.StringIO(re.sub(r"(?m)^Using .*profile.*\n", "", said.getvalue()))
        return parser, given
    finally:
        sys.stderr.write(said.getvalue())


def _is_brief(given: argparse.Namespace) -> bool:
    return given.quiet is None and not any(getattr(given, name) for name in _IN_FULL)


@contextlib.contextmanager
def _importing_quickly() -> Iterator[None]:
    """Spare a run the import of pandas, and collections that find no garbage in new modules.

    Snakemake always imports its SLURM plugin, which imports pandas for an optional report.
    The plugin gets a stand-in, which imports pandas on first use.
    """

    def withdraw() -> None:
        if sys.modules.get("pandas") is stand_in:
            del sys.modules["pandas"]

    class StandIn(types.ModuleType):
        def __getattr__(self, name: str) -> Any:
            withdraw()
            return getattr(importlib.import_module("pandas"), name)

    sys.modules.setdefault("pandas", stand_in := StandIn("pandas"))
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
    withdraw()


def _split_off_config(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Those of Snakemake's options that change the config, of which it keeps only the last."""
    parser = argparse.ArgumentParser("egsmith run", add_help=False, allow_abbrev=False)
    parser.add_argument("--config", "-C", nargs="*", action="extend", default=[])
    parser.add_argument("--configfile", "--configfiles", nargs="+", action="extend", default=[])
    end = arguments.index("--") if "--" in arguments else len(arguments)
    ours, others = parser.parse_known_args(arguments[:end])
    return ours, [*others, *arguments[end:]]


def _settings(settings: Sequence[str], overrides: Mapping[str, Any]) -> Mapping[str, Any]:
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise OptionError(f"--config takes KEY=VALUE, not {setting!r}; put targets after `--`")
        overrides = merge_settings(overrides, parse_yaml(f"{key}: {value}", f"--config {setting}"))
    return overrides


def _freeze(config: Config, folder: Path) -> Path:
    """Queued jobs read the config again, so they get a copy that no edit can change."""
    present = {key: value for key, value in config.to_mapping().items() if value is not False}
    resolved = json.dumps(present, indent=1, ensure_ascii=False)
    frozen = folder / f"config-{short_digest(resolved)}.json"
    folder.mkdir(parents=True, exist_ok=True)
    write_file(frozen, resolved)
    return frozen


def _with_profiles_found(arguments: Sequence[str]) -> list[str]:
    """Let `--profile` name a bundled profile. Without any, use the workstation's."""
    words = [
        word
        for argument in arguments
        for word in (argument.split("=", 1) if argument.startswith("--profile=") else [argument])
    ]
    for place in range(1, len(words)):
        if words[place - 1] == "--profile" and words[place] in _PROFILES:
            words[place] = _bundled_profile(words[place])
    if "--profile" not in words and "SNAKEMAKE_PROFILE" not in os.environ:
        return ["--profile", str(WORKFLOW / "profiles" / "workstation"), *words]
    return words


def _bundled_profile(name: str) -> str:
    from snakemake.cli import get_profile_dir

    bundled = WORKFLOW / "profiles" / name
    if (found := get_profile_dir(name)) and (theirs := found[0].resolve()) != bundled:
        _log.warning("--profile %s is egsmith's own; for yours, give --profile %s", name, theirs)
    return str(bundled)

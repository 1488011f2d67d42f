"""Starting Snakemake on the bundled workflow, from any directory."""

import argparse
import errno
import fcntl
import hashlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from egsmith.errors import OptionError
from egsmith.io.sinks import write_file
from egsmith.recipe.config import Config, load_config
from egsmith.recipe.console import BRIEF_VARIABLE
from egsmith.recipe.run import Run
from egsmith.recipe.tracking import LIBRARY
from egsmith.recipe.yaml_files import parse_yaml

WORKFLOW = LIBRARY / "workflow" if (LIBRARY / "workflow").is_dir() else LIBRARY.parents[1]
"""Holds the Snakefile, rules, profiles and demo: inside the package, or at a checkout's top."""

_PROFILES = ("workstation", "slurm")
_DRY = {"-n", "--dry-run", "--dryrun"}
_WORDY = {"-q", "--quiet", "--verbose", "-p", "--printshellcmds"}


def launch(file: str | Path, arguments: Sequence[str], overrides: dict[str, Any]) -> NoReturn:
    """Become Snakemake. `arguments` are any of its options and targets."""
    config, arguments = _resolve(file, arguments, overrides)
    run = Run(config)
    state = run.output_dir / ".snakemake"
    state.mkdir(parents=True, exist_ok=True)
    # Queued jobs read the config again, so they get a copy that no edit can change.
    resolved = json.dumps(_without_absent_sections(config), indent=1, ensure_ascii=False)
    frozen = state / f"config-{hashlib.sha256(os.fsencode(resolved)).hexdigest()[:16]}.json"
    if not frozen.exists():
        write_file(frozen, resolved)

    command = [sys.executable, "-P", "-m", "snakemake", *_with_profiles_found(arguments)]
    command += ["--snakefile", str(WORKFLOW / "Snakefile"), "--configfile", str(frozen)]
    command += ["--directory", config.output_dir]
    given = {argument.partition("=")[0] for argument in arguments}
    if not given & _WORDY:
        os.environ[BRIEF_VARIABLE] = "1"
    if given & _DRY or _hold_lock(state / "egsmith.lock"):
        command.append("--nolock")
    os.execv(sys.executable, command)


def _resolve(
    file: str | Path, arguments: Sequence[str], overrides: dict[str, Any]
) -> tuple[Config, list[str]]:
    """Apply those of Snakemake's options that change the config, and return the others."""
    parser = argparse.ArgumentParser("egsmith run", add_help=False, allow_abbrev=False)
    parser.add_argument("--config", "-C", nargs="*", action="extend", default=[])
    parser.add_argument("--configfile", "--configfiles", nargs="+", action="extend", default=[])
    parser.add_argument("--directory", "-d")
    given, others = parser.parse_known_args(arguments)
    if given.directory:
        raise OptionError("--directory is not needed: set output-dir in the config")
    for setting in given.config:
        key, equals, value = setting.partition("=")
        if not equals:
            raise OptionError(f"--config takes KEY=VALUE, not {setting!r}")
        overrides |= parse_yaml(f"{key}: {value}", f"--config {setting}")
    return load_config([file, *given.configfile], overrides), others


def _without_absent_sections(config: Config) -> dict[str, object]:
    return {key: value for key, value in config.to_mapping().items() if value is not False}


def _with_profiles_found(arguments: Sequence[str]) -> list[str]:
    """Let `--profile` name a bundled profile. Without any, use the workstation's."""
    words = [
        word
        for argument in arguments
        for word in (argument.split("=", 1) if argument.startswith("--profile=") else [argument])
    ]
    if "--profile" not in words and "SNAKEMAKE_PROFILE" not in os.environ:
        words += ["--profile", "workstation"]
    for place in range(1, len(words)):
        if words[place - 1] == "--profile" and words[place] in _PROFILES:
            words[place] = str(WORKFLOW / "profiles" / words[place])
    return words


def _hold_lock(path: Path) -> bool:
    """Take a lock that ends with the process, which Snakemake's own does not if it is killed."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            raise OptionError(f"{path.parents[1]}: another run is writing there") from None
        return False
    os.set_inheritable(descriptor, True)
    return True

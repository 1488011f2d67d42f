"""What results rest on outside the output directory: the input files."""

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import DataError
from egsmith.experiment.files import TablePart
from egsmith.io.relocation import Relocation
from egsmith.io.text import read_lines
from egsmith.options import shortened
from egsmith.recipe.shell_words import command_files


class Stamp(NamedTuple):
    size: int
    modified: int
    changed: int
    """Unlike the time of modification, this one cannot be set back."""


@dataclass(frozen=True)
class Watched:
    """Some input files, by their names relative to the experiment's root."""

    stamps: dict[str, Stamp | None]
    """None for a missing file: the step that needs it says why it fails."""
    entries: int
    """Lines in the first script file."""
    loose: set[str]
    """Those that reading may change: a pipe, or what a command names and so may also write."""
    unseen: str
    """Why the tables may change while these files do not. Empty if they cannot."""

    @functools.cached_property
    def files(self) -> list[str]:
        return [name for name, found in self.stamps.items() if found]

    @functools.cached_property
    def size(self) -> int:
        return sum(found.size for found in self.stamps.values() if found)


def stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def watch(root: Path, parts: Iterable[TablePart]) -> Watched:
    """The files of tables, with those that their scripts and commands refer to."""
    names: set[str] = set()
    loose: set[str] = set()
    causes: list[str] = []
    entries = 0
    for part in parts:
        if part.from_specifier and part.name.rstrip().endswith("|"):
            files, unseen = _files_of_commands(root, {part.name}, part.relocate, part.is_script)
            loose |= files
            causes += [unseen] if unseen else []
            continue
        names.add(part.name)
        if part.is_script:
            files, piped, lines = _script_targets(root, part.name, part.relocate)
            names |= files
            entries = entries or lines
            files, unseen = _files_of_commands(root, piped)
            loose |= files
            causes += [f"{part.name}: {unseen}"] if unseen else []
    pipes = {name for name in names | loose if _is_pipe(root / name)}
    causes += [f"{name}: is a pipe, which cannot be watched" for name in sorted(pipes)]
    stamps = {name: stamp(root / name) for name in sorted(names | loose)}
    return Watched(stamps, entries, (loose - names) | pipes, causes[0] if causes else "")


def _is_pipe(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.is_fifo()
    return False


def _script_targets(
    root: Path, script: str, relocate: Mapping[str, str] | None
) -> tuple[set[str], set[str], int]:
    """The files and the commands that a script file lists, and its number of lines."""
    targets, lines = set(), 0
    with contextlib.suppress(DataError):
        for _, line in read_lines(Path(script), root):
            lines += 1
            location = line.split(None, 1)[-1]
            if location.endswith(b"]"):
                location = location.rpartition(b"[")[0]
            name, _, offset = location.rpartition(b":")
            targets.add(name if offset.isdigit() else location)
    decoded = set(map(os.fsdecode, targets))
    piped = {target for target in decoded if target.endswith("|")}
    relocation, commands = Relocation(relocate), set()
    for command in piped:
        with contextlib.suppress(DataError):
            commands.add(relocation.command(command))
    return set(map(relocation.path, decoded - piped)), commands, lines


def _files_of_commands(
    root: Path,
    commands: set[str],
    relocate: Mapping[str, str] | None = None,
    print_scripts: bool = False,
) -> tuple[set[str], str]:
    """Those that they name, those behind any script file among them, and why there may be more.

    `relocate` is for a command that prints the lines of those script files. One that reads the
    values itself goes by the paths as they are written.
    """
    names: set[str] = set()
    scripts: set[str] = set()
    unseen = ""
    pending = [(command, print_scripts) for command in sorted(commands, reverse=True)]
    while pending:
        command, prints_script = pending.pop()
        found = command_files(root, command, prints_script=prints_script)
        if found.unseen and not unseen:
            unseen = f"the files of `{shortened(command)}` cannot be watched, as it {found.unseen}"
        names |= found.files
        for script in sorted(found.scripts - scripts):
            scripts.add(script)
            files, piped, _ = _script_targets(root, script, relocate)
            names |= files
            pending += [(inner, False) for inner in sorted(piped)]
    return names, unseen

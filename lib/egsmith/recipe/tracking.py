"""What results rest on outside the output directory: the input files."""

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from egsmith.corpus.experiment import TablePart
from egsmith.errors import DataError
from egsmith.io.relocation import Relocation
from egsmith.io.text import read_lines
from egsmith.recipe.shell_words import named_files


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
    commands: set[str] = set()
    loose: set[str] = set()
    entries = 0
    for part in parts:
        if part.from_specifier and part.name.rstrip().endswith("|"):
            loose |= _files_of_commands(root, {part.name}, part.relocate)
            continue
        names.add(part.name)
        if part.is_script:
            files, piped, lines = _script_targets(root, part.name, part.relocate)
            names |= files
            commands |= piped
            entries = entries or lines
    loose = (loose | _files_of_commands(root, commands)) - names
    loose |= {name for name in names if _is_pipe(root / name)}
    return Watched({name: stamp(root / name) for name in sorted(names | loose)}, entries, loose)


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
    root: Path, commands: set[str], relocate: Mapping[str, str] | None = None
) -> set[str]:
    """Those that they name, and those behind any script file among them.

    `relocate` is for a command that prints the lines of those script files. One that reads the
    values itself goes by the paths as they are written.
    """
    names: set[str] = set()
    scripts: set[str] = set()
    pending = list(commands)
    while pending:
        for name, is_script in named_files(root, pending.pop()):
            names.add(name)
            if is_script and name not in scripts:
                scripts.add(name)
                files, piped, _ = _script_targets(root, name, relocate)
                names |= files
                pending += piped
    return names

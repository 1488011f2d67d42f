"""What results rest on outside the output directory: the input files and the library's code."""

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from egsmith.corpus.experiment import TablePart
from egsmith.errors import DataError
from egsmith.io.text import read_lines

LIBRARY = Path(__file__).resolve().parents[1]

_COMMAND_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"|;<>]+)""")
_REDIRECTED_OUTPUT = re.compile(r""">\s*('[^']*'|"[^"]*"|[^\s'"|;<>]+)""")
_DECORATION = re.compile(r"^(--[\w-]+=)?([a-z,]+:)?|:\d+(\[.*\])?$")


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
    entries = 0
    for part in parts:
        is_command = part.from_specifier and part.name.rstrip().endswith("|")
        names |= _files_in_command(root, part.name) if is_command else {part.name}
        if part.is_script and not is_command:
            targets, lines = _script_targets(root, Path(part.name))
            entries = entries or lines
            for target in targets:
                names |= _files_in_command(root, target) if target.endswith("|") else {target}
    return Watched({name: stamp(root / name) for name in sorted(names)}, entries)


@functools.cache
def code_fingerprint() -> str:
    digest = hashlib.sha256()
    for path in sorted(LIBRARY.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _script_targets(root: Path, script: Path) -> tuple[set[str], int]:
    targets, lines = set(), 0
    with contextlib.suppress(DataError):
        for _, line in read_lines(script, root):
            lines += 1
            location = line.split(None, 1)[-1]
            if location.endswith(b"]"):
                location = location.rpartition(b"[")[0]
            name, _, offset = location.rpartition(b":")
            targets.add(name if offset.isdigit() else location)
    return set(map(os.fsdecode, targets)), lines


def _files_in_command(root: Path, command: str) -> set[str]:
    """The words of a command that name files. What else it reads cannot be known."""
    reading = _REDIRECTED_OUTPUT.sub(" ", command)
    words = {_DECORATION.sub("", "".join(word)) for word in _COMMAND_WORD.findall(reading)}
    return {word for word in words if os.path.isfile(root / word)}

"""Fingerprints of what Snakemake cannot see: the input files and the library's code."""

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from egsmith.corpus.experiment import TablePart
from egsmith.errors import DataError
from egsmith.io.text import read_lines

LIBRARY = Path(__file__).resolve().parents[1]

_COMMAND_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"|;<>]+)""")
_DECORATION = re.compile(r"^(--[\w-]+=)?([a-z,]+:)?|:\d+(\[.*\])?$")


@dataclass(frozen=True)
class Watched:
    """Some input files, by their names relative to the experiment's root."""

    files: tuple[str, ...]
    fingerprint: str
    size: int
    entries: int
    """Lines in the first script file."""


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
    digest, size, files = hashlib.sha256(), 0, []
    for name in sorted(names):
        # A missing file changes the fingerprint, and the step that needs it says why it fails.
        with contextlib.suppress(OSError, ValueError):
            status = (root / name).stat()
            digest.update(b"%s %d %d\n" % (os.fsencode(name), status.st_size, status.st_mtime_ns))
            size += status.st_size
            files.append(name)
    return Watched(tuple(files), digest.hexdigest()[:16], size, entries)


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
    words = {_DECORATION.sub("", "".join(word)) for word in _COMMAND_WORD.findall(command)}
    return {word for word in words if os.path.isfile(root / word)}

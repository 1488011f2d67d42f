"""Versions of the input files, which change when their bytes may have."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from egsmith.digests import short_digest
from egsmith.errors import DataError
from egsmith.recipe.receipts import FileRecord, checksum
from egsmith.recipe.sources import Sources, Stamp, stamp
from egsmith.shards import layout
from egsmith.shards.stored import load_document, save_document

_HISTORY = layout.PROVENANCE / "inputs.json"


@dataclass(frozen=True)
class InputFile:
    name: bytes
    stamp: Stamp | None
    """None for a file that is absent, since its coming would change the run too."""
    version: str
    sha256: str = ""


@dataclass(frozen=True)
class _History:
    root: str
    files: list[InputFile]
    sources: dict[str, list[int]]
    """The numbers of each source's files."""
    loose: list[int]
    """See `Watched.loose`."""


class InputVersions:
    """The input files as they are when a run starts.

    A new size or time of modification is a new version. A new time of change alone comes of
    `chmod` as well as of a replacement that keeps the old time, so there the bytes decide.
    """

    def __init__(self, sources: Sources, output_dir: Path) -> None:
        self._sources, self._file = sources, output_dir / _HISTORY
        self._root = sources.experiment.root
        known: dict[str, InputFile] = {}
        with contextlib.suppress(OSError, DataError):
            history = load_document(self._file, _History)
            if history.root == str(self._root):
                known = {os.fsdecode(file.name): file for file in history.files}
        watched = map(sources.watched, sources.parts)
        stamps = {name: found for each in watched for name, found in each.stamps.items()}
        self._files = {n: self._follow(n, stamps[n], known.get(n)) for n in sorted(stamps)}

    def version(self, source: str) -> str:
        """A source that cannot be watched in full has a new one in every run."""
        watched = self._sources.watched(source)
        if watched.unseen:
            return os.urandom(16).hex()
        versions = [(name, self._files[name].version) for name in watched.stamps]
        return short_digest((self._sources.parts[source], versions))

    def check_unchanged(self, sources: Iterable[str]) -> None:
        _steady_files(self._history(), sources)

    def learn_checksums(self, records: Iterable[FileRecord]) -> None:
        checksums = {record.path: record.sha256 for record in records}
        for name, file in self._files.items():
            self._files[name] = dataclasses.replace(file, sha256=checksums.get(str(Path(name)), ""))

    def save(self) -> None:
        save_document(self._file, self._history())

    def _history(self) -> _History:
        numbers = {name: number for number, name in enumerate(self._files)}
        watched = {source: self._sources.watched(source) for source in self._sources.parts}
        sources = {key: [numbers[name] for name in each.stamps] for key, each in watched.items()}
        firm = {name for each in watched.values() for name in each.stamps.keys() - each.loose}
        loose = [number for name, number in numbers.items() if name not in firm]
        return _History(str(self._root), list(self._files.values()), sources, loose)

    def _follow(self, name: str, now: Stamp | None, before: InputFile | None) -> InputFile:
        if before is not None and before.stamp == now:
            return before
        if name in self._sources.rewritten:
            with contextlib.suppress(OSError):
                # Of a model, only the transitions are read, and training leaves them alone.
                lasting = (self._root / name).read_bytes().partition(b"</TransitionModel>")[0]
                return InputFile(os.fsencode(name), now, short_digest(lasting))
        if before and before.sha256 and before.stamp and now and before.stamp[:2] == now[:2]:
            with contextlib.suppress(OSError):
                if checksum(self._root / name) == before.sha256:
                    return dataclasses.replace(before, stamp=now)
        return InputFile(os.fsencode(name), now, short_digest(now))


class InputFiles(NamedTuple):
    root: Path
    steady: list[str]
    """Those that exist, and are as they were when the run began."""
    unsteady: list[str]
    """Those that are not, but that reading may have changed."""


def input_files(sources: Iterable[str] | None = None) -> InputFiles:
    """In a job: the files of some sources, or of all. Any other change to one is an error."""
    history = load_document(_HISTORY, _History)
    return _steady_files(history, history.sources if sources is None else sources)


def _steady_files(history: _History, sources: Iterable[str]) -> InputFiles:
    found = InputFiles(Path(history.root), [], [])
    loose = set(history.loose)
    for number in sorted({number for source in sources for number in history.sources[source]}):
        file = history.files[number]
        name = os.fsdecode(file.name)
        if stamp(found.root / name) == file.stamp:
            found.steady.extend([name] if file.stamp else [])
        elif number in loose:
            found.unsteady.append(name)
        else:
            raise DataError(
                f"{name}: changed during the run, so the results may be of its old bytes; run again"
            )
    return found

"""Finding the files that script files name under another machine's paths."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import DataError, EgsmithError
from egsmith.experiment.files import AnyExperiment
from egsmith.experiment.tables import Table
from egsmith.io.codec import open_reader
from egsmith.io.offsets import check_offset
from egsmith.io.relocation import Relocation, components, joined, paths_in
from egsmith.io.text import read_pairs

_MOST_ENTRIES = 50
_SEARCHES_PER_DIRECTORY = 3
"""A corpus may have a file for each utterance."""


class _Mention(NamedTuple):
    script: str
    offset: int | None
    """That of the last entry which points into the file."""


class ScriptPaths:
    """The paths in the script files of an experiment's tables. Faults are left to their readers."""

    def __init__(self, experiment: AnyExperiment, tables: Iterable[Table]) -> None:
        self._root = experiment.root
        self._given = experiment.inputs.relocate or {}
        self._mentions: dict[str, _Mention] = {}
        self._has_all = True
        for table in tables:
            with contextlib.suppress(EgsmithError):
                for part in (part for part in table.find(experiment) if part.is_script):
                    self._add(part.name)

    def unused_prefixes(self) -> list[str]:
        """Those of `relocate` that start no path."""
        unused = {components(old): old for old in self._given} if self._has_all else {}
        for parts in map(components, self._mentions if unused else ()):
            for end in range(len(parts)):
                unused.pop(parts[: end + 1], None)
        return list(unused.values())

    def suggestion(self) -> dict[str, str] | None:
        """`relocate` with entries that lead to missing files, and away from no others."""
        prefixes = {joined(components(old)): new for old, new in self._given.items()}
        relocation = Relocation(prefixes)
        present = {p: new for p in self._mentions if self._exists(new := relocation.path(p))}
        searches: Counter[str] = Counter()
        added = 0
        for path in (path for path in self._mentions if path not in present):
            directory = os.path.dirname(path)
            may_search = searches[directory] < _SEARCHES_PER_DIRECTORY and added < _MOST_ENTRIES
            if may_search and not self._exists(relocation.path(path)):
                searches[directory] += 1
                if better := self._with_entry_for(path, prefixes, present):
                    prefixes, relocation = better, Relocation(better)
                    added += 1
            if self._exists(new := relocation.path(path)):
                present[path] = new
        return dict(sorted(prefixes.items())) if added else None

    def _add(self, script: str) -> None:
        # A command or a pipe is read only once, when its values are wanted.
        if not os.path.isfile(self._root / script):
            self._has_all = False
            return
        for _, location in read_pairs(Path(script), self._root):
            for path, offset in paths_in(location):
                self._mentions[path] = _Mention(script, offset)

    def _exists(self, path: str) -> bool:
        return os.path.exists(self._root / path)

    def _with_entry_for(
        self, path: str, prefixes: dict[str, str], present: dict[str, str]
    ) -> dict[str, str] | None:
        for old, new in self._entries(path):
            trial = prefixes | {old: new}
            relocation = Relocation(trial)
            keeps_others = all(relocation.path(other) == now for other, now in present.items())
            if keeps_others and self._holds(relocation.path(path), self._mentions[path].offset):
                return trial
        return None

    def _entries(self, path: str) -> Iterator[tuple[str, str]]:
        """Those that lead to a file of this name: the longest match first, by its shortest prefix.

        Kaldi's scripts keep archives under the root, beside the script file, or in `data/` there.
        """
        parts = components(path)
        beside = os.path.dirname(self._mentions[path].script)
        for start in range(1, len(parts)):
            for base in map(components, (".", beside, os.path.join(beside, "data"))):
                if self._exists(joined(base + parts[start:])):
                    # A prefix of `/` would take in every path that any other table may gain.
                    for end in range(max(start, 2), len(parts) + 1):
                        yield joined(parts[:end]), joined(base + parts[start:end])

    def _holds(self, path: str, offset: int | None) -> bool:
        """Whether a value starts where the entry says, which a file of the same name may lack."""
        if offset is None or not os.path.isfile(self._root / path):
            return offset is None and self._exists(path)
        try:
            reader, source = open_reader(Path(path), self._root)
            with contextlib.closing(source):
                reader.seek(offset)
                check_offset(reader)
        except DataError:
            return False
        return True

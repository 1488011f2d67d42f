"""What results rest on outside the output directory: the input files."""

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import DataError, OptionError
from egsmith.experiment import tables
from egsmith.experiment.files import AnyExperiment, TablePart
from egsmith.experiment.inputs import for_corpus, in_corpus
from egsmith.experiment.tables import Table
from egsmith.io.relocation import Relocation
from egsmith.io.text import read_lines
from egsmith.options import shortened
from egsmith.recipe.shell_words import command_files

# Below these sizes of the features, starting another job costs more than it saves.
_BYTES_FOR_TWO_JOBS = 16e6
_BYTES_FOR_FOUR_JOBS = 64e6
_BYTES_PER_FURTHER_JOB = 500e6
_MOST_BYTES_PER_UTTERANCE = 1e6
_MOST_DEFAULT_JOBS = 200


def default_jobs(archive_bytes: int, utterances: int) -> int:
    """It follows neither the cores nor the products, since a change of `jobs` reruns every step."""
    # A subset of a corpus still points into the archives of the whole.
    feature_bytes = min(archive_bytes, utterances * _MOST_BYTES_PER_UTTERANCE)
    if feature_bytes < _BYTES_FOR_FOUR_JOBS:
        return 1 if feature_bytes < _BYTES_FOR_TWO_JOBS else 2
    return min(max(4, round(feature_bytes / _BYTES_PER_FURTHER_JOB)), _MOST_DEFAULT_JOBS)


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


class Sources:
    """The input files of a run, in named sets that steps depend on together.

    A source is a group of tables, a table that is read in place, or some small files. Of these,
    files that the run itself prepares are not watched: their readers wait for the job instead.
    Each corpus has groups of its own, such as `features_old`, so no other reruns its ingestion.
    """

    def __init__(self, experiment: AnyExperiment) -> None:
        self.experiment = experiment
        self.jobs: dict[str, int] = {}
        """For each corpus, the most jobs that ingest one of its groups."""
        self.corpus_of: dict[str, str] = {}
        """That of each group."""
        self._experiments: dict[str, AnyExperiment] = {}
        self.parts: dict[str, list[TablePart]] = {}
        self.groups: dict[str, dict[Table, list[TablePart]]] = {}
        """The files of each table that is ingested."""
        self.of_tables: list[str] = []
        """The sources that are tables, or groups of them."""
        self.rewritten: set[str] = set()
        """The files that a trainer writes again."""
        self._given = functools.cache(self._find_given)
        self.watched = functools.cache(lambda source: watch(experiment.root, self._given(source)))
        self._measure = functools.cache(lambda name, _: watch(experiment.root, self.parts[name]))

    def add_corpus(self, corpus: str, experiment: AnyExperiment, jobs: int | None) -> None:
        """Without `corpora`, a run's only one has the name ""."""
        self._experiments[corpus] = experiment
        self.ingest(corpus, tables.features, tables.SHARED)
        features = self.watched(for_corpus(tables.FEATURES, corpus))
        self.jobs[corpus] = jobs or default_jobs(features.size, features.entries)

    def of_all_corpora(self, name: str) -> list[str]:
        """The sources that a name stands for. That of a group is for each corpus's own."""
        own = (for_corpus(name, corpus) for corpus in self.jobs)
        return [name] if name in self.parts else [each for each in own if each in self.parts]

    def _find_given(self, source: str) -> list[TablePart]:
        is_promised = functools.cache(self.experiment.is_promised)
        return [part for part in self.parts[source] if not is_promised(os.path.dirname(part.name))]

    def measured(self, source: str) -> Watched:
        """For its size: with the prepared files, as far as they exist by now."""
        if len(self._given(source)) == len(self.parts[source]):
            return self.watched(source)
        return self._measure(source, stamp(self.experiment.root / self.parts[source][0].name))

    def ingest(self, corpus: str, table: Table, known: Iterable[Table]) -> None:
        """Add a table that is needed. All of its group goes in, whichever products read them."""
        group, experiment = for_corpus(str(table.group), corpus), self._experiments[corpus]
        with in_corpus(corpus):
            if group not in self.groups:
                found = {each: each.find(experiment) for each in known if each.group == table.group}
                self.groups[group] = {each: parts for each, parts in found.items() if parts}
                self.corpus_of[group] = corpus
                self.add_table(group, [part for parts in found.values() for part in parts])
            if table not in self.groups[group]:
                raise OptionError(f"inputs: {table.key} is needed, but not given")

    def add_table(self, source: str, parts: list[TablePart]) -> None:
        self.parts[source] = parts
        self.of_tables.append(source)

    def add_files(self, source: str, files: Iterable[Path | TablePart]) -> None:
        self.parts[source] = [
            TablePart(str(file), False) if isinstance(file, Path) else file
            for file in {str(file): file for file in files}.values()
        ]

    def ingest_jobs(self, group: str) -> int:
        """No more jobs than there are files to share out, unless one is a script."""
        jobs = self.jobs[self.corpus_of[group]]
        if any(part.is_script for part in self.parts[group]):
            return jobs
        return min(jobs, max(map(len, self.groups[group].values())))

    def files(self) -> list[str]:
        """All that exist."""
        return sorted({name for source in self.parts for name in self.watched(source).files})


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

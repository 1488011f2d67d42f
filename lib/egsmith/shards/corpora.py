"""Joining several corpora into one catalog.

Each is ingested and selected by itself. In the catalog, an utterance then has the key
`CORPUS/UTTERANCE`, so the keys of two corpora cannot collide, and those of each lie together.
A run without `corpora` has one corpus, whose name is empty and whose keys stay as they are.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from egsmith.experiment import tables
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.experiment.speakers import Keys, read_key_map
from egsmith.experiment.tables import Table
from egsmith.shards import layout
from egsmith.shards.files import JOBS_PER_CORPUS, TableIndex, index_path
from egsmith.shards.selection import Selection
from egsmith.shards.skips import Skip


@dataclass(frozen=True)
class StoredCorpus:
    """What a catalog records of a corpus."""

    name: str = ""
    weight: float = 1.0
    feature_shards: int = 0

    @property
    def prefix(self) -> str:
        return f"{self.name}/" if self.name else ""

    def with_prefix(self, keys: Keys) -> Keys:
        prefix = self.prefix.encode()
        return np.char.add(prefix, keys) if prefix else keys

    def without_prefix(self, keys: Keys) -> Keys:
        size = len(self.prefix)
        return np.array([key[size:] for key in keys.tolist()], np.bytes_) if size else keys

    def rows(self, keys: Keys) -> slice:
        """Where its keys are among sorted ones."""
        if not self.name:
            return slice(0, len(keys))
        # The character 0 comes next after the slash.
        bounds = np.array([self.prefix, f"{self.name}0"], np.bytes_)
        return slice(*np.searchsorted(keys, bounds).tolist())

    def own(self, skips: Iterable[Skip]) -> list[Skip]:
        return [skip for skip in skips if skip.utterance.startswith(self.prefix)]


class IngestedCorpus(NamedTuple):
    """What the selection is told of a corpus."""

    name: str
    weight: float
    inputs: Inputs
    labels: list[Table]
    """The tables in which its utterances need an entry, beside those of their features."""
    shards: list[tuple[Table, int]]
    """The number of shards of each table that was ingested."""

    def stored(self) -> StoredCorpus:
        return StoredCorpus(self.name, self.weight, dict(self.shards)[tables.features])


def load_index(folder: Path, corpus: str, number: int, table: str, shards: int) -> TableIndex:
    """That of a table of the catalog's corpus `number`, from the shards under `folder`."""
    own = layout.shards_of(corpus, folder)
    paths = (index_path(own, table, job + 1) for job in range(shards))
    index = TableIndex.merge([TableIndex.load(path) for path in paths])
    index.places["job"] += number * JOBS_PER_CORPUS
    return index


def features_index(folder: Path, corpora: Sequence[StoredCorpus]) -> TableIndex:
    """Of all entries of their `feats.scp`, under the catalog's keys."""
    indexes = [
        load_index(folder, each.name, number, tables.features.name, each.feature_shards)
        for number, each in enumerate(corpora)
    ]
    if len(corpora) == 1 and not corpora[0].name:
        return indexes[0]
    return TableIndex(
        np.concatenate([c.with_prefix(i.keys) for c, i in zip(corpora, indexes, strict=True)]),
        np.concatenate([each.places for each in indexes]),
        np.concatenate([each.shapes for each in indexes]),
        [],
    )


def read_speakers(corpora: Sequence[IngestedCorpus]) -> tuple[Keys, Keys]:
    """The `utt2spk` of all of them. Speakers get the prefix too, so no two corpora share one."""
    maps = [
        map(each.stored().with_prefix, read_key_map(Experiment(each.inputs), "utt2spk"))
        for each in corpora
    ]
    utterances, speakers = map(np.concatenate, zip(*maps, strict=True))
    return utterances, speakers


def join_selections(
    corpora: Sequence[StoredCorpus],
    selections: Sequence[Selection],
    sources: Sequence[dict[str, list[str]]],
) -> tuple[Selection, dict[str, list[str]]]:
    """One selection, and one list of the input files of each table, from those of each corpus.

    Where a corpus lacks a table that another has, its rows have places of job 0 there.
    """
    if not corpora[0].name:
        return selections[0], sources[0]
    keys = [c.with_prefix(s.utterances["key"]) for c, s in zip(corpora, selections, strict=True)]
    fields: dict[str, Any] = {}
    for kind in (each.utterances.dtype for each in selections):
        fields |= {name: kind[name] for name in kind.names or ()}
    fields["key"] = np.result_type(*keys)
    parts: list[NDArray[Any]] = []
    files: dict[str, list[str]] = {}
    for selection, own_keys, own_files in zip(selections, keys, sources, strict=True):
        parts.append(rows := np.zeros(len(own_keys), list(fields.items())))
        for name in selection.utterances.dtype.names or ():
            rows[name] = own_keys if name == "key" else selection.utterances[name]
        for table, names in own_files.items():
            rows[table]["source"] += len(files.setdefault(table, []))
            files[table] += names
    skips = (
        [skip._replace(utterance=corpus.prefix + skip.utterance) for skip in each.skips]
        for corpus, each in zip(corpora, selections, strict=True)
    )
    return Selection(np.concatenate(parts), sorted(itertools.chain(*skips))), files

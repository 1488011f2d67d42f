"""Joining the tables by key: each utterance is either used, or skipped with a reason."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Bools, Int64s
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.examples.lengths import LengthRule
from egsmith.experiment import tables
from egsmith.experiment.files import AnyExperiment
from egsmith.experiment.speakers import Keys, find_sorted, is_by_speaker, read_key_map
from egsmith.experiment.tables import Table
from egsmith.features.plan import Plan
from egsmith.io.text import decode_text
from egsmith.shards.files import PLACE, TableIndex
from egsmith.shards.skips import Skip, check_skips

NOT_ALIGNED = "these features are not the ones that the labels were made from"

_EDGE_FRAMES = 2
"""By which two kinds of features of one recording may differ."""


@dataclass(frozen=True)
class Selection:
    utterances: NDArray[Any]
    """Sorted by key. Its fields are `key`, `frames`, `labels`, and a `PLACE` for each table."""
    skips: list[Skip]
    tolerated: tuple[str, ...] = ()
    """The reasons for skipping that do not count toward `max-skipped`."""

    def check_skips(self, max_skipped: float) -> None:
        counted, used = self.counted_skips(), len(self.utterances)
        if used:
            check_skips(counted, used + len(self.skips) - len(counted), max_skipped)
        else:
            check_skips(self.skips, 0, max_skipped)

    def with_counts(self, count: Callable[[str, int, int], int]) -> tuple[Self, Int64s]:
        """The utterances that give any examples, and how many each gives.

        `count` takes an utterance's key, frames and labels. It may raise to have it skipped.
        """
        counts, skips = np.zeros(len(self.utterances), np.int64), list(self.skips)
        rows = self.utterances[["key", "frames", "labels"]].tolist()
        for number, (key, frames, labels) in enumerate(rows):
            name = decode_text(key)
            try:
                counts[number] = count(name, frames, labels)
            except UnusableUtteranceError as error:
                skips.append(Skip(name, error.reason, f"utterance {name}: {error}"))
        kept = replace(self, utterances=self.utterances[counts > 0], skips=sorted(skips))
        return kept, counts[counts > 0]

    def counted_skips(self) -> list[Skip]:
        return [skip for skip in self.skips if skip.reason not in self.tolerated]


def select(
    experiment: AnyExperiment, plan: Plan, indexes: Mapping[Table, TableIndex], lengths: LengthRule
) -> Selection:
    """Join the features with the plan's tables, for every utterance in `feats.scp` or `utt2spk`."""
    listed, speakers = read_key_map(experiment, "utt2spk")
    others = [table for name in plan.tables for table in indexes if table.name == name]
    join = _Join(np.union1d(indexes[tables.features].keys, listed), indexes)
    join.attach(tables.features, join.keys)
    _check_dimension(join, tables.features, plan.stored_dim)
    speaker_entries = find_sorted(listed, join.keys)
    utt2spk = experiment.directory("data") / "utt2spk"
    join.skip(speaker_entries < 0, "no speaker", lambda u: f"{utt2spk}: has no {join.name(u)}")
    speaker_of_key = np.append(speakers, b"")[speaker_entries]
    for table in others:
        by_speaker = is_by_speaker(table, indexes[table].keys, listed, speakers)
        join.attach(table, speaker_of_key if by_speaker else join.keys)
    labels = [table for table in others if table.kind.is_labels]
    for table in labels:
        _check_lengths(join, table, lengths)
        if table.kind.has_dimension:
            _check_dimension(join, table, plan.num_pdfs)
    if plan.ivector_dim:
        _check_dimension(join, tables.ivectors, plan.ivector_dim)
        _check_ivector_count(join, plan.ivector_period, lengths)
    if plan.speaker_dim:
        _check_dimension(join, tables.speaker_vectors, plan.speaker_dim)

    used = np.flatnonzero(join.usable)
    fields = [("key", join.keys.dtype), ("frames", np.int32), ("labels", np.int32)]
    utterances = np.zeros(len(used), fields + [(table.name, PLACE) for table in join.entries])
    utterances["key"] = join.keys[used]
    utterances["frames"] = join.rows(tables.features)[used]
    utterances["labels"] = join.rows(labels[0])[used] if labels else 0
    for table, entries in join.entries.items():
        utterances[table.name] = indexes[table].places[entries[used]]
    return Selection(utterances, sorted(join.skips))


def used_entries(experiment: AnyExperiment, table: Table, index: TableIndex, keys: Keys) -> Int64s:
    """The entry of a table that `select` gave each of these usable utterances."""
    if table.by_speaker:
        listed, speakers = read_key_map(experiment, "utt2spk")
        if is_by_speaker(table, index.keys, listed, speakers):
            keys = speakers[find_sorted(listed, keys)]
    return index.find(keys)


class _Join:
    def __init__(self, keys: Keys, indexes: Mapping[Table, TableIndex]) -> None:
        self.keys = keys
        self.indexes = indexes
        self.usable = np.ones(len(keys), np.bool_)
        self.entries: dict[Table, Int64s] = {}
        self.skips: list[Skip] = []

    def attach(self, table: Table, keys: Keys) -> None:
        """`keys` has that of each utterance's entry: its own, or its speaker's."""
        index = self.indexes[table]
        entries = index.find(keys)
        self.entries[table] = entries
        files = index.sources[0] + (" and the rest" if len(index.sources) > 1 else "")
        self.skip(
            entries < 0, f"no {table.noun}", lambda u: f"{files}: no entry for {self.name(u)}"
        )
        empty = self.rows(table) == 0
        self.skip(empty, f"empty {table.noun}", lambda u: f"{self.place(table, u)} is empty")

    def skip(self, which: Bools, reason: str, explain: Callable[[int], str]) -> None:
        for utterance in np.flatnonzero(which & self.usable).tolist():
            self.skips.append(Skip(decode_text(self.keys[utterance]), reason, explain(utterance)))
        self.usable &= ~which

    def rows(self, table: Table, axis: int = 0) -> Int64s:
        """The rows (or columns) of each utterance's value, and 0 where it has none."""
        return np.append(self.indexes[table].shapes[:, axis].astype(np.int64), 0)[
            self.entries[table]
        ]

    def name(self, utterance: int) -> str:
        return f"utterance {decode_text(self.keys[utterance])}"

    def source(self, table: Table, utterance: int) -> str:
        return self.indexes[table].source(self.entries[table][utterance])

    def place(self, table: Table, utterance: int) -> str:
        return f"{self.source(table, utterance)}: {self.name(utterance)}"


def _check_dimension(join: _Join, table: Table, expected: int) -> None:
    columns = join.rows(table, axis=1)
    for odd in np.flatnonzero(join.usable & (columns != expected))[:1].tolist():
        raise DataError(
            f"{join.place(table, odd)} has dimension {columns[odd]}, but the first has {expected}"
        )


def _check_lengths(join: _Join, table: Table, rule: LengthRule) -> None:
    frames, labels = join.rows(tables.features), join.rows(table)
    step = table.kind.subsampling(rule) if table.kind.subsampling else 1
    wrong = join.usable & rule.refuses_labels(frames, -(-labels // step))

    is_general = 2 * wrong.sum() > join.usable.sum()

    def explain(u: int) -> str:
        features = f"{frames[u]} frames in {join.source(tables.features, u)}"
        return f"{join.place(table, u)} has {labels[u]} {table.kind.unit}, but {features}"

    if is_general:
        ratio = float(np.median(frames[wrong] / labels[wrong]))
        rates = [rule.subsampling / step, *([1] if rule.allows_full_rate else [])]
        if not any(0.8 < ratio / rate < 1.25 for rate in rates):
            remedy = f"{rule.origin} call for one for {rates[0]:.2g}" if rule.origin else None
            raise DataError(
                f"{explain(int(wrong.argmax()))}; the {table.name.replace('_', ' ')} are at "
                f"another frame rate, with one label for {ratio:.2g} frames; "
                f"{remedy or _rate_remedy(table, ratio)}"
            )
    cause = f"; as most differ, {NOT_ALIGNED}" if is_general else ""
    join.skip(wrong, f"{table.noun} of the wrong length", lambda u: explain(u) + cause)


def _rate_remedy(table: Table, ratio: float) -> str:
    remedy = f"`{table.key}` under inputs must be at the frame rate of `data`"
    if table.kind.subsampling or ratio < 1.5:
        return remedy
    return f"{remedy}, except for nnet3 with `frame-subsampling-factor: {round(ratio)}`"


def _check_ivector_count(join: _Join, period: int, rule: LengthRule) -> None:
    frames, count = join.rows(tables.features), join.rows(tables.ivectors)
    # The tolerance is for single utterances, and would let a wrong period pass on short ones.
    is_off = join.usable & (abs(count * period - frames - period / 2) > period / 2 + _EDGE_FRAMES)
    if 2 * is_off.sum() > join.usable.sum():
        seen = round(float(np.median(frames[is_off] / (count[is_off] - 0.5))))
        if seen != period:
            odd = int(is_off.argmax())
            raise DataError(
                f"{join.place(tables.ivectors, odd)} has {count[odd]} iVectors for {frames[odd]} "
                f"frames, and most have one for every {seen}, but ivector_period is {period}"
            )
    join.skip(
        rule.refuses_ivectors(frames, count, period),
        "iVectors of the wrong length",
        lambda u: (
            f"{join.place(tables.ivectors, u)} has {count[u]} iVectors at period {period}, "
            f"but {frames[u]} frames"
        ),
    )

"""Walking a table of features beside other tables, whose values are found by key."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.io.codec import Codec
from egsmith.io.random_access import RandomAccessTable
from egsmith.io.tables import read_table, table_name
from egsmith.progress import tracked

T = TypeVar("T")
Features = TypeVar("Features", bound=Sized)

_log = logging.getLogger(__name__)


@dataclass
class UtteranceCounts:
    """What became of a join's utterances. `skipped` counts them by reason."""

    used: int = 0
    skipped: Counter[str] = field(default_factory=Counter)

    @property
    def total(self) -> int:
        return self.used + self.skipped.total()

    @property
    def reasons(self) -> str:
        """For the end of a message."""
        return "".join(f"; {reason}: {count}" for reason, count in sorted(self.skipped.items()))


FailurePolicy: TypeAlias = Callable[[UtteranceCounts], str | None]
"""Returns the cause for which a finished join fails, or None."""


def fail_if_none_used(counts: UtteranceCounts) -> str | None:
    if counts.used:
        return None
    return f"none of its {counts.total} utterances can be used{counts.reasons}"


class JoinedTable(Generic[T]):
    """A table in which each utterance needs a value."""

    def __init__(self, table: RandomAccessTable[T], noun: str, missing: str) -> None:
        self.name = table.name
        self._table = table
        self._noun = noun
        self._missing = missing
        self._fetched: dict[str, T | None] = {}

    def fetch(self, keys: Iterable[str]) -> None:
        self._fetched = {key: self._table.get(key) for key in keys}

    def require(self, key: str) -> T:
        value = self._fetched[key] if key in self._fetched else self._table.get(key)
        if value is None:
            cause = self._missing.format(noun=self._noun, table=self.name)
            raise UnusableUtteranceError(cause, f"no {self._noun}")
        return value


class TableJoin(contextlib.ExitStack[None]):
    """Use it as a context. At its end, failed pipes are reported, and then `policy` is applied."""

    def __init__(self, features: str, policy: FailurePolicy, *, root: Path | None = None) -> None:
        super().__init__()
        self.name = table_name(features)
        self.counts = UtteranceCounts()
        self._features = features
        self._policy = policy
        self._root = root
        self._joined: list[JoinedTable[Any]] = []
        self.push(self._apply_policy)

    def open(self, specifier: str, codec: Codec[T]) -> RandomAccessTable[T]:
        """A table that may lack utterances."""
        return self.enter_context(RandomAccessTable(specifier, codec, root=self._root))

    def attach(
        self, specifier: str, codec: Codec[T], noun: str, missing: str = "is not in {table}"
    ) -> JoinedTable[T]:
        """A table of `noun`s. `missing` is what is said of an utterance that has none."""
        table = JoinedTable(self.open(specifier, codec), noun, missing)
        self._joined.append(table)
        return table

    def walk(
        self, codec: Codec[Features], use: Callable[[str, Features], T], group_frames: int = 0
    ) -> Iterator[list[T]]:
        """Yield the results of `use(key, features)` for each group of utterances.

        One for which it raises UnusableUtteranceError is skipped with a warning. A group ends once
        it has `group_frames` frames, and is read table by table, which keeps each reader in the
        CPU's caches. Without `group_frames`, a value is read only when it is required.
        """
        for group in self._groups(codec, group_frames):
            if group_frames:
                for table in self._joined:
                    table.fetch(group)
            results = []
            for key, features in group.items():
                try:
                    results.append(use(key, features))
                except UnusableUtteranceError as error:
                    _log.warning("%s; skipping it", error)
                    self.counts.skipped[error.reason] += 1
            self.counts.used += len(results)
            if results:
                yield results

    def _groups(self, codec: Codec[Features], least_frames: int) -> Iterator[dict[str, Features]]:
        table = read_table(self._features, codec, root=self._root)
        self.callback(table.close)
        seen: set[str] = set()
        group: dict[str, Features] = {}
        frames = 0
        for key, features in tracked(table, "utterances"):
            if key in seen:
                raise DataError(f"{self.name}: the key {key} appears twice")
            seen.add(key)
            group[key] = features
            frames += len(features)
            if frames >= least_frames:
                yield group
                group = {}
                frames = 0
        yield group

    def _apply_policy(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and (cause := self._policy(self.counts)):
            raise DataError(f"{self.name}: {cause}")

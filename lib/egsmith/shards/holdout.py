"""Choosing utterances for validation, diagnostics and priors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int64s
from egsmith.errors import DataError
from egsmith.experiment.files import AnyExperiment
from egsmith.experiment.speakers import find_sorted, read_key_map
from egsmith.randomness import derive_key, permute
from egsmith.shards import migration
from egsmith.shards.catalog import share_by_weight
from egsmith.shards.stored import load_arrays, save_arrays

_LARGEST_HELD_OUT_SHARE = 0.1
_DEFAULT_TRAIN_SUBSET = 300


@dataclass(frozen=True)
class Holdout:
    """What each utterance of a catalog is for. The sets are the utterances' numbers."""

    examples: Int64s
    """How many each utterance gives, at most."""
    validation: Int64s
    train_subset: Int64s

    def save(self, path: Path) -> None:
        save_arrays(path, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_arrays(migration.stored_path(path)))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """That of several corpora, one after the other."""
        firsts = np.cumsum([0, *(len(part.examples) for part in parts[:-1])])
        placed = list(zip(firsts, parts, strict=True))
        return cls(
            np.concatenate([part.examples for part in parts]),
            np.concatenate([first + part.validation for first, part in placed]),
            np.concatenate([first + part.train_subset for first, part in placed]),
        )

    def training_examples(self) -> Int64s:
        counts = self.examples.copy()
        counts[self.validation] = 0
        return counts

    def share(self, job: int, jobs: int) -> Iterator[tuple[int, int, int]]:
        """A job's training utterances, each with the first and end numbers of its examples."""
        counts = self.training_examples()
        ends = np.cumsum(counts)
        for utterance in share_by_weight(counts, job, jobs):
            if counts[utterance]:
                yield utterance, int(ends[utterance] - counts[utterance]), int(ends[utterance])


def hold_out(
    experiment: AnyExperiment, keys: NDArray[np.bytes_], examples: Int64s, wanted: int, seed: int
) -> Holdout:
    validation = _choose_validation(experiment, keys, wanted, seed)
    training = np.setdiff1d(np.arange(len(examples)), validation)
    key = derive_key(seed, "training subset")
    subset = training[sample(len(training), wanted or _DEFAULT_TRAIN_SUBSET, key)]
    return Holdout(examples, validation, subset)


def sample(size: int, count: int, key: int) -> Int64s:
    """`count` of range(size), or all of it, in rising order."""
    return np.sort(permute(key, size, np.arange(min(count, size))))


def _choose_validation(
    experiment: AnyExperiment, keys: NDArray[np.bytes_], wanted: int, seed: int
) -> Int64s:
    """Utterances to hold out: at most `wanted` and a tenth of the corpus, but at least one.

    Copies of one recording, as `utt2uniq` lists them, are held out together or not at all.
    """
    if wanted == 0:
        return np.zeros(0, np.int64)
    origins = keys
    if experiment.has(experiment.directory("data") / "utt2uniq"):
        listed, listed_origins = read_key_map(experiment, "utt2uniq")
        entries = find_sorted(listed, keys)
        origins = np.where(entries >= 0, np.append(listed_origins, b"")[entries], keys)
    _, groups, sizes = np.unique(origins, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise DataError(
            f"{experiment.directory('data')}: has one usable recording, so none can be held out "
            "for validation; set num-utts-subset to 0"
        )
    order = permute(derive_key(seed, "validation"), len(sizes), np.arange(min(wanted, len(sizes))))
    limit = min(wanted, _LARGEST_HELD_OUT_SHARE * len(keys))
    count = max(1, int(np.searchsorted(np.cumsum(sizes[order]), limit, side="right")))
    return np.flatnonzero(np.isin(groups, order[:count]))

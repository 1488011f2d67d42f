"""Choosing utterances for validation, diagnostics and priors."""

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int64s
from egsmith.corpus.experiment import Experiment
from egsmith.corpus.selection import read_key_map
from egsmith.corpus.shards import find_sorted
from egsmith.errors import DataError
from egsmith.randomness import derive_key, permute

_LARGEST_HELD_OUT_SHARE = 0.1


def sample(size: int, count: int, key: int) -> Int64s:
    """`count` of range(size), or all of it, in rising order."""
    return np.sort(permute(key, size, np.arange(min(count, size))))


def choose_validation(
    experiment: Experiment, keys: NDArray[np.bytes_], wanted: int, seed: int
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

"""Which earlier utterances count for online CMVN, and the pass that sums them.

Kaldi normalizes the training set, the validation set and the training subset each on its own,
speaker by speaker, before it looks at any labels. So an utterance counts only within its set, and
one that a product skips still counts for training if it has features.
"""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Float64s, Int64s
from egsmith.experiment.files import AnyExperiment
from egsmith.experiment.speakers import find_sorted, read_key_map
from egsmith.features.online_cmvn import accumulate
from egsmith.io.matrices import MATRIX
from egsmith.progress import tracked
from egsmith.shards.catalog import Catalog
from egsmith.shards.files import Place, ShardReader, TableIndex
from egsmith.shards.histories import History, save_histories
from egsmith.shards.holdout import Holdout


def sum_histories(
    folder: Path, shards: Path, experiment: AnyExperiment, features: TableIndex, holdout: Holdout
) -> None:
    """Write the histories of the catalog in `folder`. `features` indexes the whole table."""
    listed, speaker_names = read_key_map(experiment, "utt2spk")
    entries = features.find(listed)
    is_spoken = (entries >= 0) & (features.shapes[entries, 0] > 0)
    keys = listed[is_spoken]
    places = features.places[entries[is_spoken]]
    speakers = np.unique(speaker_names[is_spoken], return_inverse=True)[1]

    with Catalog(folder) as catalog, contextlib.closing(ShardReader(shards)) as reader:
        dim = catalog.plan.stored_dim
        numbers = find_sorted(catalog.utterances["key"], keys)
        groups = 2 * speakers + np.isin(numbers, holdout.validation)
        subset = np.isin(numbers, holdout.train_subset)
        histories = itertools.chain(
            _running_sums(reader, places, groups, numbers, dim),
            _running_sums(reader, places[subset], speakers[subset], numbers[subset], dim),
        )
        save_histories(folder, histories, dim, catalog.fingerprint())


def _running_sums(
    reader: ShardReader, places: NDArray[Any], groups: Int64s, numbers: Int64s, dim: int
) -> Iterator[History]:
    """For each utterance whose number is not -1, the sum over those before it in its group."""
    remaining = np.bincount(groups)
    totals: dict[int, Float64s] = {}
    for entry in tracked(range(len(places)), "histories", len(places)):
        group = groups.item(entry)
        stats = totals.pop(group, np.zeros((2, dim + 1)))
        if numbers[entry] >= 0:
            yield numbers.item(entry), stats.copy()
        remaining[group] -= 1
        if remaining[group]:
            accumulate(stats, MATRIX.decode(reader.read("features", Place(*places.item(entry)))))
            totals[group] = stats

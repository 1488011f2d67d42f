"""Reading a buffer of frames from the shards: runs of them, each from one utterance."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Int32s, Int64s
from egsmith.corpus.catalog import Catalog
from egsmith.corpus.folded import FoldedCatalog
from egsmith.errors import DataError
from egsmith.io.matrices import INT_VECTOR
from egsmith.kernels import kernel
from egsmith.torch.batches import Labels, hard_labels, padded_labels


class Run(NamedTuple):
    """The frames of an utterance from `first` up to `end`."""

    utterance: int
    first: int
    end: int


def load_features(
    catalog: FoldedCatalog, runs: list[Run], left: int, right: int, features: Float32s
) -> None:
    """Fill `features` with the runs and their context."""
    row = 0
    for utterance, first, end in runs:
        length = catalog.frames.item(utterance)
        times = _clipped_range(first - left, end + right, length)
        catalog.write_input(utterance, times, features[row : row + len(times)])
        row += len(times)


def load_labels(catalog: Catalog, runs: list[Run], order: Int64s) -> Callable[[slice], Labels]:
    """Gives the labels of any stretch of `order`, which numbers the frames of the runs."""
    if "posteriors" not in catalog.plan.tables:
        ids, pdfs = _alignment(catalog, runs), np.array(catalog.plan.pdfs, np.int64)
        return lambda chosen: hard_labels(pdfs.take(ids.take(order[chosen])))
    parts = [catalog.labels(utterance).frames(first, end) for utterance, first, end in runs]
    bounds = np.cumsum(np.concatenate([[0], *(np.diff(part.bounds) for part in parts)]))
    starts, ends = bounds[order], bounds[1:][order]
    labels = np.concatenate([part.labels for part in parts])
    weights = np.concatenate([part.weights for part in parts])
    return lambda chosen: padded_labels(starts[chosen], ends[chosen], labels, weights)


def _alignment(catalog: Catalog, runs: list[Run]) -> Int32s:
    """The runs' transition-ids, decoded as one vector: it has 7 bytes, and then 5 for each."""
    parts = [catalog.stored("alignments", u)[7 + 5 * first : 7 + 5 * end] for u, first, end in runs]
    count = sum(run.end - run.first for run in runs)
    with contextlib.suppress(DataError):
        ids = INT_VECTOR.decode(b"".join([b"\0B\4", count.to_bytes(4, "little"), *parts]))
        if ids.min() >= 1 and ids.max() < len(catalog.plan.pdfs):
            return ids
    # One at a time, a fault is reported with its utterance.
    return np.concatenate([catalog.alignment(u)[first:end] for u, first, end in runs])


@kernel
def _clipped_range(first: int, end: int, length: int) -> Int64s:
    times = np.empty(end - first, np.int64)
    for i in range(len(times)):
        times[i] = min(max(first + i, 0), length - 1)
    return times

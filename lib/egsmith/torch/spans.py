"""Reading a buffer of frames from the shards: spans of them, each from one utterance."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from egsmith.arrays import Float32s, Int32s, Int64s
from egsmith.errors import DataError
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.matrices import INT_VECTOR
from egsmith.jit import kernel
from egsmith.shards.catalog import Catalog
from egsmith.shards.composed_transforms import ComposedCatalog
from egsmith.torch.batches import Labels, hard_labels, padded_labels

T = TypeVar("T")


class Span(NamedTuple):
    """The frames of an utterance from `first` up to `end`."""

    utterance: int
    first: int
    end: int


def load_features(
    catalog: ComposedCatalog, spans: list[Span], left: int, right: int, features: Float32s
) -> None:
    """Fill `features` with the spans and their context."""
    row = 0
    for utterance, first, end in spans:
        length = catalog.frames.item(utterance)
        times = _clipped_range(first - left, end + right, length)
        catalog.write_input(utterance, times, features[row : row + len(times)])
        row += len(times)


class LabelReader:
    """Reads the labels of successive buffers.

    Labels are stored packed, so only whole. Those of an utterance that goes on in the next buffer
    are therefore kept, or a long one would be unpacked again for each.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._pdfs = np.array(catalog.plan.pdfs, np.int64)
        self._alignments: dict[int, bytes] = {}
        self._posteriors: dict[int, Posteriors] = {}

    def load(self, spans: list[Span], order: Int64s) -> Callable[[slice], Labels]:
        """Returns the labels of any slice of `order`, which numbers the frames of the spans."""
        if "posteriors" not in self._catalog.plan.tables:
            ids = self._transition_ids(spans)
            return lambda chosen: hard_labels(self._pdfs.take(ids.take(order[chosen])))
        wholes = self._wholes(spans, self._catalog.labels, self._posteriors)
        parts = [whole.frames(span.first, span.end) for span, whole in wholes]
        bounds = np.cumsum(np.concatenate([[0], *(np.diff(part.bounds) for part in parts)]))
        starts, ends = bounds[order], bounds[1:][order]
        labels = np.concatenate([part.labels for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        return lambda chosen: padded_labels(starts[chosen], ends[chosen], labels, weights)

    def _transition_ids(self, spans: list[Span]) -> Int32s:
        """Those of all spans, decoded as one vector: it has 7 bytes, and then 5 for each."""
        catalog = self._catalog
        read = functools.partial(catalog.stored, "alignments")
        wholes = self._wholes(spans, read, self._alignments)
        parts = [whole[7 + 5 * span.first : 7 + 5 * span.end] for span, whole in wholes]
        count = sum(span.end - span.first for span in spans)
        with contextlib.suppress(DataError):
            ids = INT_VECTOR.decode(b"".join([b"\0B\4", count.to_bytes(4, "little"), *parts]))
            if ids.min() >= 1 and ids.max() < len(self._pdfs):
                return ids
        # One at a time, a fault is reported with its utterance.
        return np.concatenate([catalog.alignment(u)[first:end] for u, first, end in spans])

    def _wholes(
        self, spans: list[Span], read: Callable[[int], T], unfinished: dict[int, T]
    ) -> Iterator[tuple[Span, T]]:
        """Each span with the labels of its whole utterance."""
        for span in spans:
            utterance = span.utterance
            whole = unfinished.pop(utterance) if utterance in unfinished else read(utterance)
            if span.end < self._catalog.frames.item(utterance):
                unfinished[utterance] = whole
            yield span, whole


@kernel
def _clipped_range(first: int, end: int, length: int) -> Int64s:
    times = np.empty(end - first, np.int64)
    for i in range(len(times)):
        times[i] = min(max(first + i, 0), length - 1)
    return times

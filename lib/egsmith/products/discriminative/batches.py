"""Splitting a catalog's usual utterances a few at a time, and the others one by one.

Each stage runs for all of a batch before the next begins, so its code stays in the CPU's caches.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from egsmith.arrays import Float32s
from egsmith.examples.discriminative.usual import EncodedSplit, UsualSplitter
from egsmith.shards.catalog import Catalog

_BATCH = 16


class UsualUtterance(NamedTuple):
    split: EncodedSplit
    features: Float32s | None
    """Of the gradient's rows, if there are any."""


def split_usual(
    catalog: Catalog, splitter: UsualSplitter, utterances: Iterable[int]
) -> Iterator[tuple[int, UsualUtterance | None]]:
    """Each utterance in turn, with None if it is left to `Splitter`."""
    remaining = iter(utterances)
    while batch := list(islice(remaining, _BATCH)):
        short = [each for each in batch if catalog.frames.item(each) <= splitter.most_frames]
        alignments = [catalog.alignment(utterance) for utterance in short]
        splits = [
            splitter.split(catalog.stored("lattices", utterance), alignment)
            for utterance, alignment in zip(short, alignments, strict=True)
        ]
        usual = {}
        for utterance, split in zip(short, splits, strict=True):
            if split is not None:
                rows = split.gradient.rows
                features = catalog.network_input(utterance, rows) if len(rows) else None
                usual[utterance] = UsualUtterance(split, features)
        for utterance in batch:
            yield utterance, usual.get(utterance)

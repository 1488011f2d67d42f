"""Write the small example sets on which Kaldi's trainers measure progress and combine models."""

import logging
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from egsmith.arrays import Int64s
from egsmith.experiment.speakers import find_sorted
from egsmith.io.blocks import RecordBlock
from egsmith.io.options import ShuffleOptions
from egsmith.io.streams import shuffled, take
from egsmith.randomness import derive_key, permute
from egsmith.recipe.options import NO_QUOTA, Quota, SubsetQuotas
from egsmith.recipe.provenance.recording import retract
from egsmith.recipe.receipts import publish, write_receipt
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.layout import ProductFiles
from egsmith.steps.output_size import OutputSizes, Sizer
from egsmith.steps.shuffle import write_archive

_log = logging.getLogger(__name__)


SETS = ("valid_diagnostic", "train_diagnostic", "combine")
LISTS = ("valid_uttlist", "train_subset_uttlist")

_SPARE_SHARE = 0.125
"""Of a set's size: the further draws that are made in advance, to take the places of drops."""

DiagnosticMaker: TypeAlias = Callable[[Catalog, int, Int64s], RecordBlock]
"""Gives those examples of one utterance that have some rising numbers.

For one that is dropped it gives a record of no bytes. It may leave that out instead, and is then
asked again for each set.
"""


class _Draws:
    """The examples of some utterances in a random order. A set has the first that can be made."""

    def __init__(
        self, name: str, utterances: Int64s, counts: Int64s, wanted: int, seed: int
    ) -> None:
        """`counts` has the examples of each of `utterances`."""
        self.name, self.key = name, derive_key(seed, name)
        self._utterances = utterances
        self._ends = np.cumsum(counts)
        self._firsts = self._ends - counts
        self.available = int(counts.sum())
        self.wanted = min(wanted, self.available)

    def between(self, first: int, end: int) -> dict[int, Int64s]:
        """Those at these places in the order: for each utterance, their rising numbers in it."""
        places = np.arange(first, min(end, self.available))
        chosen = np.sort(permute(self.key, self.available, places))
        groups = np.split(chosen, np.searchsorted(chosen, self._ends))
        rows = zip(self._utterances.tolist(), groups, self._firsts, strict=False)
        return {utterance: group - start for utterance, group, start in rows if len(group)}


class _SharedMaker:
    """Makes at one time all that any set is likely to want of an utterance.

    Reading an utterance, and supervising it, cost the same however few examples are taken.
    """

    def __init__(self, make: Callable[[int, Int64s], RecordBlock], sets: list[_Draws]) -> None:
        self._make = make
        self._likely = [
            draws.between(0, draws.wanted + math.ceil(_SPARE_SHARE * draws.wanted))
            for draws in sets
        ]
        self._made: dict[int, tuple[Int64s, RecordBlock]] = {}

    def __call__(self, utterance: int, numbers: Int64s) -> RecordBlock:
        """The examples of these numbers, without those that are dropped."""
        if utterance not in self._made:
            likely = (each.get(utterance, numbers) for each in self._likely)
            listed = np.unique(np.concatenate([numbers, *likely]))
            self._made[utterance] = listed, self._make(utterance, listed)
        listed, block = self._made[utterance]
        places = find_sorted(listed, numbers)
        if len(block) < len(listed) or places.min() < 0:
            block = self._make(utterance, numbers)
            places = np.arange(len(block))
        return take(block, places[block.bounds[places] < block.bounds[places + 1]])


def run(
    files: ProductFiles,
    section: str,
    *,
    make: DiagnosticMaker,
    size: Sizer,
    single_frames: bool,
    quotas: SubsetQuotas,
    index_under: str | None,
    seed: int,
) -> None:
    catalog = Catalog(files.work, for_diagnostics=True)
    holdout = Holdout.load(files.holdout)
    sizes = OutputSizes(section, catalog.plan, catalog.frames)
    sizes.subsets(holdout, size, quotas, single_frames=single_frames)
    retract(files.name)
    examples = catalog.frames.astype(np.int64) if single_frames else holdout.examples
    frames_each = catalog.frames.sum(dtype=np.int64) / examples.sum()

    def draws(name: str, utterances: Int64s, quota: Quota) -> _Draws:
        return _Draws(name, utterances, examples[utterances], quota.examples(frames_each), seed)

    valid, train = holdout.validation, holdout.train_subset
    sets = [
        [draws("valid_diagnostic", valid, quotas.diagnostic)],
        [draws("train_diagnostic", train, quotas.diagnostic)],
    ]
    if quotas.train_combine != NO_QUOTA:
        of_valid = draws("valid_combine", valid, quotas.valid_combine)
        sets.append([of_valid, draws("train_combine", train, quotas.train_combine)])
    maker = _SharedMaker(partial(make, catalog), [part for parts in sets for part in parts])
    records = []
    for name, parts in zip(SETS, sets, strict=False):
        blocks = (
            block
            for part in parts
            for block in shuffled(_drawn(files.name, part, maker), ShuffleOptions(srand=part.key))
        )
        records += write_archive(Path(files.name, f"{name}.{files.stem}"), blocks, index_under)
    for name, utterances in zip(LISTS, (valid, train), strict=True):
        keys = "".join(f"{catalog.key(utterance)}\n" for utterance in utterances)
        records.append(publish(Path(files.name, name), keys))
    write_receipt(files.subsets_receipt, records)


def _drawn(product: str, draws: _Draws, maker: _SharedMaker) -> Iterator[RecordBlock]:
    """Others take the places of any examples that are dropped, while there are others."""
    wanted, available = draws.wanted, draws.available
    tried = made = 0
    while made < wanted and tried < available:
        first, tried = tried, tried + wanted - made
        for utterance, numbers in draws.between(first, tried).items():
            block = maker(utterance, numbers)
            made += len(block)
            yield block
    if made < wanted:
        _log.warning(
            "%s: %s has %d examples, not %d: %d of the %d in its utterances were dropped",
            *(product, draws.name, made, wanted, available - made, available),
        )

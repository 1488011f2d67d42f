"""Write the small example sets on which Kaldi's trainers measure progress and combine models."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np

from egsmith.arrays import Int64s
from egsmith.io.blocks import RecordBlock
from egsmith.io.options import ShuffleOptions
from egsmith.io.streams import shuffled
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

DiagnosticMaker: TypeAlias = Callable[[Catalog, int, Int64s], RecordBlock]
"""Gives those examples of one utterance that have some numbers."""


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

    def drawn(name: str, utterances: Int64s, wanted: int) -> Iterator[RecordBlock]:
        """Others take the places of any examples that are dropped, while there are others."""
        ends = np.cumsum(examples[utterances])
        available = int(examples[utterances].sum())
        wanted = min(wanted, available)
        tried = made = 0
        while made < wanted and tried < available:
            draws = np.arange(tried, min(tried + wanted - made, available))
            tried += len(draws)
            chosen = np.sort(permute(derive_key(seed, name), available, draws))
            groups = np.split(chosen, np.searchsorted(chosen, ends))
            for utterance, group, end in zip(utterances.tolist(), groups, ends, strict=False):
                if len(group):
                    block = make(catalog, utterance, group - (end - examples[utterance]))
                    made += len(block)
                    yield block
        if made < wanted:
            _log.warning(
                "%s: %s has %d examples, not %d: %d of the %d in its utterances were dropped",
                *(files.name, name, made, wanted, available - made, available),
            )

    def subset(name: str, utterances: Int64s, quota: Quota) -> Iterator[RecordBlock]:
        blocks = drawn(name, utterances, quota.examples(frames_each))
        return shuffled(blocks, ShuffleOptions(srand=derive_key(seed, name)))

    valid, train = holdout.validation, holdout.train_subset
    sets = (
        [subset("valid_diagnostic", valid, quotas.diagnostic)],
        [subset("train_diagnostic", train, quotas.diagnostic)],
        [
            subset("valid_combine", valid, quotas.valid_combine),
            subset("train_combine", train, quotas.train_combine),
        ],
    )
    records = []
    names = SETS[:2] if quotas.train_combine == NO_QUOTA else SETS
    for name, parts in zip(names, sets, strict=False):
        blocks = (block for part in parts for block in part)
        records += write_archive(Path(files.name, f"{name}.{files.stem}"), blocks, index_under)
    for name, utterances in zip(LISTS, (valid, train), strict=True):
        keys = "".join(f"{catalog.key(utterance)}\n" for utterance in utterances)
        records.append(publish(Path(files.name, name), keys))
    write_receipt(files.subsets_receipt, records)

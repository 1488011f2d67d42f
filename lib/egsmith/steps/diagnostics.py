"""Write the small example sets on which Kaldi's trainers measure progress and combine models."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from egsmith.arrays import Int64s
from egsmith.io.blocks import RecordBlock
from egsmith.io.options import ShuffleOptions
from egsmith.io.streams import shuffled
from egsmith.randomness import derive_key, permute
from egsmith.recipe.calls import Call
from egsmith.recipe.provenance.recording import retract
from egsmith.recipe.receipts import publish, write_receipt
from egsmith.recipe.sizes import Quota, SubsetQuotas
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.steps.gather import write_archive
from egsmith.steps.output_size import OutputSizes

_log = logging.getLogger(__name__)


def run(
    product: str,
    section: str,
    *,
    stem: str,
    make: Call,
    size: Call,
    single_frames: bool,
    quotas: SubsetQuotas,
    index_under: str | None,
    seed: int,
) -> None:
    catalog = Catalog(layout.folder(product), for_diagnostics=True)
    holdout = Holdout.load(layout.holdout(product))
    sizes = OutputSizes(section, catalog.plan, catalog.frames)
    sizes.subsets(holdout, size, quotas, single_frames=single_frames)
    retract(product)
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
                *(product, name, made, wanted, available - made, available),
            )

    def subset(name: str, utterances: Int64s, quota: Quota) -> Iterator[RecordBlock]:
        blocks = drawn(name, utterances, quota.examples(frames_each))
        return shuffled(blocks, ShuffleOptions(srand=derive_key(seed, name)))

    valid, train = holdout.validation, holdout.train_subset
    sets = {
        "valid_diagnostic": [subset("valid_diagnostic", valid, quotas.diagnostic)],
        "train_diagnostic": [subset("train_diagnostic", train, quotas.diagnostic)],
        "combine": [
            subset("valid_combine", valid, quotas.valid_combine),
            subset("train_combine", train, quotas.train_combine),
        ],
    }
    files = []
    for name, parts in sets.items():
        blocks = (block for part in parts for block in part)
        files += write_archive(Path(product, f"{name}.{stem}"), blocks, index_under)
    for name, utterances in (("valid_uttlist", valid), ("train_subset_uttlist", train)):
        keys = "".join(f"{catalog.key(utterance)}\n" for utterance in utterances)
        files.append(publish(Path(product, name), keys))
    write_receipt(layout.receipt(product, "subsets"), files)

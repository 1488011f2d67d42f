"""Write the small example sets on which Kaldi's trainers measure progress and combine models."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from egsmith.arrays import Int64s
from egsmith.corpus.catalog import Catalog
from egsmith.corpus.holdout import Holdout, sample
from egsmith.io.blocks import RecordBlock
from egsmith.io.options import ShuffleOptions
from egsmith.io.streams import shuffled
from egsmith.randomness import derive_key
from egsmith.recipe import layout
from egsmith.recipe.calls import Call
from egsmith.recipe.config import DiagnosticOptions
from egsmith.recipe.provenance.recording import retract
from egsmith.recipe.receipts import publish, write_receipt
from egsmith.steps.gather import write_archive
from egsmith.steps.output_size import OutputSizes


def run(
    product: str,
    section: str,
    *,
    stem: str,
    make: Call,
    size: Call,
    single_frames: bool,
    options: DiagnosticOptions,
    index_under: str | None,
    seed: int,
) -> None:
    catalog = Catalog(layout.folder(product))
    holdout = Holdout.load(layout.holdout(product))
    sizes = OutputSizes(section, catalog.plan, catalog.frames)
    sizes.subsets(holdout, size, options, single_frames=single_frames)
    retract(product)
    examples = catalog.frames.astype(np.int64) if single_frames else holdout.examples
    frames_each = catalog.frames.sum(dtype=np.int64) / examples.sum()

    def subset(name: str, utterances: Int64s, wanted_frames: int) -> Iterator[RecordBlock]:
        key = derive_key(seed, name)
        ends = np.cumsum(examples[utterances])
        count = int(np.ceil(wanted_frames / frames_each))
        chosen = sample(int(examples[utterances].sum()), count, key)
        groups = np.split(chosen, np.searchsorted(chosen, ends))
        blocks = (
            make(catalog, utterance, group - (end - examples[utterance]))
            for utterance, group, end in zip(utterances.tolist(), groups, ends, strict=False)
            if len(group)
        )
        return shuffled(blocks, ShuffleOptions(srand=key))

    valid, train = holdout.validation, holdout.train_subset
    sets = {
        "valid_diagnostic": subset("valid_diagnostic", valid, options.num_frames_diagnostic),
        "train_diagnostic": subset("train_diagnostic", train, options.num_frames_diagnostic),
        "combine": itertools.chain(
            subset("valid_combine", valid, options.num_valid_frames_combine),
            subset("train_combine", train, options.num_train_frames_combine),
        ),
    }
    files = []
    for name, blocks in sets.items():
        files += write_archive(Path(product, f"{name}.{stem}"), blocks, index_under)
    for name, utterances in (("valid_uttlist", valid), ("train_subset_uttlist", train)):
        keys = "".join(f"{catalog.key(utterance)}\n" for utterance in utterances)
        files.append(publish(Path(product, name), keys))
    write_receipt(layout.receipt(product, "subsets"), files)

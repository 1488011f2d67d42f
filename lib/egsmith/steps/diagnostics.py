"""Write the small example sets on which Kaldi's trainers measure progress and combine models."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from egsmith.arrays import Int64s
from egsmith.corpus.catalog import Catalog
from egsmith.corpus.holdout import sample
from egsmith.examples.frames.building import build_examples
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.io.blocks import RecordBlock
from egsmith.io.options import ShuffleOptions
from egsmith.io.streams import shuffled, take
from egsmith.randomness import derive_key
from egsmith.recipe import layout
from egsmith.recipe.config import DiagnosticOptions
from egsmith.recipe.layout import Product
from egsmith.recipe.provenance.recording import retract
from egsmith.recipe.receipts import publish, write_receipt
from egsmith.steps.gather import write_archive
from egsmith.steps.makers import frame_options, make_chunks
from egsmith.steps.output_size import OutputSizes
from egsmith.steps.roles import Roles

_Maker = Callable[[int, Int64s], RecordBlock]
"""Gives some of an utterance's examples, by their numbers within it."""


def frames(options: DiagnosticOptions, seed: int) -> None:
    """As in Kaldi, these examples have one frame each, whatever `frames-per-eg` is."""
    catalog = Catalog(layout.folder("egs"))
    OutputSizes(catalog.plan, catalog.frames).frame_subsets(Roles.load("egs"), options)
    shape = frame_options(catalog)

    def make(utterance: int, starts: Int64s) -> RecordBlock:
        features, labels = catalog.features_with_ivectors(utterance), catalog.labels(utterance)
        key, vector = catalog.key(utterance), catalog.speaker_vector(utterance)
        return build_examples(
            features, labels, shape, keys=key, starts=starts, speaker_vector=vector
        )

    _write("egs", catalog, catalog.frames.astype(np.int64), make, options, seed, None)


def chunks(
    options: DiagnosticOptions,
    chunking: ChunkOptions,
    compress: bool,
    index_under: str | None,
    seed: int,
) -> None:
    catalog = Catalog(layout.folder("nnet3_egs"))
    sizes = OutputSizes(catalog.plan, catalog.frames)
    sizes.chunk_subsets(Roles.load("nnet3_egs"), options, chunking, compress)

    def make(utterance: int, numbers: Int64s) -> RecordBlock:
        return take(make_chunks(catalog, utterance, chunking, seed, compress=compress)[0], numbers)

    examples = Roles.load("nnet3_egs").examples
    _write("nnet3_egs", catalog, examples, make, options, seed, index_under)


def _write(
    product: Product,
    catalog: Catalog,
    examples: Int64s,
    make: _Maker,
    options: DiagnosticOptions,
    seed: int,
    index_under: str | None,
) -> None:
    retract(product)
    roles = Roles.load(product)
    frames_each = catalog.frames.sum(dtype=np.int64) / examples.sum()

    def subset(name: str, utterances: Int64s, wanted_frames: int) -> Iterator[RecordBlock]:
        key, ends = derive_key(seed, name), np.cumsum(examples[utterances])
        count = int(np.ceil(wanted_frames / frames_each))
        chosen = sample(int(examples[utterances].sum()), count, key)
        groups = np.split(chosen, np.searchsorted(chosen, ends))
        blocks = (
            make(utterance, group - (end - examples[utterance]))
            for utterance, group, end in zip(utterances.tolist(), groups, ends, strict=False)
            if len(group)
        )
        return shuffled(blocks, ShuffleOptions(srand=key))

    valid, train, diagnostic = roles.validation, roles.train_subset, options.num_frames_diagnostic
    sets = {
        "valid_diagnostic": subset("valid_diagnostic", valid, diagnostic),
        "train_diagnostic": subset("train_diagnostic", train, diagnostic),
        "combine": chain(
            subset("valid_combine", valid, options.num_valid_frames_combine),
            subset("train_combine", train, options.num_train_frames_combine),
        ),
    }
    files = []
    for name, blocks in sets.items():
        files += write_archive(Path(product, f"{name}.egs"), blocks, index_under)
    for name, utterances in (("valid_uttlist", valid), ("train_subset_uttlist", train)):
        keys = "".join(f"{catalog.key(utterance)}\n" for utterance in utterances)
        files.append(publish(Path(product, name), keys))
    write_receipt(layout.receipt(product, "subsets"), files)

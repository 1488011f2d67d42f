"""Decide which utterances a product uses, and list them in its catalog.

For `degs` this is the conversion to examples: a catalog row refers to an utterance's lattice,
alignment and feature rows, and the plan gives the context.
"""

import dataclasses
import logging
import os

import numpy as np

from egsmith.arrays import Int64s
from egsmith.corpus.catalog import Catalog, CatalogHeader, save_catalog
from egsmith.corpus.experiment import Experiment, Table
from egsmith.corpus.holdout import choose_validation, sample
from egsmith.corpus.options import Inputs
from egsmith.corpus.plan import Plan, load_transitions
from egsmith.corpus.selection import Keys, Selection, select
from egsmith.corpus.shards import TableIndex, index_path
from egsmith.corpus.skips import Skip, check_skips, count_reasons, write_skips
from egsmith.corpus.stored import load_document
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.examples.lengths import LengthRule
from egsmith.examples.nnet3.options import ChunkOptions, ToleranceOptions
from egsmith.hmm.paths import HmmPaths
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.text import decode_text
from egsmith.progress import tracked
from egsmith.randomness import derive_key
from egsmith.recipe import layout
from egsmith.recipe.layout import Product
from egsmith.steps.makers import chunk_plan
from egsmith.steps.roles import Roles

_log = logging.getLogger(__name__)

_DEFAULT_TRAIN_SUBSET = 300


def convert(inputs: Inputs, shards: dict[Table, int], max_skipped: float) -> None:
    header, selection = _join("degs", inputs, shards, LengthRule())
    _save("degs", header, selection, max_skipped)
    _check_alignments("degs", inputs)


def frames(
    inputs: Inputs,
    shards: dict[Table, int],
    max_skipped: float,
    frames_per_eg: int,
    held_out: int,
    seed: int,
) -> None:
    header, selection = _join("egs", inputs, shards, LengthRule())
    _save("egs", header, selection, max_skipped)
    _check_alignments("egs", inputs)
    examples = count_frame_examples(selection, frames_per_eg)
    _save_roles("egs", choose_roles(inputs, selection.utterances["key"], examples, held_out, seed))


def chunks(
    inputs: Inputs,
    shards: dict[Table, int],
    max_skipped: float,
    chunking: ChunkOptions,
    tolerances: ToleranceOptions,
    held_out: int,
    seed: int,
) -> None:
    header, selection = _join("nnet3_egs", inputs, shards, nnet3_lengths(chunking, tolerances))
    selection, examples = count_chunks(selection, chunking, seed)
    _save("nnet3_egs", header, selection, max_skipped)
    _check_alignments("nnet3_egs", inputs)
    roles = choose_roles(inputs, selection.utterances["key"], examples, held_out, seed)
    _save_roles("nnet3_egs", roles)


def nnet3_lengths(chunking: ChunkOptions, tolerances: ToleranceOptions) -> LengthRule:
    labels, ivectors = tolerances.targets_length_tolerance, tolerances.length_tolerance
    return LengthRule(chunking.frame_subsampling_factor, labels, ivectors)


def count_frame_examples(selection: Selection, frames_per_eg: int) -> Int64s:
    return -(-selection.utterances["frames"].astype(np.int64) // frames_per_eg)


def count_chunks(
    selection: Selection, options: ChunkOptions, seed: int
) -> tuple[Selection, Int64s]:
    """Drop the utterances that are too short for a chunk, and count the chunks of the rest."""
    utterances, skips = selection.utterances, list(selection.skips)
    counts = np.zeros(len(utterances), np.int64)
    for number, (key, length) in enumerate(utterances[["key", "frames"]].tolist()):
        name = decode_text(key)
        try:
            counts[number] = len(chunk_plan(name, length, options, seed).chunks)
        except UnusableUtteranceError as error:
            skips.append(Skip(name, error.reason, f"utterance {name}: {error}"))
    kept = dataclasses.replace(selection, utterances=utterances[counts > 0], skips=sorted(skips))
    return kept, counts[counts > 0]


def _join(
    product: Product, inputs: Inputs, shards: dict[Table, int], lengths: LengthRule
) -> tuple[CatalogHeader, Selection]:
    plan = load_document(layout.plan(product), Plan)
    tables: list[Table] = ["features", *plan.tables]
    indexes = {
        table: TableIndex.merge(
            [TableIndex.load(index_path(layout.SHARDS, table, j + 1)) for j in range(shards[table])]
        )
        for table in tables
    }
    sources = {str(table): index.sources for table, index in indexes.items()}
    header = CatalogHeader(plan, os.path.relpath(layout.SHARDS, layout.folder(product)), sources)
    return header, select(Experiment(inputs), plan, indexes, lengths)


def _save(product: Product, header: CatalogHeader, selection: Selection, limit: float) -> None:
    skips, used = selection.skips, len(selection.utterances)
    try:
        check_skips(skips, used, limit)
    except DataError as error:
        write_skips(layout.SKIPPED, {product: skips})
        raise DataError(f"{error}; see {layout.SKIPPED.absolute()}") from None
    for reason, count in count_reasons(skips).items():
        example = next(skip.detail for skip in skips if skip.reason == reason)
        _log.warning("%d skipped (%s), such as %s", count, reason, example)
    _log.info("using %d utterances, of %d frames", used, selection.utterances["frames"].sum())
    write_skips(layout.skips(product), {product: skips})
    save_catalog(layout.folder(product), header, selection.utterances)


def _check_alignments(product: Product, inputs: Inputs) -> None:
    """Ingestion knows no model, and no later step is sure to see every utterance."""
    with Catalog(layout.folder(product)) as catalog:
        if "alignments" not in catalog.plan.tables:
            return
        hmms = HmmPaths(load_transitions(Experiment(inputs)))
        for utterance in tracked(range(len(catalog)), "alignments", len(catalog)):
            alignment = INT_VECTOR.decode(catalog.stored("alignments", utterance))
            try:
                hmms.check_alignment(alignment)
            except DataError:
                with catalog.blame("alignments", utterance):
                    raise


def _save_roles(product: Product, roles: Roles) -> None:
    _log.info("holding out %d utterances for validation", len(roles.validation))
    roles.save(product)


def choose_roles(inputs: Inputs, keys: Keys, examples: Int64s, count: int, seed: int) -> Roles:
    validation = choose_validation(Experiment(inputs), keys, count, seed)
    training = np.setdiff1d(np.arange(len(examples)), validation)
    key = derive_key(seed, "training subset")
    subset = training[sample(len(training), count or _DEFAULT_TRAIN_SUBSET, key)]
    return Roles(examples, validation, subset)

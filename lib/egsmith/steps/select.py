"""From the shards to a product's catalog: its plan, the utterances that it uses, and its settings.

A row of the catalog refers to an utterance's labels and feature rows, and the plan gives the
context. So it is an example of a whole utterance, though nothing has been copied.
"""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from egsmith.arrays import Int32s, Int64s
from egsmith.errors import DataError
from egsmith.examples.lengths import LengthRule
from egsmith.experiment import tables
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.experiment.tables import Table
from egsmith.features.plan import Plan
from egsmith.hmm.paths import HmmPaths
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.codec import write_object
from egsmith.io.matrices import INT_VECTOR, VECTOR
from egsmith.progress import tracked
from egsmith.recipe.product import Planner
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog, CatalogHeader, save_catalog
from egsmith.shards.files import TableIndex, index_path
from egsmith.shards.holdout import hold_out
from egsmith.shards.layout import ProductFiles
from egsmith.shards.priors import LabelCounts
from egsmith.shards.selection import Selection, select
from egsmith.shards.skips import by_reason, listing_skips, write_skips
from egsmith.shards.stored import load_document, save_document, save_settings

_log = logging.getLogger(__name__)


Counter: TypeAlias = Callable[[Plan, Selection], tuple[Selection, Int64s]]
"""Gives how many examples each utterance has, at most. It may skip more utterances first."""


class Holding(NamedTuple):
    """How a product numbers its examples, and how many utterances it holds out."""

    count_examples: Counter
    held_out: int
    seed: int


def make_plan(files: ProductFiles, planner: Planner) -> None:
    plan, warnings = planner()
    _log.info("features: %s", plan.describe())
    for warning in warnings:
        _log.warning("%s", warning)
    save_document(files.plan, plan)


def make_catalog(
    files: ProductFiles,
    inputs: Inputs,
    model: Path | None,
    shards: list[tuple[Table, int]],
    lengths: LengthRule,
    max_skipped: float,
    holding: Holding | None,
) -> None:
    """`shards` has the number of shards of each table that was ingested for the product."""
    experiment, plan = Experiment(inputs), load_document(files.plan, Plan)
    counts = {table: count for table, count in shards if table.name in ("features", *plan.tables)}
    indexes = {table: merged_index(table, count) for table, count in counts.items()}
    selection = select(experiment, plan, indexes, lengths)
    if holding:
        selection, examples = holding.count_examples(plan, selection)
    sources = {table.name: index.sources for table, index in indexes.items()}
    del indexes  # They are as large as the catalog.
    header = CatalogHeader(
        plan, os.path.relpath(layout.SHARDS, files.work), sources, lengths=lengths
    )
    _save(files, header, selection, max_skipped)
    validation = np.zeros(0, np.int64)
    if holding:
        keys = selection.utterances["key"]
        holdout = hold_out(experiment, keys, examples, holding.held_out, holding.seed)
        validation = holdout.validation
    if plan.has_frame_labels:
        aligned = experiment.root / model if model and tables.alignments in counts else None
        _check_and_count_labels(files, aligned, set(validation.tolist()), lengths.subsampling)
    if holding:
        _log.info("holding out %d utterances for validation", len(validation))
        holdout.save(files.holdout)
        if plan.pipeline.needs_histories:
            features = merged_index(tables.features, counts[tables.features])
            with Catalog(files.work) as catalog:
                catalog.write_histories(experiment, features, validation, holdout.train_subset)


def store_settings(files: ProductFiles, settings: Callable[[], object], others: list[Path]) -> None:
    """Store what a dataset needs, beside the catalog, to make the examples from the shards.

    `others` are any files of the product's own rules that the dataset reads.
    """
    # The catalog's header has the checksum of its rows.
    paths = (files.plan, files.catalog_header, files.holdout, *others)
    save_settings(files.settings, settings(), [path.name for path in paths])


def merged_index(table: Table, shards: int) -> TableIndex:
    paths = (index_path(layout.SHARDS, table.name, job + 1) for job in range(shards))
    return TableIndex.merge([TableIndex.load(path) for path in paths])


def _save(files: ProductFiles, header: CatalogHeader, selection: Selection, limit: float) -> None:
    skips, used = selection.skips, len(selection.utterances)
    with listing_skips(files.name, skips):
        selection.check_skips(limit)
    for reason, count, example in by_reason(skips):
        _log.warning("%d skipped (%s), such as %s", count, reason, example)
    _log.info("using %d utterances, of %d frames", used, selection.utterances["frames"].sum())
    write_skips(files.skips, {files.name: skips})
    save_catalog(files.work, header, selection.utterances)


def _check_and_count_labels(
    files: ProductFiles, model: Path | None, held_out: set[int], factor: int
) -> None:
    """Ingestion knows no model, and no later step is sure to see every utterance.

    `model` is that of the alignments, if the labels are from those.
    """
    with Catalog(files.work) as catalog:
        plan = catalog.plan
        hmms = HmmPaths(read_transition_model(model)) if model else None
        pdfs = np.array(plan.pdfs, np.int32)
        counts = LabelCounts(plan.num_pdfs, factor)
        for utterance in tracked(range(len(catalog)), "labels", len(catalog)):
            labels = (
                pdfs[_alignment(catalog, hmms, utterance)] if hmms else catalog.labels(utterance)
            )
            if utterance not in held_out:
                counts.add(labels, catalog.frames.item(utterance))
    write_object(files.priors, VECTOR, counts.priors(), binary=False)


def _alignment(catalog: Catalog, hmms: HmmPaths, utterance: int) -> Int32s:
    alignment = INT_VECTOR.decode(catalog.stored("alignments", utterance))
    try:
        hmms.check_alignment(alignment)
    except DataError:
        with catalog.blame("alignments", utterance):
            raise
    return alignment

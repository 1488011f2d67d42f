"""From the shards to a product's catalog: its plan, the utterances that it uses, and its settings.

A row of the catalog refers to an utterance's labels and feature rows, and the plan gives the
context. So it is an example of a whole utterance, though nothing has been copied.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np

from egsmith.arrays import Int32s, Int64s
from egsmith.errors import DataError
from egsmith.examples.lengths import LengthRule
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import in_corpus
from egsmith.experiment.speakers import Keys
from egsmith.features.plan import Plan
from egsmith.features.planning import join_plans
from egsmith.hmm.paths import HmmPaths
from egsmith.hmm.posteriors import Posteriors
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.codec import write_object
from egsmith.io.matrices import INT_VECTOR, VECTOR
from egsmith.progress import tracked
from egsmith.recipe.product import Planner
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog, save_catalog
from egsmith.shards.corpora import (
    IngestedCorpus,
    StoredCorpus,
    join_selections,
    load_index,
    read_speakers,
)
from egsmith.shards.holdout import Holdout, hold_out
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


def plan_corpora(planners: Mapping[str, Planner]) -> tuple[Plan, list[str]]:
    """The plan for all corpora, and any warnings, from the planner of each."""
    plans, warnings = {}, []
    for corpus, planner in planners.items():
        with in_corpus(corpus):
            plans[corpus], own = planner()
        warnings += own
    return join_plans(plans), list(dict.fromkeys(warnings))


def make_plan(files: ProductFiles, planners: dict[str, Planner]) -> None:
    plan, warnings = plan_corpora(planners)
    _log.info("features: %s", plan.describe())
    for warning in warnings:
        _log.warning("%s", warning)
    save_document(files.plan, plan)


def make_catalog(
    files: ProductFiles,
    corpora: list[IngestedCorpus],
    model: Path | None,
    lengths: LengthRule,
    max_skipped: float,
    holding: Holding | None,
) -> None:
    """`model` is that of any alignments among the labels."""
    plan = load_document(files.plan, Plan)
    corpora = sorted(corpora, key=lambda corpus: corpus.stored().prefix)
    stored = tuple(corpus.stored() for corpus in corpora)
    selected = [_select(corpora, number, plan, lengths) for number in range(len(corpora))]
    selection, sources = join_selections(stored, *zip(*selected, strict=True))
    del selected  # With several corpora, it is as large as the catalog.
    if holding:
        selection, examples = holding.count_examples(plan, selection)
    _account_for_skips(files, stored, selection, max_skipped)
    save_catalog(files.work, selection.utterances, plan, sources, lengths, stored)
    validation = np.zeros(0, np.int64)
    if holding:
        keys = selection.utterances["key"]
        holdout = Holdout.join([_hold_out(each, keys, examples, holding) for each in corpora])
        validation = holdout.validation
    if plan.has_frame_labels:
        aligned = Path(corpora[0].inputs.root, model) if model and "alignments" in sources else None
        _check_and_count_labels(files, aligned, set(validation.tolist()), lengths.subsampling)
    if holding:
        _log.info("holding out %d utterances for validation", len(validation))
        holdout.save(files.holdout)
        if plan.pipeline.needs_histories:
            with Catalog(files.work) as catalog:
                catalog.write_histories(read_speakers(corpora), validation, holdout.train_subset)


def store_settings(files: ProductFiles, settings: Callable[[], object], others: list[Path]) -> None:
    """Store what a dataset needs, beside the catalog, to make the examples from the shards.

    `others` are any files of the product's own rules that the dataset reads.
    """
    # The catalog's header has the checksum of its rows.
    paths = (files.plan, files.catalog_header, files.holdout, *others)
    save_settings(files.settings, settings(), [path.name for path in paths])


def _select(
    corpora: list[IngestedCorpus], number: int, plan: Plan, lengths: LengthRule
) -> tuple[Selection, dict[str, list[str]]]:
    """That of one corpus, with the input files of each of its tables."""
    corpus = corpora[number]
    foreign = {
        table.name for each in corpora for table in each.labels if table not in corpus.labels
    }
    plan = msgspec.structs.replace(plan, tables=[t for t in plan.tables if t not in foreign])
    with in_corpus(corpus.name):
        indexes = {
            table: load_index(layout.SHARDS, corpus.name, number, table.name, count)
            for table, count in corpus.shards
            if table.name in ("features", *plan.tables)
        }
        selection = select(Experiment(corpus.inputs), plan, indexes, lengths)
    return selection, {table.name: index.sources for table, index in indexes.items()}


def _hold_out(corpus: IngestedCorpus, keys: Keys, examples: Int64s, holding: Holding) -> Holdout:
    """The same utterances as if the corpus were alone."""
    stored, experiment = corpus.stored(), Experiment(corpus.inputs)
    rows = stored.rows(keys)
    own = stored.without_prefix(keys[rows])
    with in_corpus(corpus.name):
        return hold_out(experiment, own, examples[rows], holding.held_out, holding.seed)


def _account_for_skips(
    files: ProductFiles, corpora: Sequence[StoredCorpus], selection: Selection, limit: float
) -> None:
    rows, skips, used = selection.utterances, selection.skips, len(selection.utterances)
    # The limit is for each, or a small corpus could be lost unnoticed beside a large one.
    for corpus in corpora:
        own = replace(selection, utterances=rows[corpus.rows(rows["key"])], skips=corpus.own(skips))
        with listing_skips(files.name, skips), in_corpus(corpus.name):
            own.check_skips(limit)
    for reason, count, example in by_reason(skips):
        _log.warning("%d skipped (%s), such as %s", count, reason, example)
    _log.info("using %d utterances, of %d frames", used, selection.utterances["frames"].sum())
    write_skips(files.skips, {files.name: skips})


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
            labels: Int32s | Posteriors | None = None
            if hmms and catalog.has("alignments", utterance):
                labels = pdfs[_alignment(catalog, hmms, utterance)]
            if labels is None or catalog.corpus(utterance).weight != 1:
                labels = catalog.labels(utterance)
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

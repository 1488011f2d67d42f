"""Decide which utterances a product uses, and list them in its catalog.

A row of the catalog refers to an utterance's labels and feature rows, and the plan gives the
context. So it is an example of a whole utterance, though nothing has been copied.
"""

import logging
import os

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError
from egsmith.examples.lengths import LengthRule
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.features.plan import Plan
from egsmith.features.planning import load_transitions
from egsmith.hmm.paths import HmmPaths
from egsmith.io.codec import write_object
from egsmith.io.matrices import INT_VECTOR, VECTOR
from egsmith.progress import tracked
from egsmith.recipe.calls import Call
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog, CatalogHeader, save_catalog
from egsmith.shards.files import TableIndex, index_path
from egsmith.shards.holdout import hold_out
from egsmith.shards.priors import LabelCounts
from egsmith.shards.selection import Selection, select
from egsmith.shards.skips import count_reasons, write_skips
from egsmith.shards.stored import load_document

_log = logging.getLogger(__name__)


def run(
    product: str,
    inputs: Inputs,
    shards: dict[str, int],
    lengths: LengthRule,
    max_skipped: float,
    *,
    count: Call | None = None,
    held_out: int = 0,
    seed: int = 0,
) -> None:
    """With `count`, it also numbers the examples, and holds some utterances out."""
    experiment = Experiment(inputs)
    plan = load_document(layout.plan(product), Plan)
    indexes = {table: merged_index(table, shards[table]) for table in ("features", *plan.tables)}
    selection = select(experiment, plan, indexes, lengths)
    if count:
        selection, examples = count(plan, selection)
    sources = {table: index.sources for table, index in indexes.items()}
    del indexes  # They are as large as the catalog.
    folder = os.path.relpath(layout.SHARDS, layout.folder(product))
    header = CatalogHeader(plan, folder, sources, lengths=lengths)
    _save(product, header, selection, max_skipped)
    validation = np.zeros(0, np.int64)
    if count:
        holdout = hold_out(experiment, selection.utterances["key"], examples, held_out, seed)
        validation = holdout.validation
    _check_and_count_labels(product, experiment, set(validation.tolist()), lengths.subsampling)
    if count:
        _log.info("holding out %d utterances for validation", len(validation))
        holdout.save(layout.holdout(product))
        if plan.pipeline.needs_histories:
            features = merged_index("features", shards["features"])
            with Catalog(layout.folder(product)) as catalog:
                catalog.write_histories(experiment, features, validation, holdout.train_subset)


def merged_index(table: str, shards: int) -> TableIndex:
    paths = (index_path(layout.SHARDS, table, job + 1) for job in range(shards))
    return TableIndex.merge([TableIndex.load(path) for path in paths])


def _save(product: str, header: CatalogHeader, selection: Selection, limit: float) -> None:
    skips, used = selection.skips, len(selection.utterances)
    try:
        selection.check_skips(limit)
    except DataError as error:
        write_skips(layout.SKIPPED, {product: skips})
        raise DataError(f"{error}; see {layout.SKIPPED.absolute()}") from None
    for reason, count in count_reasons(skips).items():
        example = next(skip.detail for skip in skips if skip.reason == reason)
        _log.warning("%d skipped (%s), such as %s", count, reason, example)
    _log.info("using %d utterances, of %d frames", used, selection.utterances["frames"].sum())
    write_skips(layout.skips(product), {product: skips})
    save_catalog(layout.folder(product), header, selection.utterances)


def _check_and_count_labels(
    product: str, experiment: Experiment, held_out: set[int], factor: int
) -> None:
    """Ingestion knows no model, and no later step is sure to see every utterance."""
    with Catalog(layout.folder(product)) as catalog:
        plan = catalog.plan
        if not plan.has_frame_labels:
            return
        hmms = HmmPaths(load_transitions(experiment)) if "alignments" in plan.tables else None
        pdfs = np.array(plan.pdfs, np.int32)
        counts = LabelCounts(plan.num_pdfs, factor)
        for utterance in tracked(range(len(catalog)), "labels", len(catalog)):
            labels = (
                pdfs[_alignment(catalog, hmms, utterance)] if hmms else catalog.labels(utterance)
            )
            if utterance not in held_out:
                counts.add(labels, catalog.frames.item(utterance))
    write_object(layout.priors(product), VECTOR, counts.priors(), binary=False)


def _alignment(catalog: Catalog, hmms: HmmPaths, utterance: int) -> Int32s:
    alignment = INT_VECTOR.decode(catalog.stored("alignments", utterance))
    try:
        hmms.check_alignment(alignment)
    except DataError:
        with catalog.blame("alignments", utterance):
            raise
    return alignment

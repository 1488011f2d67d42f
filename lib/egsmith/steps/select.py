"""Decide which utterances a product uses, and list them in its catalog.

A row of the catalog refers to an utterance's labels and feature rows, and the plan gives the
context. So it is an example of a whole utterance, though nothing has been copied.
"""

import logging
import os

from egsmith.corpus.catalog import Catalog, CatalogHeader, save_catalog
from egsmith.corpus.experiment import Experiment
from egsmith.corpus.holdout import hold_out
from egsmith.corpus.options import Inputs
from egsmith.corpus.plan import Plan
from egsmith.corpus.planning import load_transitions
from egsmith.corpus.selection import Selection, select
from egsmith.corpus.shards import TableIndex, index_path
from egsmith.corpus.skips import count_reasons, write_skips
from egsmith.corpus.speaker_past import sum_histories
from egsmith.corpus.stored import load_document
from egsmith.errors import DataError
from egsmith.examples.lengths import LengthRule
from egsmith.hmm.paths import HmmPaths
from egsmith.io.matrices import INT_VECTOR
from egsmith.progress import tracked
from egsmith.recipe import layout
from egsmith.recipe.calls import Call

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
    header = CatalogHeader(plan, os.path.relpath(layout.SHARDS, layout.folder(product)), sources)
    _save(product, header, selection, max_skipped)
    _check_alignments(product, inputs)
    if count:
        holdout = hold_out(experiment, selection.utterances["key"], examples, held_out, seed)
        _log.info("holding out %d utterances for validation", len(holdout.validation))
        holdout.save(layout.holdout(product))
        if plan.pipeline.needs_histories:
            features = merged_index("features", shards["features"])
            sum_histories(layout.folder(product), layout.SHARDS, experiment, features, holdout)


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


def _check_alignments(product: str, inputs: Inputs) -> None:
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

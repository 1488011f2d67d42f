"""End a run: list the skipped utterances, write the report, and last the manifest."""

import contextlib
import functools
import operator
from itertools import zip_longest
from pathlib import Path

import numpy as np

from egsmith.corpus.plan import Plan
from egsmith.corpus.skips import Skip, count_reasons, read_skips, write_skips
from egsmith.corpus.stored import load_arrays, load_document, map_rows, save_document
from egsmith.errors import DataError
from egsmith.io.sinks import write_file
from egsmith.recipe import layout
from egsmith.recipe.config import Config, Discriminative
from egsmith.recipe.job_logs import logged_warnings
from egsmith.recipe.layout import Product
from egsmith.recipe.manifest import Manifest, versions
from egsmith.recipe.provenance.inputs import input_files
from egsmith.recipe.provenance.records import read_orders
from egsmith.recipe.receipts import read_receipts
from egsmith.recipe.run import Run
from egsmith.report import facts
from egsmith.report.page import render_page
from egsmith.report.summary import summary_lines
from egsmith.steps.tallies import spill_tallies, split_tallies
from egsmith.version import VERSION

_WARNINGS_SHOWN = 10


def run(config: Config) -> None:
    recipe = Run(config)
    # Refuses to go on if the checksums may be of other bytes than the jobs read.
    unsteady = {Path(name) for name in input_files().unsteady}
    products = [product for product in config.products if product != "precondition"]
    skips = {product: read_skips(layout.skips(product)) for product in products}
    write_skips(layout.SKIPPED, {str(product): listed for product, listed in skips.items()})
    logs = [layout.log(job) for job in sorted(read_orders().jobs)]
    warnings = [line.removeprefix("egsmith ") for log in logs for line in logged_warnings(log)]
    result = layout.whole("precondition", "result", "json")
    splitting, updated = config.discriminative, config.precondition is not None
    gathered = facts.RunFacts(
        output_dir=config.output_dir,
        version=VERSION,
        products=[_product(recipe, product, skips[product]) for product in products],
        discriminative=_splitting(splitting, config.jobs) if splitting else None,
        precondition=load_document(result, facts.PreconditionFacts) if updated else None,
        warnings=warnings[:_WARNINGS_SHOWN],
        warning_count=len(warnings),
        usage=_usage(logs),
    )
    write_file(layout.REPORT, render_page(gathered))
    write_file(layout.SUMMARY, "".join(f"{line}\n" for line in summary_lines(gathered)))
    inputs = [f for f in read_receipts([layout.INPUT_CHECKSUMS]) if Path(f.path) not in unsteady]
    outputs = read_receipts(recipe.all_receipts())
    save_document(layout.MANIFEST, Manifest(config.to_mapping(), versions(), inputs, outputs))


def _product(recipe: Run, product: Product, skips: list[Skip]) -> facts.ProductFacts:
    config, plan = recipe.config, load_document(layout.plan(product), Plan)
    frames = map_rows(layout.catalog(product)[1])["frames"]
    if product == "degs":
        weights, lost, held_out = [t.label_weights for t in split_tallies(config.jobs)], 0, 0
    else:
        tallies = spill_tallies(product, config.jobs)
        weights, lost = [t.label_weights for t in tallies], sum(t.lost_frames for t in tallies)
        held_out = len(load_arrays(layout.whole(product, "roles"))["validation"])
    context = config.nnet3 if config.nnet3 and product == "nnet3_egs" else plan
    archives = read_receipts(layout.receipt(product, "archives", job) for job in recipe.jobs)
    return facts.ProductFacts(
        name=product,
        features=plan.describe(),
        left_context=context.left_context,
        right_context=context.right_context,
        utterances=len(frames),
        frames=int(frames.sum(dtype=np.int64)),
        validation_utterances=held_out,
        lost_frames=lost,
        skipped=count_reasons(skips),
        archives=[facts.ArchiveFacts(f.path, f.size, f.examples) for f in archives if f.examples],
        total_size=sum(file.size for file in read_receipts(recipe.all_receipts(product))),
        label_weights=np.sum(weights, axis=0).tolist(),
    )


def _splitting(options: Discriminative, jobs: int) -> facts.DiscriminativeFacts:
    tallies, plan = split_tallies(jobs), load_document(layout.plan("degs"), Plan)
    statistics = functools.reduce(operator.add, (tally.statistics for tally in tallies))
    lengths = zip_longest(*(tally.piece_lengths for tally in tallies), fillvalue=0)
    context_rows = statistics.segments_kept * (plan.left_context + plan.right_context)
    verification = layout.whole("degs", "verification", "json")
    return facts.DiscriminativeFacts(
        criterion=options.criterion,
        statistics=statistics,
        piece_lengths=list(map(sum, lengths)),
        feature_rows=statistics.frames_after_excise + context_rows,
        combine_max_length=options.combine.max_length if options.combine else None,
        verification=load_document(verification, facts.Verification),
        drawing=next((tally.drawing for tally in tallies if tally.drawing), None),
    )


def _usage(logs: list[Path]) -> list[facts.Usage]:
    """No result rests on these figures, so any that are lost are left out."""
    found = []
    for log in logs:
        with contextlib.suppress(OSError, DataError):
            found.append(load_document(layout.usage(log), facts.Usage))
    return found

"""End a run: list the skipped utterances, write the report, and last the manifest."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from egsmith.errors import DataError
from egsmith.features.plan import Plan
from egsmith.io.sinks import write_file
from egsmith.recipe.job_logs import logged_warnings
from egsmith.recipe.manifest import Manifest, versions
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import AnyBuild
from egsmith.recipe.provenance.inputs import input_files
from egsmith.recipe.provenance.recording import read_run_record
from egsmith.recipe.receipts import SpillCounts, read_receipts
from egsmith.report.facts import (
    ArchiveFacts,
    CorpusFacts,
    ProductFacts,
    ProductReport,
    RunFacts,
    Trainer,
)
from egsmith.report.page import render_page
from egsmith.report.settings import Setting, SettingGroup, settings_of
from egsmith.report.summary import summary_lines
from egsmith.report.usage import Usage
from egsmith.shards import layout
from egsmith.shards.catalog import StoredHeader
from egsmith.shards.holdout import Holdout
from egsmith.shards.layout import ProductFiles
from egsmith.shards.skips import count_reasons, read_skips, write_skips
from egsmith.shards.stored import (
    load_arrays,
    load_document,
    load_documents,
    map_rows,
    save_document,
)
from egsmith.version import VERSION

_WARNINGS_SHOWN = 10


def run(
    config: dict[str, Any],
    settings: list[SettingGroup],
    reports: list[tuple[Callable[[], ProductReport], Trainer | None]],
    receipts: list[Path],
) -> None:
    """`reports` has each product's `reporter` and `trainer`."""
    # Refuses to go on if the checksums may be of other bytes than the jobs read.
    unsteady = {Path(name) for name in input_files().unsteady}
    logs = [layout.log(job) for job in sorted(read_run_record().jobs)]
    warnings = [line.removeprefix("egsmith ") for log in logs for line in logged_warnings(log)]
    facts = RunFacts(
        output_dir=config["output-dir"],
        version=VERSION,
        reports=[
            _with_training(each(), trainer, config["output-dir"]) for each, trainer in reports
        ],
        warnings=warnings[:_WARNINGS_SHOWN],
        warning_count=len(warnings),
        usage=_usage(logs),
        settings=settings,
    )
    skips = {
        report.name: (read_skips(ProductFiles(report.name).skips) if report.facts else [])
        + report.later_skips
        for report in facts.reports
    }
    write_skips(layout.SKIPPED, skips)
    write_file(layout.REPORT, render_page(facts))
    write_file(layout.SUMMARY, "".join(f"{line}\n" for line in summary_lines(facts)))
    inputs = [f for f in read_receipts([layout.INPUT_CHECKSUMS]) if Path(f.path) not in unsteady]
    outputs = read_receipts(receipts)
    save_document(layout.MANIFEST, Manifest(config, versions(), inputs, outputs))


def setting_groups(config: RunOptions, builds: Iterable[AnyBuild]) -> list[SettingGroup]:
    """The section of each product, and then what they share."""
    groups = []
    # A product that prepares inputs has a build for each corpus, and one section for all.
    for section, build in {each.product.section: each for each in builds}.items():
        inferred = [key for owner, key in config.inferred if owner == section]
        settings = settings_of(build.options, without=build.idle_keys(), inferred=inferred)
        groups.append(SettingGroup(section, settings))
    # No result depends on a number of jobs.
    jobs = [f"corpora: {each.corpus}: jobs" for each in config.by_corpus]
    seed = Setting("seed", str(config.seed), str(RunOptions.seed))
    shared = SettingGroup("inputs and seed", [*settings_of(config.inputs, without=jobs), seed])
    return [*(group for group in groups if group.settings), shared]


def _with_training(
    report: ProductReport, trainer: Trainer | None, output_dir: str
) -> ProductReport:
    if trainer is None or report.facts is None:
        return report
    training = trainer(os.path.join(output_dir, report.name), len(report.facts.archives))
    return dataclasses.replace(report, training=training)


def shuffled_report(files: ProductFiles, title: str, jobs: int) -> ProductReport:
    """That of a product whose examples are shuffled one by one."""
    counts = load_documents(files.counts, SpillCounts, jobs)
    facts = dataclasses.replace(
        product_facts(files, [each.label_weights for each in counts]),
        validation_utterances=len(load_arrays(files.holdout)["validation"]),
        lost_frames=sum(each.lost_frames for each in counts),
        corpora=corpus_facts(files, np.sum([each.lost_by_corpus for each in counts], axis=0)),
    )
    return ProductReport(files.name, title, facts)


def corpus_facts(files: ProductFiles, lost: Iterable[int]) -> list[CorpusFacts]:
    """Those of any named corpora, given the frames that each loses between its chunks."""
    corpora = load_document(files.catalog_header, StoredHeader).corpora
    if not corpora[0].name:
        return []
    rows, holdout = map_rows(files.catalog_rows), Holdout.load(files.holdout)
    examples, skips = holdout.training_examples(), read_skips(files.skips)
    frames, facts = rows["frames"].astype(np.int64), []
    for corpus, gaps in zip(corpora, map(int, lost), strict=True):
        own = corpus.rows(rows["key"])
        facts.append(
            CorpusFacts(
                name=corpus.name,
                weight=corpus.weight,
                utterances=len(frames[own]),
                frames=int(frames[own].sum()),
                validation_utterances=int((examples[own] == 0).sum()),
                skipped=count_reasons(corpus.own(skips)),
                examples=int(examples[own].sum()),
                training_frames=int(frames[own][examples[own] > 0].sum()) - gaps,
                lost_frames=gaps,
            )
        )
    return facts


def product_facts(files: ProductFiles, label_weights: list[list[float]]) -> ProductFacts:
    """`label_weights` are those of each job."""
    plan = load_document(files.plan, Plan)
    frames = map_rows(files.catalog_rows)["frames"]
    archives = read_receipts(files.archives_receipt.of_all(len(label_weights)))
    others = read_receipts([files.subsets_receipt, files.finish_receipt])
    return ProductFacts(
        name=files.name,
        features=plan.describe(),
        left_context=plan.left_context,
        right_context=plan.right_context,
        utterances=len(frames),
        frames=int(frames.sum(dtype=np.int64)),
        validation_utterances=0,
        lost_frames=0,
        skipped=count_reasons(read_skips(files.skips)),
        archives=[ArchiveFacts(f.path, f.size, f.examples) for f in archives if f.examples],
        total_size=sum(file.size for file in (*archives, *others)),
        label_weights=np.sum(label_weights, axis=0).tolist(),
    )


def _usage(logs: list[Path]) -> list[Usage]:
    """No result rests on these figures, so any that are lost are left out."""
    found = []
    for log in logs:
        with contextlib.suppress(OSError, DataError):
            found.append(load_document(layout.usage(log), Usage))
    return found

"""The few lines that end a run in the terminal."""

import os
from collections.abc import Sequence

from egsmith.report.facts import CorpusFacts, ProductFacts, RunFacts
from egsmith.report.wording import counted, file_size, percent, printable

_WARNINGS_SHOWN = 3


def summary_lines(facts: RunFacts) -> list[str]:
    lines = []
    for report in facts.reports:
        own = _product_lines(report.facts, facts.output_dir) if report.facts else []
        first, *rest = *own, *report.lines
        lines.append(f"{os.path.join(facts.output_dir, report.name)}: {first}")
        lines += [f"  {line}" for line in rest]
        if training := report.training:
            lines += [f"  before training: {training.first}"] if training.first else []
            lines.append(f"  train: {' '.join(training.words())}")
    if facts.warning_count:
        logs = os.path.join(facts.output_dir, "logs")
        lines.append(f"{counted(facts.warning_count, 'warning')} in {logs}:")
        lines += [f"  {warning}" for warning in facts.warnings[:_WARNINGS_SHOWN]]
    lines.append(f"report: {os.path.join(facts.output_dir, 'report.html')}")
    return list(map(printable, lines))


def corpus_lines(corpora: Sequence[CorpusFacts]) -> list[str]:
    return [
        f"corpus {each.name}: {counted(each.utterances, 'utterance')} used "
        f"({each.validation_utterances:,} held out), {sum(each.skipped.values()):,} skipped, "
        f"{counted(each.lost_frames, 'frame')} lost; at weight {each.weight:g}, it is "
        f"{percent(each.share(corpora), 1)} of the training"
        for each in corpora
    ]


def _product_lines(product: ProductFacts, output_dir: str) -> list[str]:
    skipped = f"{sum(product.skipped.values()):,} skipped"
    if product.skipped:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in product.skipped.items())
        skipped += f" ({reasons}); see {os.path.join(output_dir, 'skipped.tsv')}"
    return [
        f"{counted(product.examples, 'example')} "
        f"in {counted(len(product.archives), 'archive')}, {file_size(product.archive_bytes)} "
        f"({file_size(product.total_size)} with the other files)",
        f"features: {product.features}; context {product.left_context} and {product.right_context}",
        f"utterances: {product.utterances:,} used ({product.frames:,} frames), {skipped}",
        *corpus_lines(product.corpora),
    ]

"""The few lines that end a run in the terminal."""

import os

from egsmith.report.facts import DiscriminativeFacts, ProductFacts, RunFacts
from egsmith.report.figures import archive_bytes, count_examples
from egsmith.report.wording import counted, file_size, percent, printable, small

_WARNINGS_SHOWN = 3


def summary_lines(facts: RunFacts) -> list[str]:
    lines = []
    for product in facts.products:
        lines += _product_lines(product, facts.output_dir)
        if product.name == "degs" and facts.discriminative:
            lines += _splitting_lines(facts.discriminative)
    if result := facts.precondition:
        lines += [
            f"{os.path.join(facts.output_dir, 'precondition')}: final.mdl, after one step",
            f"  validation log-probability: {result.before:.4f} before, {result.plain:.4f} after "
            f"a plain step, {result.preconditioned:.4f} after a preconditioned one",
        ]
    if facts.warning_count:
        logs = os.path.join(facts.output_dir, "logs")
        lines.append(f"{counted(facts.warning_count, 'warning')} in {logs}:")
        lines += [f"  {warning}" for warning in facts.warnings[:_WARNINGS_SHOWN]]
    lines.append(f"report: {os.path.join(facts.output_dir, 'report.html')}")
    return list(map(printable, lines))


def _product_lines(product: ProductFacts, output_dir: str) -> list[str]:
    skipped = f"{sum(product.skipped.values()):,} skipped"
    if product.skipped:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in product.skipped.items())
        skipped += f" ({reasons}); see {os.path.join(output_dir, 'skipped.tsv')}"
    return [
        f"{os.path.join(output_dir, product.name)}: {counted(count_examples(product), 'example')} "
        f"in {counted(len(product.archives), 'archive')}, {file_size(archive_bytes(product))} "
        f"({file_size(product.total_size)} with the other files)",
        f"  features: {product.features}; context {product.left_context} and "
        f"{product.right_context}",
        f"  utterances: {product.utterances:,} used ({product.frames:,} frames), {skipped}",
    ]


def _splitting_lines(facts: DiscriminativeFacts) -> list[str]:
    counts, check = facts.statistics, facts.verification
    cuts = counted(counts.forced_cuts, "forced cut")
    if counts.forced_cuts:
        cuts += f" (a trainer's gradient moves by {small(check.forced_cuts_in_training)})"
    verdict = "verified" if check.unexplained <= check.limit else "NOT verified"
    return [
        f"  splitting: kept {percent(counts.frames_after_excise, counts.frames)} of the frames in "
        f"{counted(counts.segments_kept, 'segment')}, with {cuts}",
        f"  {verdict}: the gradient hash moved by {small(check.total)} (compression "
        f"{small(check.compression)}, forced cuts {small(check.forced_cuts)}, unexplained "
        f"{small(check.unexplained)}, limit {small(check.limit)})",
    ]

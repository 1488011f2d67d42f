"""What the report says of the recordings and their transcripts."""

from importlib import resources

from egsmith.experiment.inputs import for_corpus
from egsmith.products.prepare.directories import PreparedFacts
from egsmith.products.prepare.options import PreparedFiles, PrepareInputs
from egsmith.products.prepare.planning import front_end
from egsmith.products.prepare.transcripts import Coverage
from egsmith.report.facts import ProductReport, Tile
from egsmith.report.page import render
from egsmith.report.wording import counted, duration
from egsmith.shards.skips import count_reasons, read_skips
from egsmith.shards.stored import load_document


def gather(
    files: PreparedFiles, corpus: str, inputs: PrepareInputs, is_aligned: bool
) -> ProductReport:
    facts, skips = load_document(files.facts, PreparedFacts), read_skips(files.skips)
    coverage = load_document(files.vocabulary, Coverage) if is_aligned else Coverage([], [])
    reasons = count_reasons(skips)
    anchor, which = for_corpus("recordings", corpus), f" of {corpus}" if corpus else ""
    made = "features and lattices" if is_aligned else "features"
    lines = [f"{made} of {counted(facts.utterances, 'utterance')}, {duration(facts.seconds)}"]
    if skips:
        listed = ", ".join(f"{reason}: {count:,}" for reason, count in reasons.items())
        lines.append(f"{len(skips):,} skipped ({listed}); see skipped.tsv")
    lines += [coverage.describe()] if coverage.unknown else []
    return ProductReport(
        name=files.name,
        title=f"The {made} of the recordings{which}, as Kaldi directories",
        facts=None,
        lines=lines,
        tiles=[
            Tile(
                duration(facts.seconds),
                f"of audio{which} used, {counted(len(skips), 'utterance')} skipped",
            )
        ],
        html=render(
            (resources.files(__package__) / "report.html").read_text("utf-8"),
            anchor=anchor,
            which=which,
            facts=facts,
            front=front_end(inputs),
            reasons=reasons,
            unknown=coverage.unknown,
        ),
        links={anchor: f"Recordings{which}"},
        later_skips=skips,
    )

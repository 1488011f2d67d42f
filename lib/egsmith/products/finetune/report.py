"""What the report says of the training and of Vosk's word error rates."""

import math
from collections.abc import Sequence
from importlib import resources

import numpy as np

from egsmith.products.chain.account import Account
from egsmith.products.chain.options import FILES as CHUNKS
from egsmith.products.chain.report import chunk_corpora
from egsmith.products.finetune.options import FILES
from egsmith.products.finetune.training_plan import Epoch, TrainingHistory
from egsmith.products.finetune.verdict import Score, Verdict
from egsmith.products.prepare.directories import PreparedFacts
from egsmith.products.prepare.options import PreparedFiles, PrepareInputs
from egsmith.products.prepare.planning import front_end
from egsmith.report.canvas import BLUE, ORANGE, SHADE, Canvas, Label, Lines
from egsmith.report.charts import chart_panel
from egsmith.report.facts import ProductReport, Tile
from egsmith.report.page import render
from egsmith.report.panel import Scale
from egsmith.report.summary import corpus_lines
from egsmith.report.wording import counted
from egsmith.shards.skips import read_skips
from egsmith.shards.stored import load_document


def gather(
    inputs: PrepareInputs, prepared: list[PreparedFiles], tells_chunks: bool
) -> ProductReport:
    """`tells_chunks` says that there is no `cegs/`, whose report would have the chunks' losses."""
    verdict = load_document(FILES.verdict, Verdict)
    history = load_document(FILES.history, TrainingHistory)
    epochs = history.settings.num_epochs
    result = f"a model for Vosk, from epoch {history.best.number} of {epochs}"
    if not verdict.is_accepted:
        result = "the base model unchanged, since training made it worse"
    lines = [result, *(_line(score, verdict.is_accepted) for score in verdict.scores)]
    if verdict.skips:
        lines.append(f"{counted(len(verdict.skips), 'test utterance')} not scored; see skipped.tsv")
    skips, corpora = list(verdict.skips), []
    if tells_chunks:
        skips += read_skips(CHUNKS.skips) + read_skips(CHUNKS.trial_skips)
        account = load_document(CHUNKS.trial_account, Account)
        corpora = chunk_corpora(account)
        lines += [f"lost: {account.frames.describe()}", *corpus_lines(corpora)]
    rate = front_end(inputs).rate
    lowest = min(load_document(each.facts, PreparedFacts).rates[0][0] for each in prepared)
    if lowest < rate and not verdict.allows_upsampling:
        lines.append(f"like the base, it takes no audio below {rate:g} Hz: resample yours first")
    return ProductReport(
        name=FILES.name,
        title=result[0].upper() + result[1:],
        facts=None,
        lines=lines,
        tiles=list(map(_tile, verdict.scores))
        if verdict.is_accepted
        else [Tile("unchanged", "since training made the model worse", "bad")],
        html=render(
            (resources.files(__package__) / "report.html").read_text("utf-8"),
            verdict=verdict,
            history=history,
            corpora=corpora,
            curves=_curves(history.epochs, history.best),
        ),
        links={"finetune": "Fine-tuning"},
        later_skips=skips,
    )


def _line(score: Score, is_accepted: bool) -> str:
    after = "after" if is_accepted else "with the model that was turned down"
    return (
        f"word error rate on {score.name}: {score.before.rate:.1%} before, {score.after.rate:.1%} "
        f"{after} ({counted(score.before.words, 'word')})"
    )


def _tile(score: Score) -> Tile:
    saved = score.before.errors - score.after.errors
    return Tile(
        f"{score.before.rate:.1%} \N{RIGHTWARDS ARROW} {score.after.rate:.1%}",
        f"word errors on {score.name}",
        "good" if saved > 0 else "bad" if saved < 0 else "",
    )


def _curves(epochs: Sequence[Epoch], best: Epoch) -> Canvas | None:
    if epochs[-1].number < 2:
        return None  # The training would be a single point.
    curves = {
        ("training", BLUE): [(e.number, e.train) for e in epochs if e.train is not None],
        ("held-out", ORANGE): [(e.number, e.held_out) for e in epochs if e.held_out is not None],
    }
    values = [value for points in curves.values() for _, value in points if math.isfinite(value)]
    margin = 0.05 * (max(values) - min(values)) or 0.01
    up = Scale(min(values) - margin, max(values) + margin)
    across = Scale(0, epochs[-1].number + 0.5, whole=True)
    panel = chart_panel("LF-MMI objective per frame", "epoch", across, up, width=530)
    panel.band(best.number - 0.15, best.number + 0.15, SHADE)
    for place, ((name, colour), points) in enumerate(curves.items()):
        numbers, objectives = np.array(points, np.float64).reshape(-1, 2).T
        x, y = panel.x(numbers), panel.y(objectives)
        left = 340 + 90 * place
        segments = np.column_stack([x[:-1], y[:-1], x[1:], y[1:]])
        key = [[left, 7, left + 16, 7]]
        panel.canvas.add(Lines(np.concatenate([segments, key]), colour, 2))
        panel.canvas.add(Label(left + 21, 11, name))
    return panel.canvas

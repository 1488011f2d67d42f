"""The last step of `finetune/`: it compares the two models, and writes the one that is better."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import DataError
from egsmith.experiment.model_files import BaseModel
from egsmith.io.sinks import Sink
from egsmith.products.finetune.options import FILES, HELD_OUT
from egsmith.products.finetune.scoring import Hearing, Tests
from egsmith.products.finetune.word_errors import WordErrors, count_errors
from egsmith.recipe.provenance.recording import remove_all_but, retract
from egsmith.recipe.receipts import FileRecord, write_receipt
from egsmith.shards.skips import Skip
from egsmith.shards.stored import load_documents, save_document

_CHANGES_SHOWN = 3
"""For each set, of those that got better and of those that got worse."""

_log = logging.getLogger(__name__)


class Change(NamedTuple):
    key: str
    reference: str
    before: str
    after: str
    errors_saved: int


@dataclass(frozen=True)
class Score:
    name: str
    utterances: int
    before: WordErrors
    after: WordErrors
    changes: list[Change]


@dataclass(frozen=True)
class Verdict:
    scores: list[Score]
    """Those of the held-out utterances come first."""
    skips: list[Skip]
    allows_upsampling: bool
    is_accepted: bool
    """Whether the tuned model is the result. Otherwise that is a copy of the base."""


def run(root: Path, base: BaseModel, weights: dict[str, float], jobs: int) -> None:
    """`weights` has the name of each corpus's held-out set, with the weight of its errors."""
    verdict = _compare(weights, jobs)
    files = base.packed(root)
    model = files.pop(base.model_name)
    if not verdict.is_accepted:
        _log.warning(
            "training made the model worse on the held-out utterances, so %s/ is the base "
            "model unchanged; check the transcripts, lower the learning rate, or add data",
            FILES.name,
        )
    # Vosk loads no folder without its network, so that goes first and comes back last.
    retract(FILES.name)
    remove_all_but(FILES.name, {f"{FILES.name}/{name}" for name in files})
    files[base.model_name] = FILES.tuned if verdict.is_accepted else model
    written = [_copy(source, Path(FILES.name, name)) for name, source in files.items()]
    save_document(FILES.verdict, verdict)
    write_receipt(FILES.finish_receipt, written)


def _compare(weights: Mapping[str, float], jobs: int) -> Verdict:
    references: dict[str, dict[str, list[str]]] = {}
    for tests in load_documents(FILES.tests, Tests, jobs):
        for name, part in tests.references.items():
            references.setdefault(name, {}).update(part)
    hearings = [load_documents(file, Hearing, jobs) for file in (FILES.before, FILES.after)]
    before, after = (
        {(each.set_name, each.key): each.words for part in parts for each in part.heard}
        for parts in hearings
    )
    scores = [_score(name, part, before, after) for name, part in references.items()]
    held_out = [score for score in scores if score.name in weights]
    if not any(score.utterances for score in held_out):
        raise DataError(f"none of the {HELD_OUT} utterances has a transcript to score it by")
    skips = sorted(skip for part in hearings[0] for skip in part.skips)
    saved = sum(weights[each.name] * (each.before.errors - each.after.errors) for each in held_out)
    return Verdict(scores, skips, hearings[0][0].allows_upsampling, is_accepted=saved >= 0)


def _score(
    name: str,
    references: Mapping[str, list[str]],
    before: Mapping[tuple[str, str], list[str]],
    after: Mapping[tuple[str, str], list[str]],
) -> Score:
    totals, changes = [WordErrors(), WordErrors()], []
    keys = sorted(key for key in references if (name, key) in before)
    for key in keys:
        texts = (references[key], before[name, key], after[name, key])
        old, new = (count_errors(texts[0], heard) for heard in texts[1:])
        totals = [totals[0] + old, totals[1] + new]
        said, was, now = map(" ".join, texts)
        changes.append(Change(key, said, was, now, old.errors - new.errors))
    changes.sort(key=lambda change: -change.errors_saved)
    better = [change for change in changes[:_CHANGES_SHOWN] if change.errors_saved > 0]
    worse = [change for change in changes[-_CHANGES_SHOWN:] if change.errors_saved < 0]
    return Score(name, len(keys), totals[0], totals[1], better + worse)


def _copy(source: Path | bytes, path: Path) -> FileRecord:
    path.parent.mkdir(parents=True, exist_ok=True)
    with Sink(path) as sink:
        if isinstance(source, bytes):
            sink.write(source)
        else:
            with source.open("rb") as file:
                shutil.copyfileobj(file, sink)
    return FileRecord.of(path)

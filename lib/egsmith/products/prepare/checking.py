"""What `egsmith check` says of recordings, their transcripts and a base model."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from egsmith.audio.recordings import Utterance, list_utterances
from egsmith.audio.samples import probe, read_samples
from egsmith.errors import DataError, EgsmithError, UnusableUtteranceError
from egsmith.experiment.files import Experiment
from egsmith.products.prepare.options import PrepareInputs
from egsmith.products.prepare.planning import front_end, make_plan
from egsmith.products.prepare.transcripts import BaseGraph, match
from egsmith.progress import within
from egsmith.recipe.product import Fit
from egsmith.report.wording import counted, duration
from egsmith.shards.skips import Skip, by_reason, check_skips

_FAULTS_SHOWN = 10


@dataclass
class Examination:
    """What was found in one set of recordings."""

    utterances: list[Utterance] = field(default_factory=list)
    rates: Counter[int] = field(default_factory=Counter)
    skips: dict[str, Skip] = field(default_factory=dict)
    faults: dict[str, None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, error: EgsmithError, key: str = "") -> None:
        if isinstance(error, UnusableUtteranceError) and key:
            self.skips.setdefault(key, Skip(key, error.reason, str(error)))
        else:
            self.faults[str(error)] = None

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except EgsmithError as error:
            self.add(error)

    def problems(self) -> list[str]:
        rest = len(self.faults) - _FAULTS_SHOWN
        more = [f"{counted(rest, 'more file')} or lines are faulty"] if rest > 0 else []
        return [*itertools.islice(self.faults, _FAULTS_SHOWN), *more]


def examine(
    inputs: PrepareInputs, channel: int | None, is_aligned: bool, max_skipped: float, seconds: float
) -> Fit:
    root, data = Path(inputs.root), Experiment(inputs).directory("data")
    found = examine_audio(root, data, inputs.relocate, channel, seconds)
    model, warnings = Examination(), []
    with model.catching():
        plan, front = make_plan(inputs)[0], front_end(inputs)
        ivectors = f", and iVectors of {plan.ivector_dim}" if plan.ivector_dim else ""
        found.notes.append(f"features of dimension {front.dim} at {front.rate:g} Hz{ivectors}")
    with model.catching():
        if is_aligned and (base := inputs.base()):
            coverage = match(found.utterances, BaseGraph(base, root))[2]
            found.skips = {skip.utterance: skip for skip in coverage.skips} | found.skips
            warnings += [coverage.describe()] if coverage.unknown else []
    skips = sorted(found.skips.values())
    warnings += [f"skips {n} ({reason}), such as {one}" for reason, n, one in by_reason(skips)]
    with model.catching():
        if skips:
            check_skips(skips, len(found.utterances) - len(skips), max_skipped)
    return Fit(found.notes, warnings, model.problems() + found.problems())


def examine_audio(
    root: Path, data: Path, relocate: dict[str, str] | None, channel: int | None, seconds: float
) -> Examination:
    """Looks at the headers for up to `seconds`, and then decodes the audio for as long."""
    found = Examination()
    with found.catching():
        found.utterances = list_utterances(root, data, relocate, on_fault=found.add)
    lengths: dict[str, float] = {}
    faulty = set()
    for utterance in within(seconds, found.utterances):
        try:
            lengths[utterance.key] = probe(root, utterance, channel)
        except DataError as error:
            found.add(error, utterance.key)
            faulty.add(utterance.key)
    others = [each for each in found.utterances if each.key not in faulty]
    decoded = len(faulty)
    for utterance, samples in within(seconds, read_samples(root, others, channel)):
        decoded += 1
        if isinstance(samples, DataError):
            found.add(samples, utterance.key)
        else:
            lengths[utterance.key] = len(samples.values) / samples.rate
            found.rates[samples.rate] += 1
    known, count = [length for length in lengths.values() if length], len(found.utterances)
    if known:
        rates = ", ".join(map(str, sorted(found.rates)))
        total = duration(sum(known) * (count - len(found.skips)) / len(known))
        found.notes.append(f"{data}: {counted(count, 'utterance')}, about {total} at {rates} Hz")
    if decoded < count:
        found.notes.append(f"{data}: only the first {decoded} utterances were decoded")
    return found

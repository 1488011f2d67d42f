"""The steps that have Vosk transcribe the held-out utterances and the test sets."""

import itertools
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from egsmith.audio.recordings import Utterance, list_utterances, shares
from egsmith.audio.samples import read_samples
from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.experiment.model_files import BaseModel
from egsmith.products.chain.options import FILES as CHUNKS
from egsmith.products.finetune.options import FILES, held_out_set
from egsmith.products.finetune.recognition import Recognizer
from egsmith.products.prepare.features import utterances_of
from egsmith.products.prepare.options import PrepareInputs
from egsmith.products.prepare.transcripts import NO_TRANSCRIPT, read_vocabulary
from egsmith.progress import tracked
from egsmith.randomness import derive_key
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.skips import Skip
from egsmith.shards.stored import load_document, save_document

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tests:
    """One job's part of each set."""

    utterances: dict[str, list[Utterance]]
    references: dict[str, dict[str, list[str]]]
    """By set and key: the words of the transcript, as the model spells them."""


class Heard(NamedTuple):
    set_name: str
    key: str
    words: list[str]


@dataclass(frozen=True)
class Hearing:
    """What Vosk made of one job's tests."""

    heard: list[Heard]
    skips: list[Skip]
    allows_upsampling: bool


def named_sets(inputs: PrepareInputs, folders: Mapping[str, Path]) -> dict[str, list[Utterance]]:
    sets = {}
    for name, folder in folders.items():
        with located(f"finetune: test-sets: {name}"):
            if not Path(inputs.root, folder).is_dir():
                raise DataError(f"{folder} is not a directory in {inputs.root}")
            sets[name] = list_utterances(Path(inputs.root), folder, inputs.relocate)
            if all(each.text is None for each in sets[name]):
                raise DataError(f"{folder}: has no recording with a transcript")
    return sets


def list_tests(
    corpora: dict[str, PrepareInputs],
    inputs: PrepareInputs,
    base: BaseModel,
    folders: dict[str, Path],
    jobs: int,
) -> None:
    with Catalog(CHUNKS.work) as catalog:
        keys = set(map(catalog.key, Holdout.load(CHUNKS.holdout).validation.tolist()))
    sets = {}
    for corpus in catalog.corpora:
        utterances = utterances_of(corpora[corpus.name])
        sets[held_out_set(corpus.name)] = [u for u in utterances if corpus.prefix + u.key in keys]
    sets |= named_sets(inputs, folders)
    vocabulary = read_vocabulary(base, Path(inputs.root))
    by_set = {name: shares(utterances, jobs) for name, utterances in sets.items()}
    for job in range(jobs):
        own = {name: parts[job] for name, parts in by_set.items()}
        references = {
            name: {u.key: vocabulary.parse(u.text).spellings for u in part if u.text is not None}
            for name, part in own.items()
        }
        save_document(FILES.tests(job + 1), Tests(own, references))


def with_base(root: Path, base: BaseModel, channel: int | None, seed: int, job: int) -> None:
    hearing = _hear(base.packed(root), root, channel, seed, job)
    save_document(FILES.before(job), hearing)


def with_tuned(root: Path, base: BaseModel, channel: int | None, seed: int, job: int) -> None:
    files = base.packed(root) | {base.model_name: FILES.tuned}
    save_document(FILES.after(job), _hear(files, root, channel, seed, job))


def _hear(
    files: Mapping[str, Path | bytes], root: Path, channel: int | None, seed: int, job: int
) -> Hearing:
    sets = load_document(FILES.tests(job), Tests).utterances
    heard, skips = [], []
    reading = (zip(itertools.repeat(n), read_samples(root, sets[n], channel)) for n in sets)
    everything = itertools.chain.from_iterable(reading)
    with Recognizer(files) as recognizer:
        for name, (each, samples) in tracked(
            everything, "utterances", sum(map(len, sets.values()))
        ):
            if each.text is None:
                detail = f"{name}: utterance {each.key}: has no transcript"
                skips.append(Skip(each.key, NO_TRANSCRIPT, detail))
            elif isinstance(samples, UnusableUtteranceError):
                skips.append(Skip(each.key, samples.reason, f"{name}: {samples}"))
            elif isinstance(samples, DataError):
                raise samples
            else:
                key = derive_key(seed, "recognition", each.key)
                words = recognizer.recognize(samples.values, samples.rate, key)
                heard.append(Heard(name, each.key, words))
    _log.info("%d utterances", len(heard))
    return Hearing(heard, skips, recognizer.allows_upsampling)

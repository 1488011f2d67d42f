"""The step that puts transcripts in the base model's words, and takes their part of its graph."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from egsmith.alignment.stand_in import StandIn
from egsmith.alignment.vocabulary import Vocabulary
from egsmith.alignment.walks import random_walks
from egsmith.alignment.word_graph import WordGraph
from egsmith.audio.recordings import Utterance
from egsmith.errors import DataError, located
from egsmith.experiment.inputs import Inputs
from egsmith.experiment.model_files import BaseModel
from egsmith.fst.transducer import read_transducer
from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.io.codec import read_object
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.table_writer import TableWriter
from egsmith.io.text import read_text
from egsmith.options import shortened
from egsmith.products.prepare.features import share_of, utterances_of
from egsmith.products.prepare.options import PreparedFiles
from egsmith.progress import news
from egsmith.randomness import derive_key
from egsmith.report.wording import counted
from egsmith.shards.skips import Skip, check_skips, listing_skips
from egsmith.shards.stored import save_document

UNKNOWN_WORD, NO_TRANSCRIPT = "word outside the vocabulary", "no transcript"

_WORDS_SHOWN = 20
_FEWEST_WALKS = 4000


class Transcript(NamedTuple):
    words: list[int]
    text: str
    """As the model spells it."""


@dataclass(frozen=True)
class Transcripts:
    by_key: dict[str, Transcript]


@dataclass(frozen=True)
class Coverage:
    """How the base model's vocabulary covers a corpus."""

    unknown: list[tuple[str, int]]
    """Each word that it lacks with its count, the commonest first."""
    skips: list[Skip]

    def describe(self) -> str:
        listed = [f"{shortened(word)} ({count:,})" for word, count in self.unknown[:_WORDS_SHOWN]]
        more = len(self.unknown) - len(listed)
        return f"the base model lacks {counted(len(self.unknown), 'word')}: {', '.join(listed)}" + (
            f" and {more:,} more" if more else ""
        )


class BaseGraph:
    """A base model's graph, with what it takes to follow it."""

    def __init__(self, base: BaseModel, root: Path) -> None:
        self._name = str(base.graph)
        self.vocabulary = read_vocabulary(base, root)
        self.transitions = read_object(base.model, TRANSITION_MODEL, root=root)
        self._graph = read_transducer(root / base.graph)
        self._disambiguation = _read_numbers(base.disambiguation, root)

    def of_words(self, words: Collection[int]) -> WordGraph:
        with located(self._name):
            return WordGraph.extract(self._graph, self._disambiguation, self.transitions, words)

    def write_walks(self, path: Path, count: int | None, stands_in: bool, seed: int) -> None:
        if count is None:
            count = max(_FEWEST_WALKS, 2 * len(self.transitions.tuples))
        key, stand_in = derive_key(seed, "walks"), StandIn(self.transitions) if stands_in else None
        with TableWriter(path, INT_VECTOR) as writer, located(self._name):
            walks = random_walks(self._graph, self._disambiguation, self.transitions, count, key)
            for number, walk in enumerate(walks, 1):
                writer.write(
                    f"random-walk-{number}", stand_in.alignment(walk) if stand_in else walk
                )


def read_vocabulary(base: BaseModel, root: Path) -> Vocabulary:
    grammar, words = (path and root / path for path in (base.grammar, base.words))
    return Vocabulary.read(root / base.graph, grammar, words)


def match(
    utterances: Iterable[Utterance], graph: BaseGraph
) -> tuple[dict[str, Transcript], WordGraph, Coverage]:
    """The transcripts that the graph can say, its part for them, and what it cannot say."""
    parsed, skips = {}, []
    for each in utterances:
        text = graph.vocabulary.parse(each.text or "")
        if text.spellings:
            parsed[each.key] = text
        else:
            # Taken at its word, an empty one would teach the model that speech is silence.
            lack = "no transcript" if each.text is None else "a transcript without words"
            skips.append(Skip(each.key, NO_TRANSCRIPT, f"utterance {each.key}: has {lack}"))
    part = graph.of_words({word for each in parsed.values() for word in each.words})
    transcripts, counts = {}, Counter[str]()
    for key, text in parsed.items():
        # A word may be in the table of words, and yet on no path.
        unknown = text.unknown or [
            spelling
            for word, spelling in zip(text.words, text.spellings, strict=True)
            if word not in part.words
        ]
        counts.update(unknown)
        if unknown:
            words = shortened(", ".join(dict.fromkeys(unknown)))
            skips.append(Skip(key, UNKNOWN_WORD, f"utterance {key}: the base model lacks {words}"))
        else:
            transcripts[key] = Transcript(text.words, " ".join(text.spellings))
    by_count = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return transcripts, part, Coverage(by_count, sorted(skips))


def run(
    files: PreparedFiles,
    inputs: Inputs,
    base: BaseModel,
    walks: int | None,
    stands_in: bool,
    max_skipped: float,
    seed: int,
    jobs: int,
) -> None:
    graph = BaseGraph(base, Path(inputs.root))
    transcripts, part, coverage = match(utterances_of(inputs), graph)
    if coverage.unknown:
        news.info("%s", coverage.describe())
    with listing_skips(files.name, coverage.skips):
        check_skips(coverage.skips, len(transcripts), max_skipped)
    for job in range(1, jobs + 1):
        keys = (each.key for each in share_of(files, job) if each.key in transcripts)
        save_document(files.transcripts(job), Transcripts({key: transcripts[key] for key in keys}))
    part.save(files.word_graph)
    graph.write_walks(files.walks, walks, stands_in, seed)
    save_document(files.vocabulary, coverage)


def _read_numbers(path: Path | None, root: Path) -> list[int]:
    words = read_text(path, root).split() if path else []
    for word in (word for word in words if not (word.isascii() and word.isdigit())):
        raise DataError(f"{path}: expected whole numbers, but found {shortened(word)!r}")
    return list(map(int, words))

"""The pronunciations of a language directory, and the graph of phones that a transcript has."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from egsmith.alignment.vocabulary import read_symbol_table
from egsmith.arrays import Int32s
from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.fst.acceptor import EPSILON, Acceptor, checked, trimmed
from egsmith.fst.budget import is_exceeded, new_budget
from egsmith.fst.composition import inputs_that_give
from egsmith.fst.epsilons import without_epsilons
from egsmith.fst.transducer import read_transducer
from egsmith.hmm.expansion import TOO_LARGE
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.text import decode_text, encode_text
from egsmith.products.chain import files
from egsmith.products.chain.files import ChainExperiment
from egsmith.shards.stored import load_arrays, save_arrays

UNKNOWN_WORD = "unknown word"
NOT_IN_LEXICON = "transcript not in the lexicon"

_MOST_ARCS = 1 << 20
_USUAL_ARCS_OF_A_WORD = 32


@dataclass(frozen=True, eq=False)
class Lexicon:
    """`L.fst`. The labels of `graph` are its words, in order, and `phones` (arcs,) its inputs."""

    graph: Acceptor
    phones: Int32s
    labels: dict[str, int]
    """Of the words that have a pronunciation."""
    oov: int
    """The label that stands for any other word, or EPSILON."""
    silence: int
    """The phone that may stand between words, or EPSILON if that is not known."""

    @classmethod
    def read(cls, experiment: ChainExperiment, transitions: TransitionModel) -> Self:
        """That of `lang`, whose phones must be those of `transitions`."""
        lang, path = experiment.directory("lang"), experiment.file("lang", files.LEXICON)
        start, bounds, phones, words, targets, costs, finals = read_transducer(
            experiment.root / path
        )
        sources = np.repeat(np.arange(len(finals)), np.diff(bounds))
        order = np.lexsort((words, sources))
        graph = checked(Acceptor(start, bounds, words[order], targets[order], costs[order], finals))
        phones = phones[order]
        phones[np.isin(phones, _numbers(experiment, lang / files.DISAMBIGUATION))] = EPSILON
        known = [EPSILON, *transitions.topology.entry_of_phone]
        for odd in np.setdiff1d(phones, known)[:1]:
            raise DataError(
                f"{path}: has the phone {odd}, which the tree's model lacks; are the two from "
                "different language directories?"
            )
        table_file = experiment.file("lang", files.WORDS)
        table = read_symbol_table(experiment.root / table_file)
        said = set(np.unique(words).tolist()) - {EPSILON}
        for odd in sorted(said - set(table.values()))[:1]:
            raise DataError(f"{path}: has the word {odd}, which {table_file} lacks")
        labels = {word: label for word, label in table.items() if label in said}
        if not labels:
            raise DataError(f"{path}: has no words")
        # Editors differ in whether an accent is a character of its own.
        labels = {_composed(word): label for word, label in labels.items()} | labels
        silences = (n for name in files.SILENCES for n in _numbers(experiment, lang / name))
        return cls(graph, phones, labels, _oov(experiment, labels), next(silences, EPSILON))

    def save(self, path: Path) -> None:
        save_arrays(
            path,
            **self.graph._asdict(),
            phones=self.phones,
            spellings=np.frombuffer(encode_text("\n".join(self.labels)), np.uint8),
            words=np.array(list(self.labels.values())),
            special=np.array([self.oov, self.silence]),
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        """What `save` wrote."""
        stored = load_arrays(path)
        with located(str(path)):
            graph = checked(Acceptor(*(stored[name] for name in Acceptor._fields)))  # type: ignore[arg-type]
        spellings = decode_text(stored["spellings"].tobytes()).split("\n")
        labels = dict(zip(spellings, stored["words"].tolist(), strict=True))
        return cls(graph, stored["phones"], labels, *stored["special"].tolist())

    def spelled(self, transcript: list[str]) -> Iterator[str]:
        """Its words as they are looked up. One that is in `words.txt` as typed stays so."""
        for word in transcript:
            yield from [word] if word in self.labels else _composed(word).split()

    def phone_graph(self, transcript: list[str]) -> Acceptor:
        """Every way to say these words, with the lexicon's costs. It has no epsilons.

        Raises UnusableUtteranceError if there is none.
        """
        spellings = list(self.spelled(transcript))
        words = np.array([self.labels.get(word, self.oov) for word in spellings], np.int32)
        if not words.all():
            raise UnusableUtteranceError(
                f"has the word {spellings[words.argmin()][:80]!r}, which the lexicon lacks, and "
                f"lang has no {files.OOV_WORD} to name a word for it",
                UNKNOWN_WORD,
            )
        room, fits = _USUAL_ARCS_OF_A_WORD * (len(words) + 1), False
        while not fits and room <= _MOST_ARCS:
            graph, fits = inputs_that_give(self.graph, self.phones, words, room)
            room *= 4
        budget = new_budget(16 * _MOST_ARCS)
        if fits:
            graph = without_epsilons(trimmed(graph), budget)
        if not fits or is_exceeded(budget):
            message = f"the graph of its {len(words)} words is too large to build"
            raise UnusableUtteranceError(message, TOO_LARGE)
        if graph.num_arcs == 0:
            raise UnusableUtteranceError(
                f"{files.LEXICON} has no phones for these words in this order", NOT_IN_LEXICON
            )
        return graph


def _composed(word: str) -> str:
    return unicodedata.normalize("NFC", word)


def _numbers(experiment: ChainExperiment, path: Path) -> list[int]:
    """Those of an `.int` or `.csl` file, which need not exist."""
    fields = experiment.text(path).replace(":", " ").split()
    for odd in (each for each in fields if not (each.isdecimal() and len(each) < 10)):
        raise DataError(f"{path}: expected whole numbers, but found {odd[:40]!r}")
    return list(map(int, fields))


def _oov(experiment: ChainExperiment, labels: dict[str, int]) -> int:
    lang = experiment.directory("lang")
    if word := experiment.text(path := lang / files.OOV_WORD):
        label = labels.get(word, EPSILON)
    elif numbers := _numbers(experiment, path := lang / files.OOV_LABEL):
        word, label = str(numbers[0]), numbers[0]
    else:
        return EPSILON
    if label not in labels.values():
        raise DataError(f"{path}: names {word[:80]}, but {files.LEXICON} has no such word")
    return label

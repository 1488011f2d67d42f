"""The rule `graphs` for end-to-end examples, whose phone model may come from the transcripts."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from egsmith.arrays import Int32s
from egsmith.errors import DataError, located
from egsmith.examples.chain.ngrams import NgramCounts
from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.examples.chain.phone_lm import phone_lm_from_counts
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import in_corpus
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.codec import FST
from egsmith.io.sinks import write_file
from egsmith.products.chain import files, graphs
from egsmith.products.chain.e2e.lexicon import Lexicon
from egsmith.products.chain.e2e.sentences import sentence
from egsmith.products.chain.files import TRANSCRIPT, ChainExperiment, transcripts
from egsmith.products.chain.options import FILES, ChainInputs
from egsmith.progress import tracked
from egsmith.report.wording import counted, percent, printable
from egsmith.shards.catalog import Catalog
from egsmith.shards.stored import save_document

_log = logging.getLogger(__name__)

_WORDS_NAMED = 5


class Transcribed(NamedTuple):
    name: str
    words: list[str]
    frames: int


@dataclass(frozen=True)
class WordCounts:
    words: int
    unknown: int
    commonest: list[str]
    """Of those that the lexicon lacks."""
    has_oov: bool

    def describe(self) -> str:
        fate = "the oov word takes their place" if self.has_oov else "their utterances are skipped"
        return f"{self._lacking()}; {fate}"

    def check(self) -> None:
        """The oov word would hide that transcripts and lexicon do not belong together."""
        if 2 * self.unknown > self.words:
            raise DataError(
                f"{self._lacking()}; are the transcripts in another letter case or language than "
                "the words.txt of lang?"
            )

    def _lacking(self) -> str:
        return (
            f"the lexicon lacks {self.unknown:,} of the transcripts' {counted(self.words, 'word')} "
            f"({percent(self.unknown, self.words)}), such as {', '.join(self.commonest)}"
        )


def run(inputs: ChainInputs, phone_lm: PhoneLmOptions, factor: int, seed: int) -> None:
    experiment = Experiment(inputs)
    model = graphs.store_model(experiment)
    lexicon = Lexicon.read(experiment, model.transitions)
    lexicon.save(FILES.lexicon)
    with Catalog(FILES.work) as catalog:
        everything = range(len(catalog))
        counts = count_words(lexicon, _transcribed(catalog, everything))
        for corpus in catalog.corpora if counts.unknown else ():
            with in_corpus(corpus.name):
                count_words(lexicon, _transcribed(catalog, catalog.rows_of(corpus))).check()
        if counts.unknown:
            _log.warning("%s", counts.describe())
        save_document(FILES.word_counts, counts)
        if not files.estimates_phone_lm(experiment):
            graphs.store_graphs(experiment, graphs.given_graphs(experiment, model))
            write_file(FILES.phone_lm, _given_phone_lm(experiment))
            return
        said = sentences(lexicon, _transcribed(catalog, everything), factor, seed)
        estimated = estimate(said, phone_lm)
    graphs.store_graphs(experiment, graphs.graphs_of(model, estimated))
    write_file(FILES.phone_lm, FST.encode(estimated))


def count_words(lexicon: Lexicon, utterances: Iterable[Transcribed]) -> WordCounts:
    counts = Counter(word for each in utterances for word in lexicon.spelled(each.words))
    unknown = Counter({word: n for word, n in counts.items() if word not in lexicon.labels})
    commonest = [printable(word[:40]) for word, _ in unknown.most_common(_WORDS_NAMED)]
    return WordCounts(counts.total(), unknown.total(), commonest, bool(lexicon.oov))


def sentences(
    lexicon: Lexicon, utterances: Iterable[Transcribed], factor: int, seed: int
) -> Iterator[Int32s]:
    """Held-out utterances count too, since the model is not smoothed and would forbid some."""
    for name, words, frames in utterances:
        if (phones := sentence(lexicon, name, words, -(-frames // factor), seed)) is not None:
            yield phones


def estimate(phones: Iterable[Int32s], options: PhoneLmOptions) -> Acceptor:
    counts, is_empty = NgramCounts(options.ngram_order), True
    for each in phones:
        counts.add(each)
        is_empty = False
    if is_empty:
        raise DataError(
            "no transcript is left for the phone model: each has a word that the lexicon lacks, "
            "or more words than its utterance has frames"
        )
    with located("the phone model of the transcripts"):
        return phone_lm_from_counts(counts, options)


def _transcribed(catalog: Catalog, utterances: range) -> Iterator[Transcribed]:
    for utterance in tracked(utterances, "transcripts", len(utterances)):
        words = TRANSCRIPT.decode(catalog.stored(transcripts.name, utterance))
        yield Transcribed(catalog.key(utterance), words, catalog.frames.item(utterance))


def _given_phone_lm(experiment: ChainExperiment) -> bytes:
    """Nothing, if `chain-graphs` has none. `train_e2e.py` then needs only that the file exists."""
    path = files.model_directories(experiment)[0] / files.PHONE_LM
    return (experiment.root / path).read_bytes() if experiment.has(path) else b""

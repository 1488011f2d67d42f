"""The inputs of end-to-end examples: the transcripts, and the files of `lang`."""

from collections.abc import Iterator
from pathlib import Path

from egsmith.experiment import tables
from egsmith.experiment.files import TablePart, rate_files
from egsmith.experiment.tables import Table
from egsmith.io.codec import Codec
from egsmith.io.reader import Reader
from egsmith.io.text import decode_text, encode_text
from egsmith.io.writer import Writer
from egsmith.products.chain import files
from egsmith.products.chain.files import ChainExperiment
from egsmith.products.chain.options import ChainInputs

LEXICON, WORDS, DISAMBIGUATION = "L.fst", "words.txt", "phones/disambig.int"
OOV_WORD, OOV_LABEL = "oov.txt", "oov.int"
SILENCES = ("phones/optional_silence.int", "phones/optional_silence.csl")
SCALES = "scale_opts"
"""Beside a tree from `prepare_e2e.sh`: the flags with which Kaldi compiled its graphs."""


def _read_words(reader: Reader) -> list[str]:
    reader.binary = False
    return [decode_text(word) for word in reader.line("a transcript").split()]


def _write_words(writer: Writer, words: list[str]) -> None:
    writer.raw(encode_text(" ".join(words) + "\n"))


TRANSCRIPT: Codec[list[str]] = Codec(_read_words, _write_words, marked=False)
_TRANSCRIPTS = tables.ValueKind(TRANSCRIPT, lambda words: (len(words), 0), is_text=True)


@Table("data", "transcript", _TRANSCRIPTS, group="transcripts")
def transcripts(experiment: ChainExperiment) -> list[TablePart]:
    return [TablePart(str(experiment.file("data", "text")), is_script=False)]


def label_tables(inputs: ChainInputs) -> list[Table]:
    return [transcripts, *([files.deriv_weights] if inputs.deriv_weights else [])]


def graph_inputs(experiment: ChainExperiment) -> Iterator[Path]:
    """What the graphs and the lexicon are made from, beside the transcripts."""
    yield from files.graph_inputs(experiment)
    yield from (experiment.file("lang", name) for name in (LEXICON, WORDS))
    optional = (DISAMBIGUATION, OOV_WORD, OOV_LABEL, *SILENCES)
    yield from (experiment.directory("lang") / name for name in optional)
    yield from (each / files.PHONE_LM for each in files.model_directories(experiment))


def system_files(experiment: ChainExperiment) -> Iterator[Path]:
    """All that the plan may compare. Most need not exist."""
    yield from graph_inputs(experiment)
    directories = files.model_directories(experiment)
    yield from (each / files.PHONES for each in (experiment.directory("lang"), *directories))
    yield from (each / SCALES for each in directories)
    yield from rate_files(directories)
    if experiment.inputs.chain_tree:
        yield from files.of_chain_tree(experiment)

"""The inputs of `cegs/`: its tables, and the small files of its tree, graphs and lexicon."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from egsmith.arrays import Floats
from egsmith.errors import DataError, OptionError
from egsmith.experiment import tables
from egsmith.experiment.files import RATE, Experiment, TablePart, rate_files
from egsmith.experiment.tables import Table
from egsmith.io.codec import Codec
from egsmith.io.matrices import VECTOR
from egsmith.io.reader import Reader
from egsmith.io.text import decode_text, encode_text
from egsmith.io.writer import Writer
from egsmith.products.chain.options import FILES, ChainInputs
from egsmith.products.nnet3.network import Target, find_target

ChainExperiment: TypeAlias = Experiment[ChainInputs]

GRAPH_FILES = [path.name for path in FILES.graphs]
TREE, TRANSITIONS, DENOMINATOR, NORMALIZATION = GRAPH_FILES
MODEL, PHONES, PHONE_LM = "final.mdl", "phones.txt", "phone_lm.fst"
FLAT = "0.mdl"
REAL_TRANSITIONS = "real.trans_mdl"
"""Beside a tree that only stands in for a model's own: that model's transitions."""
SCALES = "scale_opts"
"""Beside a tree from `prepare_e2e.sh`: the flags with which Kaldi compiled its graphs."""
LEXICON, WORDS, DISAMBIGUATION = "L.fst", "words.txt", "phones/disambig.int"
OOV_WORD, OOV_LABEL = "oov.txt", "oov.int"
SILENCES = ("phones/optional_silence.int", "phones/optional_silence.csl")


@Table(
    "numerator-lattices",
    "numerator lattice",
    tables.LATTICE,
    group="numerator_lattices",
    has_own_model=True,
)
def numerator_lattices(experiment: ChainExperiment) -> list[TablePart]:
    return experiment.parts("numerator-lattices", "lat")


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


def _measure_weights(weights: Floats) -> tables.Shape:
    tables.measure_vector(weights)
    if (lowest := weights.min(initial=0)) < 0:
        raise DataError(f"has the negative weight {lowest:g}")
    return len(weights), 0


_WEIGHTS = tables.ValueKind(VECTOR, _measure_weights, unit="weights")


@Table("deriv-weights", "derivative weights", _WEIGHTS, group="deriv_weights")
def deriv_weights(experiment: ChainExperiment) -> list[TablePart]:
    return experiment.named_table("deriv-weights", "deriv_weights")


@Table("chain-tree", "alignment", tables.ALIGNMENT, group=None, has_own_model=True)
def tree_alignments(experiment: ChainExperiment) -> list[TablePart]:
    """They are read once and in order, for the phone model. They may be of another corpus."""
    if not experiment.inputs.chain_tree:
        return []
    directory = experiment.directory("chain-tree")
    return experiment.numbered(directory, "ali", needed=estimates_phone_lm(experiment))


def label_tables(inputs: ChainInputs, is_e2e: bool) -> list[Table]:
    spoken = transcripts if is_e2e else numerator_lattices
    return [spoken, *([deriv_weights] if inputs.deriv_weights else [])]


def chain_target(inputs: ChainInputs, has_rival: bool) -> Target:
    return find_target(
        inputs, inputs.model, inputs.chain_graphs, for_chain=True, has_rival=has_rival
    )


def tree_and_model(experiment: ChainExperiment) -> tuple[Path, Path]:
    """Those that go into `cegs/`."""
    inputs = experiment.inputs
    if inputs.chain_graphs:
        directory = experiment.directory("chain-graphs")
        for model in filter(experiment.has, (directory / TRANSITIONS, directory / MODEL)):
            return experiment.file("chain-graphs", TREE), model
        raise DataError(f"{directory}: has neither {TRANSITIONS} nor {MODEL}, but one is needed")
    if inputs.chain_tree:
        return of_chain_tree(experiment)
    raise OptionError("inputs: chain-tree or chain-graphs is needed, but neither is given")


def of_chain_tree(experiment: ChainExperiment) -> tuple[Path, Path]:
    """Its tree and its model. In one for a flat start, `final.mdl` is at most a link."""
    tree = experiment.file("chain-tree", TREE)
    is_flat = not experiment.has(tree.with_name(MODEL)) and experiment.has(tree.with_name(FLAT))
    return tree, experiment.file("chain-tree", FLAT if is_flat else MODEL)


def written_phone_lm(experiment: ChainExperiment) -> Path | None:
    """Recipes for wake words and end-to-end models keep their own beside the tree."""
    tree = experiment.inputs.chain_tree
    return Path(tree, PHONE_LM) if tree and experiment.has(Path(tree, PHONE_LM)) else None


def estimates_phone_lm(experiment: ChainExperiment) -> bool:
    """Whether the graphs are built from the tree's alignments or, with `e2e`, the transcripts."""
    return not (experiment.inputs.chain_graphs or written_phone_lm(experiment))


def model_directories(experiment: ChainExperiment) -> list[Path]:
    """Those of the chain model, in the order in which they are believed."""
    keys = ("chain-graphs", "chain-tree")
    return [experiment.directory(key) for key in keys if experiment.inputs.get(key)]


def phone_symbols(experiment: ChainExperiment) -> Path | None:
    return _beside_model(experiment, PHONES)


def real_transitions(experiment: ChainExperiment) -> Path | None:
    return _beside_model(experiment, REAL_TRANSITIONS)


def _beside_model(experiment: ChainExperiment, name: str) -> Path | None:
    paths = (directory / name for directory in model_directories(experiment))
    return next(filter(experiment.has, paths), None)


def graph_inputs(experiment: ChainExperiment, is_e2e: bool) -> Iterator[Path]:
    """What the graphs and any lexicon are made from, beside the alignments or transcripts."""
    yield from tree_and_model(experiment)
    if experiment.inputs.chain_graphs:
        yield from (experiment.file("chain-graphs", name) for name in (DENOMINATOR, NORMALIZATION))
    else:
        yield experiment.directory("chain-tree") / PHONE_LM
    if is_e2e:
        yield from (experiment.file("lang", name) for name in (LEXICON, WORDS))
        optional = (DISAMBIGUATION, OOV_WORD, OOV_LABEL, *SILENCES)
        yield from (experiment.directory("lang") / name for name in optional)
        yield from (each / PHONE_LM for each in model_directories(experiment))


def system_files(experiment: ChainExperiment, is_e2e: bool) -> Iterator[Path]:
    """All that the plan may compare. Most need not exist."""
    yield from graph_inputs(experiment, is_e2e)
    directories = model_directories(experiment)
    yield from (each / PHONES for each in directories)
    yield from rate_files(directories)
    if experiment.inputs.chain_tree:
        yield from of_chain_tree(experiment)
    if is_e2e:
        yield experiment.directory("lang") / PHONES
        yield from (each / SCALES for each in directories)
    else:
        yield experiment.file("numerator-lattices", MODEL)
        yield from (experiment.directory("numerator-lattices") / name for name in (PHONES, RATE))
        yield from (Path(part.name) for part in tree_alignments.find(experiment))

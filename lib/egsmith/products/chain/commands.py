"""The commands that make chain examples, in the order in which Kaldi's scripts run them."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import click

from egsmith.arrays import Int32s
from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.examples.chain.codec import CHAIN_EXAMPLE, SUPERVISION
from egsmith.examples.chain.denominator import make_denominator, make_normalization, unused_pdfs
from egsmith.examples.chain.drops import check_drops
from egsmith.examples.chain.example import ChainExample, ChainOutput, Supervision
from egsmith.examples.chain.extraction import ChainExampleOptions, extract_chain_examples
from egsmith.examples.chain.ngrams import NgramCounts
from egsmith.examples.chain.normalization import Normalizer
from egsmith.examples.chain.options import PhoneLmOptions, SupervisionOptions
from egsmith.examples.chain.phone_lm import phone_lm_from_counts
from egsmith.examples.chain.renormalization import was_normalized
from egsmith.examples.chain.supervision import SupervisionBuilder
from egsmith.examples.chain.whole_extraction import WholeExampleOptions, extract_whole_examples
from egsmith.flags import kaldi_command
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.codec import FST
from egsmith.hmm.phone_lengths import PHONE_LENGTHS
from egsmith.hmm.transition_model import read_transition_model
from egsmith.hmm.tree import TREE, check_tree
from egsmith.io.codec import Codec, read_object, write_object
from egsmith.io.join import UtteranceCounts
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.sinks import Sink
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table, table_name
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import Lattice
from egsmith.lattice.options import PhoneAlignmentOptions
from egsmith.lattice.phone_alignment import PhoneAligner
from egsmith.options import Options, option
from egsmith.process import keep_freed_memory
from egsmith.progress import tracked

T = TypeVar("T")
R = TypeVar("R")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EstimatePhoneLmOptions(PhoneLmOptions):
    binary: bool = option(True, "Ignored, as in Kaldi: the model is always binary.")


@kaldi_command("chain-est-phone-lm", options=EstimatePhoneLmOptions)
@click.argument("phones_in")
@click.argument("phone_lm_out")
def chain_est_phone_lm(options: EstimatePhoneLmOptions, phones_in: str, phone_lm_out: str) -> None:
    """Estimate the unsmoothed phone model of a denominator graph.

    \b
    ali-to-phones final.mdl 'ark:gunzip -c ali.*.gz |' ark:- |
        egsmith chain-est-phone-lm --num-extra-lm-states=2000 ark:- phone_lm.fst
    """
    name = table_name(phones_in)
    counts = NgramCounts(options.ngram_order)
    for key, phones in tracked(read_table(phones_in, INT_VECTOR), "utterances"):
        with located(f"{name}: utterance {key}"):
            counts.add(phones)
    with located(name):
        phone_lm = phone_lm_from_counts(counts, options)
    write_object(phone_lm_out, FST, phone_lm)
    _log.info("wrote a phone model of %s", _size(phone_lm))


@kaldi_command("chain-make-den-fst")
@click.argument("tree_in")
@click.argument("model")
@click.argument("phone_lm_in")
@click.argument("denominator_out")
@click.argument("normalization_out")
def chain_make_den_fst(
    tree_in: str, model: str, phone_lm_in: str, denominator_out: str, normalization_out: str
) -> None:
    """Make the denominator graph, and the form of it by which examples are normalized.

    The phone model must be an acceptor without epsilons.

    \b
    egsmith chain-make-den-fst tree 0.trans_mdl phone_lm.fst den.fst normalization.fst
    """
    tree = read_object(tree_in, TREE)
    transitions = read_transition_model(model)
    with located(f"{tree_in} and {model}"):
        check_tree(tree, transitions)
    phone_lm = read_object(phone_lm_in, FST)
    with located(phone_lm_in):
        denominator = make_denominator(tree, transitions, phone_lm)
        normalization = make_normalization(denominator)
    unused = unused_pdfs(denominator, transitions.num_pdfs)
    if len(unused):
        _log.warning(
            "%d of %d pdfs are not in the denominator graph; the first is %d",
            len(unused),
            transitions.num_pdfs,
            unused[0],
        )
    _write_together((denominator_out, denominator), (normalization_out, normalization))
    _log.info("wrote a denominator graph of %s", _size(denominator))


def _write_together(*outputs: tuple[str, Acceptor]) -> None:
    """No file is put in place until all are written."""
    with contextlib.ExitStack() as landing:
        for name, graph in outputs:
            sink = landing.enter_context(Sink(name))
            sink.write(FST.encode(graph, binary=True))
            sink.finish()


def _size(graph: Acceptor) -> str:
    return f"{graph.num_states} states and {graph.num_arcs} arcs"


@dataclass(frozen=True, kw_only=True)
class AlignPhonesOptions(PhoneAlignmentOptions):
    output_error_lats: bool = option(
        True,
        "Also write lattices that end inside a phone, as when decoding reached no final state.",
    )


@kaldi_command("lattice-align-phones", options=AlignPhonesOptions)
@click.argument("model")
@click.argument("lattices_in")
@click.argument("lattices_out")
def lattice_align_phones(
    options: AlignPhonesOptions, model: str, lattices_in: str, lattices_out: str
) -> None:
    """Divide the arcs of lattices at the ends of phones.

    A lattice that is not of the model's HMMs is an error. As in Kaldi, the command also fails,
    after writing, unless most lattices are aligned to the end of their last phone.

    \b
    egsmith lattice-align-phones --replace-output-symbols=true final.mdl \\
        ark:lat.1.gz ark:phones.lats
    """
    aligner = PhoneAligner(read_transition_model(model), options)
    counts = UtteranceCounts()
    name, keeps_all = table_name(lattices_in), options.output_error_lats
    lattices = _usable(lattices_in, COMPACT_LATTICE, "lattices", aligner.align, counts.skipped)
    with TableWriter(lattices_out, COMPACT_LATTICE) as writer:
        for key, (aligned, ends_inside_phone) in lattices:
            if ends_inside_phone:
                action = "writing it all the same" if keeps_all else "skipping it"
                _log.warning(
                    "%s: utterance %s: the lattice ends inside a phone; %s", name, key, action
                )
                counts.skipped["ends inside a phone"] += 1
            else:
                counts.used += 1
            if keeps_all or not ends_inside_phone:
                writer.write(key, aligned)
    _need_most(name, counts, f"aligned {counts.used} of {counts.total} lattices")


def _usable(
    table: str, codec: Codec[T], unit: str, work: Callable[[T], R], skipped: Counter[str]
) -> Iterator[tuple[str, R]]:
    """What `work` makes of each of a table's `unit`. Any that it cannot use are `skipped`."""
    name, is_empty = table_name(table), True
    noun, action = ("example", "dropping") if unit == "examples" else ("utterance", "skipping")
    for key, value in tracked(read_table(table, codec), unit):
        is_empty = False
        try:
            with located(f"{name}: {noun} {key}"):
                result = work(value)
        except UnusableUtteranceError as error:
            _log.warning("%s; %s it", error, action)
            skipped[error.reason] += 1
        else:
            yield key, result
    if is_empty:
        raise DataError(f"{name}: holds no {unit}")


def _need_most(name: str, counts: UtteranceCounts, outcome: str) -> None:
    if counts.used <= counts.skipped.total():
        raise DataError(f"{name}: only {outcome}{counts.reasons}")
    _log.info("%s%s", outcome, counts.reasons)


@dataclass(frozen=True, kw_only=True)
class GetSupervisionOptions(SupervisionOptions):
    lattice_input: bool = option(False, "Read lattices of phones, not phones with lengths.")
    weight: float = option(
        1.0,
        "Weight of these utterances in training. Kaldi takes this flag but ignores it.",
        at_least=1e-6,
        at_most=1e6,
    )


@kaldi_command("chain-get-supervision", options=GetSupervisionOptions)
@click.argument("tree")
@click.argument("model")
@click.argument("phones_in")
@click.argument("supervisions_out")
def chain_get_supervision(
    options: GetSupervisionOptions, tree: str, model: str, phones_in: str, supervisions_out: str
) -> None:
    """Make each utterance's chain supervision from its phones.

    PHONES_IN is from `ali-to-phones --write-lengths=true` or, with `--lattice-input`, from
    `lattice-align-phones --replace-output-symbols=true`. TREE and MODEL are the chain system's.
    An utterance whose phones do not fit its frames is skipped. As in Kaldi, the command fails,
    after writing, unless most utterances have a supervision.

    \b
    egsmith chain-get-supervision --lattice-input=true --frame-subsampling-factor=3 \\
        tree 0.trans_mdl ark:phones.lats ark:supervisions.ark
    """
    keep_freed_memory()
    system = read_object(tree, TREE), read_transition_model(model)
    with located(f"{tree} and {model}"):
        builder = SupervisionBuilder(*system, options)
    codec: Codec[Any] = COMPACT_LATTICE if options.lattice_input else PHONE_LENGTHS
    counts, supervise = UtteranceCounts(), partial(_supervise, builder)
    with TableWriter(supervisions_out, SUPERVISION) as writer:
        for key, supervision in _usable(phones_in, codec, "utterances", supervise, counts.skipped):
            writer.write(key, replace(supervision, weight=options.weight))
            counts.used += 1
    outcome = f"made supervisions for {counts.used} of {counts.total} utterances"
    _need_most(table_name(phones_in), counts, outcome)


def _supervise(builder: SupervisionBuilder, phones: Lattice | Int32s) -> Supervision:
    if isinstance(phones, Lattice):
        return builder.from_lattice(phones)
    return builder.from_phones(*phones.T)


@kaldi_command("nnet3-chain-get-egs", options=ChainExampleOptions)
@click.argument("normalization_fst", nargs=-1, metavar="[NORMALIZATION_FST]")
@click.argument("features")
@click.argument("supervisions")
@click.argument("examples_out")
def nnet3_chain_get_egs(
    options: ChainExampleOptions,
    normalization_fst: tuple[str, ...],
    features: str,
    supervisions: str,
    examples_out: str,
) -> None:
    """Cut utterances and their supervisions into chain examples.

    Without the normalization graph, they need nnet3-chain-normalize-egs before training.

    \b
    egsmith nnet3-chain-get-egs --left-context=15 --right-context=12 \\
        --num-frames=150,110,100 --frame-subsampling-factor=3 \\
        normalization.fst scp:feats.scp ark:supervisions.ark ark:cegs.ark
    """
    normalization = _optional(normalization_fst, others=3)
    blocks = extract_chain_examples(features, supervisions, options, normalization=normalization)
    with TableWriter(examples_out, CHAIN_EXAMPLE) as writer:
        writer.write_blocks(blocks)


@kaldi_command("nnet3-chain-e2e-get-egs", options=WholeExampleOptions)
@click.argument("normalization_fst", nargs=-1, metavar="[NORMALIZATION_FST]")
@click.argument("features")
@click.argument("graphs")
@click.argument("model")
@click.argument("examples_out")
def nnet3_chain_e2e_get_egs(
    options: WholeExampleOptions,
    normalization_fst: tuple[str, ...],
    features: str,
    graphs: str,
    model: str,
    examples_out: str,
) -> None:
    """Make an end-to-end chain example of each utterance and its training graph.

    GRAPHS is from `compile-train-graphs`. As in Kaldi, an utterance within 4 frames of one of
    `--num-frames` gets that length. Any other is padded to the next with its last frame, where
    Kaldi fails. Without the normalization graph, the examples need nnet3-chain-normalize-egs.

    \b
    egsmith nnet3-chain-e2e-get-egs --left-context=15 --right-context=12 \\
        --num-frames=150,210,300,420,600 --frame-subsampling-factor=3 \\
        normalization.fst scp:feats.scp ark:fst.1.ark 0.trans_mdl ark:cegs.ark
    """
    normalization = _optional(normalization_fst, others=4)
    blocks = extract_whole_examples(features, graphs, model, options, normalization=normalization)
    with TableWriter(examples_out, CHAIN_EXAMPLE) as writer:
        writer.write_blocks(blocks)


def _optional(given: tuple[str, ...], others: int) -> str | None:
    """An argument that may stand before so many `others`."""
    if len(given) > 1:
        count = len(given) + others
        raise click.UsageError(f"Takes {others} or {others + 1} arguments, but got {count}.")
    return given[0] if given else None


@dataclass(frozen=True, kw_only=True)
class NormalizeOptions(Options):
    normalization_fst_scale: float = option(
        1.0, "Scale of the normalization graph's costs.", at_least=0
    )
    max_skipped: float = option(
        0.5, "Fail if a larger share of the examples is dropped.", at_least=0, at_most=1
    )


@kaldi_command("nnet3-chain-normalize-egs", options=NormalizeOptions)
@click.argument("normalization_fst")
@click.argument("examples_in")
@click.argument("examples_out")
def nnet3_chain_normalize_egs(
    options: NormalizeOptions, normalization_fst: str, examples_in: str, examples_out: str
) -> None:
    """Add the costs of the normalization graph to chain examples that were made without it.

    An example that the graph has no path for is dropped with a warning. One that is normalized
    already is an error. Constrained examples must not be merged yet.

    \b
    egsmith nnet3-chain-normalize-egs normalization.fst ark:raw.cegs ark:normalized.cegs
    """
    keep_freed_memory()
    graph = read_object(normalization_fst, FST)
    with located(normalization_fst):
        normalizer = Normalizer(graph, scale=options.normalization_fst_scale)
    dropped: Counter[str] = Counter()
    normalize = partial(_normalized, normalizer=normalizer)
    with TableWriter(examples_out, CHAIN_EXAMPLE) as writer:
        for key, example in _usable(examples_in, CHAIN_EXAMPLE, "examples", normalize, dropped):
            writer.write(key, example)
        with located(table_name(examples_in)):
            check_drops(writer.count, dropped, options.max_skipped)
    _log.info("normalized %d examples", writer.count)


def _normalized(example: ChainExample, normalizer: Normalizer) -> ChainExample:
    if len(example.outputs) != 1:
        raise DataError(f"has {len(example.outputs)} outputs, but the graph is for 1")
    (output,) = example.outputs
    if was_normalized(output.supervision, normalizer):
        raise DataError(
            "is normalized already, as are all in a finished egs directory; a second time would "
            "count the graph's costs twice"
        )
    normalized = normalizer.normalized(output.supervision)
    output = ChainOutput(output.name, output.indexes, normalized, output.deriv_weights)
    return ChainExample(example.inputs, (output,))

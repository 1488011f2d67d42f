"""The commands that make the phone model and the denominator graph."""

import contextlib
import logging
from dataclasses import dataclass

import click

from egsmith.errors import located
from egsmith.examples.chain.denominator import make_denominator, make_normalization, unused_pdfs
from egsmith.examples.chain.ngrams import NgramCounts
from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.examples.chain.phone_lm import phone_lm_from_counts
from egsmith.flags import kaldi_command
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.codec import FST
from egsmith.hmm.transition_model import read_transition_model
from egsmith.hmm.tree import TREE, check_tree
from egsmith.io.codec import read_object, write_object
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.sinks import Sink
from egsmith.io.tables import read_table, table_name
from egsmith.options import option
from egsmith.progress import tracked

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

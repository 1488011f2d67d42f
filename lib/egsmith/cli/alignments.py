"""The commands that turn alignments into the labels of frame examples."""

import logging

import click

from egsmith.errors import DataError, located
from egsmith.flags import kaldi_command
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table, table_name
from egsmith.progress import tracked

_log = logging.getLogger(__name__)


@kaldi_command("ali-to-pdf")
@click.argument("model")
@click.argument("alignments")
@click.argument("pdfs_out")
def ali_to_pdf(model: str, alignments: str, pdfs_out: str) -> None:
    """Replace each transition-id of alignments by its pdf.

    MODEL is a GMM, nnet2 or nnet3 model, or a transition model alone. A transition-id that it
    does not have is an error.

    \b
    egsmith ali-to-pdf final.mdl ark:ali.1.gz ark,t:-
    """
    transitions = read_transition_model(model)
    name = table_name(alignments)
    with TableWriter(pdfs_out, INT_VECTOR) as writer:
        for key, alignment in tracked(read_table(alignments, INT_VECTOR), "alignments"):
            with located(f"{name}: utterance {key}"):
                pdfs = transitions.to_pdfs(alignment)
            writer.write(key, pdfs)
    # Unlike ali-to-post, Kaldi's program does not fail for this.
    if not writer.count:
        _log.warning("%s: holds no alignments", name)
    _log.info("converted %d alignments to pdfs", writer.count)


@kaldi_command("ali-to-post")
@click.argument("alignments")
@click.argument("posteriors_out")
def ali_to_post(alignments: str, posteriors_out: str) -> None:
    """Write alignments as posteriors, in which each frame has one label of weight 1.

    The labels stay what they are. Frame examples need pdfs, so ali-to-pdf comes first.

    \b
    egsmith ali-to-pdf final.mdl ark:ali.1.gz ark:- | egsmith ali-to-post ark:- ark:pdf.post
    """
    with TableWriter(posteriors_out, POSTERIORS) as writer:
        for key, labels in tracked(read_table(alignments, INT_VECTOR), "alignments"):
            writer.write(key, Posteriors.from_labels(labels))
        if not writer.count:
            raise DataError(f"{table_name(alignments)}: holds no alignments")
    _log.info("converted %d alignments to posteriors", writer.count)

"""The command that divides lattices into phones."""

import logging
from dataclasses import dataclass

import click

from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.flags import kaldi_command
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.join import UtteranceCounts
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table, table_name
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.options import PhoneAlignmentOptions
from egsmith.lattice.phone_alignment import PhoneAligner
from egsmith.options import option
from egsmith.progress import tracked

_log = logging.getLogger(__name__)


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
    name = table_name(lattices_in)
    counts = UtteranceCounts()
    with TableWriter(lattices_out, COMPACT_LATTICE) as writer:
        for key, lattice in tracked(read_table(lattices_in, COMPACT_LATTICE), "lattices"):
            place = f"{name}: utterance {key}"
            try:
                with located(place):
                    aligned, ends_inside_phone = aligner.align(lattice)
            except UnusableUtteranceError as error:
                _log.warning("%s; skipping it", error)
                counts.skipped[error.reason] += 1
                continue
            if ends_inside_phone:
                action = "writing it all the same" if options.output_error_lats else "skipping it"
                _log.warning("%s: the lattice ends inside a phone; %s", place, action)
                counts.skipped["ends inside a phone"] += 1
            else:
                counts.used += 1
            if options.output_error_lats or not ends_inside_phone:
                writer.write(key, aligned)
        if not counts.total:
            raise DataError(f"{name}: holds no lattices")
    outcome = f"aligned {counts.used} of {counts.total} lattices{counts.reasons}"
    if counts.used <= counts.skipped.total():
        raise DataError(f"{name}: only {outcome}")
    _log.info("%s", outcome)

"""The command that makes each utterance's supervision."""

import dataclasses
import logging
from dataclasses import dataclass
from typing import Any

import click

from egsmith.arrays import Int32s
from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.examples.chain.codec import SUPERVISION
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.options import SupervisionOptions
from egsmith.examples.chain.supervision import SupervisionBuilder
from egsmith.flags import kaldi_command
from egsmith.hmm.phone_lengths import PHONE_LENGTHS
from egsmith.hmm.transition_model import read_transition_model
from egsmith.hmm.tree import TREE
from egsmith.io.codec import Codec, read_object
from egsmith.io.join import UtteranceCounts
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table, table_name
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import Lattice
from egsmith.options import option
from egsmith.process import keep_freed_memory
from egsmith.progress import tracked

_log = logging.getLogger(__name__)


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
    name = table_name(phones_in)
    counts = UtteranceCounts()
    with TableWriter(supervisions_out, SUPERVISION) as writer:
        for key, phones in tracked(read_table(phones_in, codec), "utterances"):
            try:
                with located(f"{name}: utterance {key}"):
                    supervision = _supervise(builder, phones)
            except UnusableUtteranceError as error:
                _log.warning("%s; skipping it", error)
                counts.skipped[error.reason] += 1
                continue
            writer.write(key, dataclasses.replace(supervision, weight=options.weight))
            counts.used += 1
        if not counts.total:
            raise DataError(f"{name}: holds no utterances")
    outcome = f"made supervisions for {counts.used} of {counts.total} utterances{counts.reasons}"
    if counts.used <= counts.skipped.total():
        raise DataError(f"{name}: only {outcome}")
    _log.info("%s", outcome)


def _supervise(builder: SupervisionBuilder, phones: Lattice | Int32s) -> Supervision:
    if isinstance(phones, Lattice):
        return builder.from_lattice(phones)
    return builder.from_phones(*phones.T)

"""Commands for nnet2's discriminative examples, and the one that makes nnet3's."""

import contextlib
import logging
from collections.abc import Iterable

import click

from egsmith.copy_commands import NO_EXAMPLES, Blocks, CopyCommands
from egsmith.errors import DataError, located
from egsmith.examples.discriminative.archives import combine_table, renumbered, with_speaker_vectors
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.discriminative.comparison import TableHash, compare_hashes
from egsmith.examples.discriminative.example import DiscriminativeExample
from egsmith.examples.discriminative.extraction import extract_examples
from egsmith.examples.discriminative.options import (
    CombineOptions,
    CompareOptions,
    GetOptions,
    SpeakerVectorOptions,
    SplitOptions,
)
from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE
from egsmith.examples.nnet3_discriminative.extraction import (
    DiscriminativeExampleOptions,
    extract_discriminative_examples,
)
from egsmith.flags import kaldi_command
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import table_name
from egsmith.lattice.criteria import Criterion
from egsmith.products.discriminative.format import FORMAT, advising

_log = logging.getLogger(__name__)


@kaldi_command("nnet-get-egs-discriminative", splitting=SplitOptions, options=GetOptions)
@click.argument("model")
@click.argument("features")
@click.argument("alignments")
@click.argument("lattices")
@click.argument("examples")
def nnet_get_egs_discriminative(
    splitting: SplitOptions,
    options: GetOptions,
    model: str,
    features: str,
    alignments: str,
    lattices: str,
    examples: str,
) -> None:
    """Make examples for sequence training, split and cut down to the frames that it needs.

    \b
    egsmith nnet-get-egs-discriminative --criterion=mmi final.mdl ark:feats.ark \\
        ark:ali.ark ark:lat.1.gz ark:1.degs
    """
    made = extract_examples(model, features, alignments, lattices, splitting, options)
    with contextlib.closing(made):
        _write_examples(made, examples)


@kaldi_command("nnet-combine-egs-discriminative", options=CombineOptions)
@click.argument("examples_in")
@click.argument("examples_out")
def nnet_combine_egs_discriminative(
    options: CombineOptions, examples_in: str, examples_out: str
) -> None:
    """Pack short discriminative examples into longer ones, which train faster.

    \b
    egsmith nnet-combine-egs-discriminative --max-length=512 ark:1.degs ark:combined.degs
    """
    codec = advising(FORMAT, "nnet3-discriminative-merge-egs").codec
    _write_examples(combine_table(examples_in, options, codec), examples_out, source=examples_in)


def _edited(blocks: Blocks, options: SpeakerVectorOptions, name: str) -> Blocks:
    dim = options.const_feat_dim
    return with_speaker_vectors(blocks, dim, name) if dim else blocks


def _commands(nnet3_command: str) -> CopyCommands:
    return CopyCommands(advising(FORMAT, nnet3_command), rekey=renumbered)


nnet_copy_egs_discriminative = _commands("nnet3-discriminative-copy-egs").copy(
    "nnet-copy-egs-discriminative",
    "ark:all.degs ark:1.degs ark:2.degs",
    edit=_edited,
    edit_options=SpeakerVectorOptions,
)
nnet_shuffle_egs_discriminative = _commands("nnet3-discriminative-shuffle-egs").shuffle(
    "nnet-shuffle-egs-discriminative", "--srand=1 ark:1.degs ark:shuffled.degs"
)


@kaldi_command("nnet-compare-hash-discriminative", options=CompareOptions)
@click.argument("model")
@click.argument("examples")
@click.argument("reference")
def nnet_compare_hash_discriminative(
    options: CompareOptions, model: str, examples: str, reference: str
) -> None:
    """Fail unless two tables of discriminative examples give the same gradient.

    The measure is |A - B| / |B| of their gradient hashes, in the Frobenius norm. Compression
    alone can put small tables over the threshold; the error then says so.

    \b
    egsmith nnet-compare-hash-discriminative --criterion=mmi final.mdl ark:1.degs ark:2.degs
    """
    criterion = Criterion(read_transition_model(model), options)
    hashes = []
    for table in (examples, reference):
        hashes.append(TableHash.of(table, criterion, options.lm_scale))
        total = hashes[-1].gradient
        _log.info(
            "%s: %d frames, numerator weight %.7g, denominator weight %.7g",
            table_name(table),
            total.frames,
            total.numerator_weight,
            total.denominator_weight,
        )
    with located(f"{table_name(examples)} and {table_name(reference)}"):
        difference = compare_hashes(hashes[0], hashes[1], options.threshold)
    _log.info("the gradient hashes differ by %.3g", difference)


def _write_examples(
    examples: Iterable[DiscriminativeExample], target: str, *, source: str | None = None
) -> None:
    """Given a `source`, to have no examples is its fault."""
    with TableWriter(target, DISCRIMINATIVE_EXAMPLE) as writer:
        for number, example in enumerate(examples):
            writer.write(str(number), example)
        if source is not None and writer.count == 0:
            raise DataError(f"{table_name(source)}: {NO_EXAMPLES}")
    _log.info("wrote %d examples", writer.count)


@kaldi_command("nnet3-discriminative-get-egs", options=DiscriminativeExampleOptions)
@click.argument("model")
@click.argument("features")
@click.argument("lattices")
@click.argument("alignments")
@click.argument("examples_out")
def nnet3_discriminative_get_egs(
    options: DiscriminativeExampleOptions,
    model: str,
    features: str,
    lattices: str,
    alignments: str,
    examples_out: str,
) -> None:
    """Cut utterances, their denominator lattices and their alignments into nnet3 examples.

    Training must use the same acoustic scale. For a chain model, give --acoustic-scale=1 and its
    --frame-subsampling-factor.

    \b
    egsmith nnet3-discriminative-get-egs --left-context=25 --right-context=9 \\
        --num-frames=150 --num-frames-overlap=30 \\
        final.mdl scp:feats.scp ark:lat.1.gz ark:ali.1.gz ark:degs.ark
    """
    blocks = extract_discriminative_examples(model, features, lattices, alignments, options)
    with TableWriter(examples_out, NNET3_DISCRIMINATIVE_EXAMPLE) as writer:
        writer.write_blocks(blocks)

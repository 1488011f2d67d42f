"""The command that makes nnet3's discriminative examples."""

import click

from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE
from egsmith.examples.nnet3_discriminative.extraction import (
    DiscriminativeExampleOptions,
    extract_discriminative_examples,
)
from egsmith.flags import kaldi_command
from egsmith.io.table_writer import TableWriter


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

"""The command that makes chain examples."""

import click

from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.examples.chain.extraction import ChainExampleOptions, extract_chain_examples
from egsmith.flags import kaldi_command
from egsmith.io.table_writer import TableWriter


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
    if len(normalization_fst) > 1:
        raise click.UsageError(f"Takes 3 or 4 arguments, but got {len(normalization_fst) + 3}.")
    normalization = normalization_fst[0] if normalization_fst else None
    blocks = extract_chain_examples(features, supervisions, options, normalization=normalization)
    with TableWriter(examples_out, CHAIN_EXAMPLE) as writer:
        for block in blocks:
            writer.write_block(block)

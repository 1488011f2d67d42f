"""The commands that take finished chain examples to a trainer.

Each training job starts three of them, so they do not import the code that makes examples.
"""

import click

from egsmith.copy_commands import CopyCommands
from egsmith.errors import DataError
from egsmith.examples.chain.codec import CHAIN_EXAMPLE, read_records
from egsmith.examples.chain.editing import ChainEditOptions, edited
from egsmith.examples.chain.merging import ChainMergeOptions, minibatches
from egsmith.flags import kaldi_command
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import table_name
from egsmith.process import keep_freed_memory
from egsmith.products.chain.format import FORMAT
from egsmith.progress import tracked


@kaldi_command("nnet3-chain-merge-egs", options=ChainMergeOptions)
@click.argument("examples_in")
@click.argument("examples_out")
def nnet3_chain_merge_egs(options: ChainMergeOptions, examples_in: str, examples_out: str) -> None:
    """Merge chain examples of one structure into minibatches.

    \b
    egsmith nnet3-chain-merge-egs --minibatch-size=1:64 ark:cegs.1.ark ark:- | nnet3-chain-train ...
    """
    keep_freed_memory()
    name = table_name(examples_in)
    blocks = tracked(read_records(examples_in), "blocks of examples")
    with TableWriter(examples_out, CHAIN_EXAMPLE) as writer:
        writer.write_blocks(minibatches(blocks, options, name))
        if not writer.count:
            raise DataError(f"{name}: too few examples for minibatch-size {options.minibatch_size}")


_commands = CopyCommands(FORMAT)
nnet3_chain_copy_egs = _commands.copy(
    "nnet3-chain-copy-egs",
    "ark:cegs.1.ark ark,t:-",
    "--frame-shift=1 ark:cegs.1.ark ark:1.cegs ark:2.cegs",
    edit=edited,
    edit_options=ChainEditOptions,
)
nnet3_chain_shuffle_egs = _commands.shuffle(
    "nnet3-chain-shuffle-egs", "--srand=1 ark:cegs.1.ark ark:shuffled.cegs", verb="shuffled"
)
nnet3_chain_subset_egs = _commands.subset(
    "nnet3-chain-subset-egs", "--n=1000 ark:cegs.1.ark ark:subset.cegs", verb="kept"
)

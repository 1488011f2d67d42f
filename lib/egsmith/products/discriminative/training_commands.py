"""The commands that take finished nnet3 discriminative examples to a trainer.

Each training job starts three of them, so they do not import the code that makes examples.
"""

import click

from egsmith.copy_commands import CopyCommands
from egsmith.errors import DataError
from egsmith.examples.nnet3.sequence_layout import ShiftOptions
from egsmith.examples.nnet3_discriminative.editing import edited
from egsmith.examples.nnet3_discriminative.merging import DiscriminativeMergeOptions, minibatches
from egsmith.flags import kaldi_command
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import table_name
from egsmith.process import keep_freed_memory
from egsmith.products.discriminative.format import NNET3_FORMAT, advising
from egsmith.progress import tracked


@kaldi_command("nnet3-discriminative-merge-egs", options=DiscriminativeMergeOptions)
@click.argument("examples_in")
@click.argument("examples_out")
def nnet3_discriminative_merge_egs(
    options: DiscriminativeMergeOptions, examples_in: str, examples_out: str
) -> None:
    """Merge nnet3 discriminative examples of one structure into minibatches.

    \b
    egsmith nnet3-discriminative-merge-egs --minibatch-size=1:64 ark:degs.1.ark ark:- |
        nnet3-discriminative-train ...
    """
    keep_freed_memory()
    name = table_name(examples_in)
    format = advising(NNET3_FORMAT, "nnet-combine-egs-discriminative")
    blocks = tracked(format.read_blocks(examples_in), "blocks of examples")
    with TableWriter(examples_out, format.codec) as writer:
        for key, minibatch in minibatches(blocks, options, name):
            writer.write(key, minibatch)
        if not writer.count:
            raise DataError(f"{name}: too few examples for minibatch-size {options.minibatch_size}")


def _commands(nnet2_command: str) -> CopyCommands:
    return CopyCommands(advising(NNET3_FORMAT, nnet2_command))


nnet3_discriminative_copy_egs = _commands("nnet-copy-egs-discriminative").copy(
    "nnet3-discriminative-copy-egs",
    "ark:degs.1.ark ark,t:-",
    "--frame-shift=1 ark:degs.1.ark ark:1.degs ark:2.degs",
    edit=edited,
    edit_options=ShiftOptions,
)
nnet3_discriminative_shuffle_egs = _commands("nnet-shuffle-egs-discriminative").shuffle(
    "nnet3-discriminative-shuffle-egs",
    "--srand=1 ark:degs.1.ark ark:shuffled.degs",
    verb="shuffled",
)
nnet3_discriminative_subset_egs = _commands(
    "nnet-copy-egs-discriminative --keep-proportion"
).subset("nnet3-discriminative-subset-egs", "--n=1000 ark:degs.1.ark ark:subset.degs", verb="kept")

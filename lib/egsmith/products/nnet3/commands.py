"""The commands for nnet3 examples."""

from collections.abc import Iterator

import click

from egsmith.copy_commands import CopyCommands
from egsmith.errors import DataError
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE, read_records
from egsmith.examples.nnet3.editing import edited
from egsmith.examples.nnet3.extraction import extract_dense_examples, extract_nnet3_examples
from egsmith.examples.nnet3.merging import minibatches
from egsmith.examples.nnet3.options import (
    DenseExampleOptions,
    EditOptions,
    MergeOptions,
    Nnet3ExampleOptions,
)
from egsmith.flags import kaldi_command
from egsmith.io.blocks import RecordBlock
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import table_name
from egsmith.process import keep_freed_memory
from egsmith.products.nnet3.format import FORMAT
from egsmith.progress import tracked


@kaldi_command("nnet3-get-egs", options=Nnet3ExampleOptions)
@click.argument("features")
@click.argument("pdf_posteriors")
@click.argument("examples_out")
def nnet3_get_egs(
    options: Nnet3ExampleOptions, features: str, pdf_posteriors: str, examples_out: str
) -> None:
    """Cut utterances into nnet3 examples: chunks of labelled frames with their context.

    \b
    egsmith nnet3-get-egs --num-pdfs=648 --left-context=16 --right-context=12 \\
        --num-frames=8 scp:feats.scp ark:post.ark ark:egs.ark
    """
    keep_freed_memory()
    blocks = extract_nnet3_examples(features, pdf_posteriors, options)
    with TableWriter(examples_out, NNET3_EXAMPLE) as writer:
        writer.write_blocks(blocks)


@kaldi_command("nnet3-get-egs-dense-targets", options=DenseExampleOptions)
@click.argument("features")
@click.argument("targets")
@click.argument("examples_out")
def nnet3_get_egs_dense_targets(
    options: DenseExampleOptions, features: str, targets: str, examples_out: str
) -> None:
    """Cut utterances into nnet3 examples whose outputs are rows of the matrices in TARGETS.

    \b
    egsmith nnet3-get-egs-dense-targets --num-targets=26 --left-context=12 --right-context=9 \\
        --num-frames=8 scp:feats.scp scp:targets.scp ark:egs.ark
    """
    keep_freed_memory()
    blocks = extract_dense_examples(features, targets, options)
    with TableWriter(examples_out, NNET3_EXAMPLE) as writer:
        writer.write_blocks(blocks)


def _read(specifier: str) -> Iterator[RecordBlock]:
    is_empty = True
    for block in tracked(read_records(specifier), "blocks of examples"):
        is_empty = False
        yield block
    if is_empty:
        raise DataError(f"{table_name(specifier)}: holds no examples")


_commands = CopyCommands(FORMAT, read=_read)
nnet3_copy_egs = _commands.copy(
    "nnet3-copy-egs",
    "ark:egs.ark ark,t:-",
    "--frame=random ark:egs.ark ark:1.egs ark:2.egs",
    edit=edited,
    edit_options=EditOptions,
    if_none="the options leave none of its examples",
)
nnet3_shuffle_egs = _commands.shuffle(
    "nnet3-shuffle-egs", "--srand=1 ark:egs.ark ark:shuffled.ark", verb="shuffled"
)
nnet3_subset_egs = _commands.subset(
    "nnet3-subset-egs", "--n=1000 ark:egs.ark ark:subset.egs", verb="kept"
)
nnet3_merge_egs = _commands.merge(
    "nnet3-merge-egs",
    "--minibatch-size=1:512 ark:egs.ark ark:- | nnet3-train ...",
    minibatches=minibatches,
    options=MergeOptions,
)

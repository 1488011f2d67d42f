"""Commands for nnet2 frame examples."""

import click

from egsmith.copy_commands import CopyCommands
from egsmith.examples.frames.from_tables import write_examples, write_randomized
from egsmith.examples.frames.options import FrameExampleOptions, RandomizerOptions, TrimOptions
from egsmith.examples.frames.trimming import read_current_blocks, trimmed
from egsmith.flags import kaldi_command
from egsmith.products.frames.format import FORMAT


@kaldi_command("nnet-randomize-frames", options=RandomizerOptions)
@click.option("--spk-vecs", metavar="TABLE", help="Speaker vectors, keyed by utterance.")
@click.argument("features")
@click.argument("pdf_posteriors")
@click.argument("examples")
def nnet_randomize_frames(
    options: RandomizerOptions,
    spk_vecs: str | None,
    features: str,
    pdf_posteriors: str,
    examples: str,
) -> None:
    """Make single-frame nnet2 examples in random order, holding the features compressed.

    \b
    egsmith nnet-randomize-frames --left-context=4 --right-context=4 --num-epochs=1 \\
        scp:feats.scp ark:pdf.post ark:- | nnet-train-simple 0.mdl ark:- 1.mdl
    """
    write_randomized(features, pdf_posteriors, examples, options, spk_vecs)


@kaldi_command("nnet-get-egs", options=FrameExampleOptions)
@click.argument("features")
@click.argument("pdf_posteriors")
@click.argument("examples")
def nnet_get_egs(
    options: FrameExampleOptions, features: str, pdf_posteriors: str, examples: str
) -> None:
    """Make nnet2 examples in the order of the features.

    \b
    egsmith nnet-get-egs --left-context=4 --right-context=4 scp:feats.scp ark:pdf.post ark:egs.ark
    """
    write_examples(features, pdf_posteriors, examples, options)


_commands = CopyCommands(FORMAT, read=read_current_blocks)
nnet_copy_egs = _commands.copy(
    "nnet-copy-egs",
    "--frame=0 ark:egs.ark ark:1.egs ark:2.egs",
    edit=trimmed,
    edit_options=TrimOptions,
)
nnet_shuffle_egs = _commands.shuffle("nnet-shuffle-egs", "--srand=1 ark:egs.ark ark:shuffled.ark")
nnet_subset_egs = _commands.subset("nnet-subset-egs", "--n=1000 ark:egs.ark ark:subset.ark")

"""Commands for nnet2 frame examples."""

import contextlib
import logging
from collections.abc import Iterable, Sequence

import click

from egsmith.errors import DataError
from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.examples.frames.from_tables import write_examples, write_randomized
from egsmith.examples.frames.options import FrameExampleOptions, RandomizerOptions, TrimOptions
from egsmith.examples.frames.trimming import read_current_blocks, trimmed
from egsmith.flags import kaldi_command
from egsmith.io.blocks import RecordBlock
from egsmith.io.options import CopyOptions, ShuffleOptions, SubsetOptions
from egsmith.io.streams import deal, resampled, shuffled, subset
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import table_name

_log = logging.getLogger(__name__)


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
    tally = write_randomized(features, pdf_posteriors, examples, options, spk_vecs)
    _log.info("wrote %d examples; %s", tally.examples, tally)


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
    tally = write_examples(features, pdf_posteriors, examples, options)
    _log.info("wrote %d examples; %s", tally.examples, tally)


@kaldi_command("nnet-copy-egs", options=CopyOptions, trim=TrimOptions)
@click.argument("examples_in")
@click.argument("examples_out", nargs=-1, required=True)
def nnet_copy_egs(
    options: CopyOptions, trim: TrimOptions, examples_in: str, examples_out: tuple[str, ...]
) -> None:
    """Copy nnet2 examples to one table or several, and cut them down if asked.

    \b
    egsmith nnet-copy-egs --frame=0 ark:egs.ark ark:1.egs ark:2.egs
    """
    copies = resampled(read_current_blocks(examples_in), options)
    _write(trimmed(copies, trim, table_name(examples_in)), examples_in, examples_out, options)


@kaldi_command("nnet-shuffle-egs", options=ShuffleOptions)
@click.argument("examples_in")
@click.argument("examples_out")
def nnet_shuffle_egs(options: ShuffleOptions, examples_in: str, examples_out: str) -> None:
    """Put nnet2 examples in random order.

    \b
    egsmith nnet-shuffle-egs --srand=1 ark:egs.ark ark:shuffled.ark
    """
    blocks = shuffled(read_current_blocks(examples_in), options)
    _write(blocks, examples_in, [examples_out], CopyOptions())


@kaldi_command("nnet-subset-egs", options=SubsetOptions)
@click.argument("examples_in")
@click.argument("examples_out")
def nnet_subset_egs(options: SubsetOptions, examples_in: str, examples_out: str) -> None:
    """Take a random subset of nnet2 examples, holding no others in memory.

    \b
    egsmith nnet-subset-egs --n=1000 ark:egs.ark ark:subset.ark
    """
    blocks = subset(read_current_blocks(examples_in), options)
    _write(blocks, examples_in, [examples_out], CopyOptions(), may_be_empty=options.n == 0)


def _write(
    blocks: Iterable[RecordBlock],
    source: str,
    targets: Sequence[str],
    options: CopyOptions,
    *,
    may_be_empty: bool = False,
) -> None:
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(TableWriter(name, FRAME_EXAMPLE)) for name in targets]
        written = deal(blocks, writers, options)
        if written == 0 and not may_be_empty:
            raise DataError(f"{table_name(source)}: gives no examples to write")
    _log.info("wrote %d examples", written)

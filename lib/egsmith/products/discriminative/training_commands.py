"""The commands that take finished nnet3 discriminative examples to a trainer.

Each training job starts three of them, so they do not import the code that makes examples.
"""

from egsmith.copy_commands import CopyCommands
from egsmith.examples.nnet3.sequence_layout import ShiftOptions
from egsmith.examples.nnet3_discriminative.editing import edited
from egsmith.examples.nnet3_discriminative.merging import DiscriminativeMergeOptions, minibatches
from egsmith.products.discriminative.format import NNET3_FORMAT, advising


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
nnet3_discriminative_merge_egs = _commands("nnet-combine-egs-discriminative").merge(
    "nnet3-discriminative-merge-egs",
    "--minibatch-size=1:64 ark:degs.1.ark ark:- |\n    nnet3-discriminative-train ...",
    minibatches=minibatches,
    options=DiscriminativeMergeOptions,
)

"""The commands that take finished chain examples to a trainer.

Each training job starts three of them, so they do not import the code that makes examples.
"""

from egsmith.copy_commands import CopyCommands
from egsmith.examples.chain.editing import ChainEditOptions, edited
from egsmith.examples.chain.merging import ChainMergeOptions, minibatches
from egsmith.products.chain.format import FORMAT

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
nnet3_chain_merge_egs = _commands.merge(
    "nnet3-chain-merge-egs",
    "--minibatch-size=1:64 ark:cegs.1.ark ark:- | nnet3-chain-train ...",
    minibatches=minibatches,
    options=ChainMergeOptions,
)

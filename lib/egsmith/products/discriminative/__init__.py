"""`degs/`: examples for the sequence training of nnet2, nnet3 and chain models."""

COMMANDS = {
    "nnet-get-egs-discriminative": "Make discriminative examples.",
    "nnet-combine-egs-discriminative": "Pack short examples into longer ones.",
    "nnet-shuffle-egs-discriminative": "Shuffle discriminative examples.",
    "nnet-copy-egs-discriminative": "Copy discriminative examples.",
    "nnet-compare-hash-discriminative": "Compare two tables' gradient hashes.",
    "nnet3-discriminative-get-egs": "Make nnet3 discriminative examples.",
}
TRAINING_COMMANDS = {
    "nnet3-discriminative-copy-egs": "Copy nnet3 discriminative examples.",
    "nnet3-discriminative-shuffle-egs": "Shuffle nnet3 discriminative examples.",
    "nnet3-discriminative-subset-egs": "Take a random subset of nnet3 discriminative examples.",
    "nnet3-discriminative-merge-egs": "Merge nnet3 discriminative examples into minibatches.",
}
EXAMPLE_MAKERS = ("nnet-get-egs-discriminative", "nnet3-discriminative-get-egs")

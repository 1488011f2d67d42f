"""`nnet3_egs/`: chunked examples for nnet3."""

COMMANDS = {
    "nnet3-get-egs": "Make nnet3 examples.",
    "nnet3-get-egs-dense-targets": "Make nnet3 examples with dense targets.",
    "nnet3-copy-egs": "Copy nnet3 examples.",
    "nnet3-shuffle-egs": "Shuffle nnet3 examples.",
    "nnet3-subset-egs": "Take a random subset of nnet3 examples.",
    "nnet3-merge-egs": "Merge nnet3 examples into minibatches.",
}
EXAMPLE_MAKERS = ("nnet3-get-egs", "nnet3-get-egs-dense-targets")

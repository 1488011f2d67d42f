"""`egs/`: frame examples for nnet2."""

COMMANDS = {
    "nnet-randomize-frames": "Make frame examples in random order.",
    "nnet-get-egs": "Make nnet2 examples.",
    "nnet-copy-egs": "Copy nnet2 examples.",
    "nnet-shuffle-egs": "Shuffle nnet2 examples.",
    "nnet-subset-egs": "Take a random subset of nnet2 examples.",
}
EXAMPLE_MAKERS = ("nnet-randomize-frames", "nnet-get-egs")

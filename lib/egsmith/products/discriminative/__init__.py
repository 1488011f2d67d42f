"""`degs/`: examples for nnet2's sequence training."""

COMMANDS = {
    "nnet-get-egs-discriminative": "Make discriminative examples.",
    "nnet-combine-egs-discriminative": "Pack short examples into longer ones.",
    "nnet-shuffle-egs-discriminative": "Shuffle discriminative examples.",
    "nnet-copy-egs-discriminative": "Copy discriminative examples.",
    "nnet-compare-hash-discriminative": "Compare two tables' gradient hashes.",
}

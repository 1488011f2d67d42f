"""`cegs/`: examples for chain (LF-MMI) training."""

COMMANDS = {
    "chain-est-phone-lm": "Estimate the phone model of a denominator graph.",
    "chain-make-den-fst": "Make the denominator and normalization graphs.",
    "lattice-align-phones": "Divide the arcs of lattices into phones.",
    "chain-get-supervision": "Make chain supervisions from phones.",
    "nnet3-chain-get-egs": "Make chain examples.",
    "nnet3-chain-e2e-get-egs": "Make end-to-end chain examples.",
    "nnet3-chain-normalize-egs": "Add the normalization graph's costs to chain examples.",
}
TRAINING_COMMANDS = {
    "nnet3-chain-copy-egs": "Copy chain examples.",
    "nnet3-chain-shuffle-egs": "Shuffle chain examples.",
    "nnet3-chain-subset-egs": "Take a random subset of chain examples.",
    "nnet3-chain-merge-egs": "Merge chain examples into minibatches.",
}
EXAMPLE_MAKERS = (
    "lattice-align-phones",
    "chain-get-supervision",
    "nnet3-chain-get-egs",
    "nnet3-chain-e2e-get-egs",
    "nnet3-chain-normalize-egs",
)

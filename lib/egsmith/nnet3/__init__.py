"""The shape of nnet3 networks: their inputs, outputs and context."""

"""nnet3 networks as modules."""

"""`degs/` for an nnet3 model: chunks with their lattices, for `train_discriminative.sh`."""

"""Examples for nnet3: named inputs and outputs, cut from utterances and merged into minibatches."""

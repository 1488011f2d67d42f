"""nnet2 networks on plain arrays: components, backpropagation, the preconditioner."""

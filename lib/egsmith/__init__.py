"""Training examples for neural-network speech models, in Kaldi's formats."""

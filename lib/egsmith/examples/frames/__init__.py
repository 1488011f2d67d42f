"""nnet2 frame examples: making, sampling, trimming and decoding them."""

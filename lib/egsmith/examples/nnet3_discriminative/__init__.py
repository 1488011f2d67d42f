"""Examples for sequence training of nnet3 and chain models on lattices: sMBR, MMI and MPFE."""

"""Examples for sequence training: an alignment, a denominator lattice and their features."""

"""Lattices as arrays: codec, expansion, determinization, forward-backward."""

"""Weighted acceptors as arrays: OpenFst's files, and the algorithms that chain graphs need."""

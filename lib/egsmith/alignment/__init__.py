"""Aligning transcripts with a published model's decoding graph, without its tree or lexicon."""

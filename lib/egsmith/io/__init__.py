"""Kaldi's wire formats: specifiers, tables, tokens, matrices, compression."""

"""A Kaldi experiment on disk: its directories, its tables, and what its network asks for."""

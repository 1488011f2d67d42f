"""A Kaldi experiment on disk: directories, the feature chain, shards."""

"""A Kaldi experiment on disk: directories, the feature pipeline, shards."""

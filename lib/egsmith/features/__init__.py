"""The feature pipeline: planning it from an experiment, and running it on any utterance."""

"""Kaldi's update for nnet3, as an optimizer."""

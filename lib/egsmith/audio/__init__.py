"""From recordings to the features and iVectors that a model's own decoder computes."""

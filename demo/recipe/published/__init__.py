"""A model in the layout in which Vosk publishes one, and recordings to fine-tune it on.

These stages have a scratch directory to themselves. They fill its `data/` and `exp/` as the
experiment's stages do, so that both share the training of the GMM and the tree.
"""

MODEL = "model"

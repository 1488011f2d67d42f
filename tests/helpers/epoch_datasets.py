"""A dataset that a spawned worker can import."""

from egsmith.torch.epochs import EpochDataset


class Epochs(EpochDataset):
    """Each worker yields its epoch."""

    def __init__(self):
        super().__init__({})

    def _batches(self, share):
        yield share.epoch

"""Training in PyTorch: datasets over examples and shards, losses, and nnet2 models as modules."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as _error:
    if _error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "egsmith.torch needs PyTorch: install egsmith with the extra [torch], or run "
        "`pip install torch`",
        name="torch",
    ) from None

from egsmith.torch.archives import DiscriminativeExamples, FrameExamples, Nnet3Examples
from egsmith.torch.batches import FrameBatch, Labels, Nnet3Batch, SequenceBatch
from egsmith.torch.losses import SequenceLoss, cross_entropy
from egsmith.torch.model import Nnet2Model
from egsmith.torch.shards import ShardFrames

__all__ = [
    "DiscriminativeExamples",
    "FrameBatch",
    "FrameExamples",
    "Labels",
    "Nnet2Model",
    "Nnet3Batch",
    "Nnet3Examples",
    "SequenceBatch",
    "SequenceLoss",
    "ShardFrames",
    "cross_entropy",
]

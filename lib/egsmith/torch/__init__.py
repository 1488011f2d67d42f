"""Training in PyTorch: datasets over examples and shards, losses, Kaldi's models, and decoding."""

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

from egsmith.torch.archives import FrameExamples, Nnet3Examples
from egsmith.torch.batches import (
    ChainBatch,
    FrameBatch,
    Labels,
    Nnet3Batch,
    Nnet3SequenceBatch,
    SequenceBatch,
)
from egsmith.torch.chain_archives import ChainExamples
from egsmith.torch.chain_loss import ChainLoss
from egsmith.torch.chunks import ShardChunks
from egsmith.torch.decoding import write_log_likelihoods
from egsmith.torch.discriminative_archives import DiscriminativeExamples
from egsmith.torch.losses import SequenceLoss, cross_entropy
from egsmith.torch.model import Nnet2Model
from egsmith.torch.natural_gradient.optimizer import NaturalGradient
from egsmith.torch.nnet3.model import Nnet3Model
from egsmith.torch.shards import ShardFrames

__all__ = [
    "ChainBatch",
    "ChainExamples",
    "ChainLoss",
    "DiscriminativeExamples",
    "FrameBatch",
    "FrameExamples",
    "Labels",
    "NaturalGradient",
    "Nnet2Model",
    "Nnet3Batch",
    "Nnet3Examples",
    "Nnet3Model",
    "Nnet3SequenceBatch",
    "SequenceBatch",
    "SequenceLoss",
    "ShardChunks",
    "ShardFrames",
    "cross_entropy",
    "write_log_likelihoods",
]

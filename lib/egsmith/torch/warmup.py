"""What `egsmith compile` runs to reach the kernels of the datasets and losses."""

from collections.abc import Callable

import torch

from egsmith.torch import (
    ChainExamples,
    ChainLoss,
    DiscriminativeExamples,
    FrameExamples,
    Nnet2Model,
    Nnet3Examples,
    SequenceBatch,
    SequenceLoss,
    ShardChunks,
    ShardFrames,
)
from egsmith.torch.made_for import MadeFor


def warm_up(command: Callable[[str], None]) -> None:
    next(iter(ShardFrames("results")))
    next(iter(FrameExamples("results/egs")))
    next(iter(Nnet3Examples("results/nnet3_egs")))
    batch = next(iter(DiscriminativeExamples("results/degs")))
    assert isinstance(batch, SequenceBatch)
    model = Nnet2Model.load("results/degs/final.mdl")
    for made_for in (MadeFor(criterion="smbr"), MadeFor(criterion="mmi")):
        SequenceLoss(model)(model(batch.inputs), batch._replace(made_for=made_for)).backward()
    _warm_up_chunks()


def _warm_up_chunks() -> None:
    next(iter(ShardChunks("results", "nnet3")))
    next(iter(ChainExamples("results/cegs", equal_batches=True, rank=0, world_size=2)))
    chunks = ShardChunks("results", "chain")
    chunks.set_epoch(1)
    batch = next(iter(chunks))
    shape = (len(batch.features["input"]), len(batch.indexes["output"]), chunks.num_pdfs)
    loss = ChainLoss(chunks.den_graph)
    for dtype in (torch.float32, torch.float64):
        loss(torch.zeros(shape, dtype=dtype, requires_grad=True), batch)

"""What `egsmith compile` runs to reach the kernels of the datasets and losses."""

from collections.abc import Callable

from egsmith.torch import (
    DiscriminativeExamples,
    FrameExamples,
    Nnet2Model,
    Nnet3Examples,
    SequenceLoss,
    ShardFrames,
)


def rehearse(command: Callable[[str], None]) -> None:
    next(iter(ShardFrames("results")))
    next(iter(FrameExamples("results/egs")))
    next(iter(Nnet3Examples("results/nnet3_egs")))
    batch = next(iter(DiscriminativeExamples("results/degs")))
    model = Nnet2Model.load("results/degs/final.mdl")
    SequenceLoss(model, criterion="smbr")(model(batch.inputs), batch).backward()
    SequenceLoss(model, criterion="mmi")(model(batch.inputs), batch).backward()

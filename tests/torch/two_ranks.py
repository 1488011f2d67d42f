"""Two ranks read and train in a process group, and save what they saw."""

import sys
from itertools import islice
from pathlib import Path

import torch
import torch._dynamo  # Slow to import, and DistributedDataParallel would do it in each rank.
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from egsmith.torch import (
    ChainExamples,
    ChainLoss,
    DiscriminativeExamples,
    NaturalGradient,
    Nnet2Model,
    Nnet3Model,
    SequenceLoss,
    ShardFrames,
)
from ranks import on_two_ranks
from support import DEMO


def work(rank, results, folder):
    # Made before the group is, as a training script may do.
    frames = ShardFrames(results, "validation")
    distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    # Both ranks then hold the copy of rank 0.
    sent = [frames]
    distributed.broadcast_object_list(sent, src=0)
    frames = sent[0]
    seen = {"labels": [], "steps": []}
    if rank == 1:
        settings = {"multiprocessing_context": "spawn", "persistent_workers": True}
        spawned = DataLoader(frames, batch_size=None, num_workers=1, **settings)
        for epoch in range(2):
            frames.set_epoch(epoch)
            seen["labels"].append(torch.cat([batch.labels.pdfs for batch in spawned]))
        del spawned

    model = Nnet2Model.load(results / "degs/final.mdl")
    parallel, loss = DistributedDataParallel(model), SequenceLoss(model)
    examples = DiscriminativeExamples(results / "degs", batch_size=2 + 4 * rank)
    with parallel.join():
        for batch in DataLoader(examples, batch_size=None, num_workers=2):
            model.zero_grad()
            loss(parallel(batch.inputs), batch).backward()
            for values in model.parameters():
                values.detach().sub_(1e-3 * values.grad)
            seen["steps"].append(batch.names)
    seen["weights"] = torch.cat([values.detach().flatten() for values in model.parameters()])
    seen["nnet3"] = train_nnet3(rank, results)
    torch.save(seen, folder / f"{rank}.pt")


def train_nnet3(rank, results):
    """The ranks' minibatches differ in size, and so do their L2 terms."""
    model = Nnet3Model.load(DEMO / "exp/tdnnf/0.mdl").train()
    parallel = DistributedDataParallel(model)
    optimizer = NaturalGradient(parallel, lr=0.003)
    loss = ChainLoss(results / "cegs/den.fst", leaky_hmm_coefficient=0.1, xent_regularize=0.1)
    objectives = []
    for batch in islice(ChainExamples(results / "cegs", batch_size=4 + 4 * rank), 8):
        optimizer.zero_grad()
        outputs, xent = parallel(
            batch.features, indexes=batch.indexes, outputs=["output", "output-xent"]
        )
        loss(outputs, batch, xent).backward()
        optimizer.step()
        objectives.append(loss.parts.lf_mmi)
    return objectives, torch.cat([values.detach().flatten() for values in model.parameters()])


if __name__ == "__main__":
    on_two_ranks(work, *map(Path, sys.argv[1:]))

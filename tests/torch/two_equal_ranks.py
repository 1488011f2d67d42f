"""Two ranks train on unequal archives with no `join`, and save what they saw."""

import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from egsmith.torch import ChainExamples
from ranks import on_two_ranks


def work(rank, folder):
    examples = ChainExamples([folder / "small", folder / "large"], batch_size=5, equal_batches=True)
    settings = {"rank": rank, "world_size": 2, "timeout": timedelta(seconds=120)}
    distributed.init_process_group("gloo", f"file://{folder}/group", **settings)
    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Linear(2, 1))
    loader = DataLoader(examples, batch_size=None, num_workers=2, persistent_workers=True)
    seen = {"steps": [], "left_out": []}
    for epoch in range(8):
        examples.set_epoch(epoch)
        seen["left_out"].append(examples.left_out(loader.num_workers).examples)
        seen["steps"].append([])
        for batch in loader:
            model.zero_grad()
            loss = model(batch.features["input"]).mean()
            if rank == 1 and len(seen["steps"][-1]) == 2:
                # What the manual advises for a rank whose loss has raised an error.
                loss = 0 * sum(values.sum() for values in model.parameters())
            loss.backward()
            for values in model.parameters():
                values.detach().sub_(1e-3 * values.grad)
            seen["steps"][-1].append(batch.names)
    del loader
    seen["weights"] = torch.cat([values.detach().flatten() for values in model.parameters()])
    torch.save(seen, folder / f"{rank}.pt")


if __name__ == "__main__":
    on_two_ranks(work, Path(sys.argv[1]))

"""Train a TDNN with LF-MMI from a run's shards, and write its outputs for Kaldi's decoder.

egsmith run config/demo.yaml shards
python demo/train_chain_with_pytorch.py results data/train --root demo
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from egsmith import RunFeatures
from egsmith.torch import ChainLoss, ShardChunks, write_log_likelihoods

CONTEXT = 13  # On each side: 2 + 1 + 1 before the subsampling, and 3 x 3 after it.


class Tdnn(nn.Module):
    """Maps examples x (13 + 3 x frames + 13) x features to two of examples x frames x pdfs."""

    def __init__(self, input_dim: int, num_pdfs: int, dim: int = 128) -> None:
        super().__init__()
        self.normalize = nn.BatchNorm1d(input_dim, affine=False)
        self.hidden = nn.Sequential()
        for number, (width, stride) in enumerate([(5, 1), (3, 1), (3, 3), (3, 1), (3, 1), (3, 1)]):
            self.hidden.append(nn.Conv1d(dim if number else input_dim, dim, width, stride))
            self.hidden.extend([nn.ReLU(), nn.BatchNorm1d(dim), nn.Dropout1d(0.05)])
        self.output = nn.Linear(dim, num_pdfs)
        self.xent_output = nn.Linear(dim, num_pdfs)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.normalize(features.mT)
        if self.training:
            # An offset for each chunk and noise on each frame make up for having few speakers.
            inputs = inputs + 0.3 * (torch.randn_like(inputs[..., :1]) + torch.randn_like(inputs))
        hidden = self.hidden(inputs).mT
        return self.output(hidden), self.xent_output(hidden)


def train(results: Path, epochs: int, device: str) -> Tdnn:
    dataset = partial(ShardChunks, results, "chain", left_context=CONTEXT, right_context=CONTEXT)
    chunks = dataset(batch_size=16)
    held_out = dataset("validation", shuffle=False, frame_shifts=False)
    network = Tdnn(chunks.input_dim, chunks.num_pdfs).to(device)
    loss = ChainLoss(
        chunks.den_graph, leaky_hmm_coefficient=0.1, xent_regularize=0.1, reduction="mean"
    )
    optimizer = torch.optim.AdamW(network.parameters(), lr=3e-3, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for epoch in range(epochs):
        chunks.set_epoch(epoch)
        network.train()
        for batch in chunks:
            optimizer.zero_grad()
            outputs, xent_outputs = network(batch.features["input"].to(device))
            loss(outputs, batch, xent_outputs).backward()
            optimizer.step()
        schedule.step()
        print(f"epoch {epoch + 1}: validation objective {validate(network, held_out, device):.4f}")
    return network


@torch.no_grad()
def validate(network: Tdnn, held_out: ShardChunks, device: str) -> float:
    network.eval()
    loss = ChainLoss(held_out.den_graph, leaky_hmm_coefficient=0.1)
    objective = frames = 0.0
    for batch in held_out:
        outputs, _ = network(batch.features["input"].to(device))
        objective -= loss(outputs, batch).item()
        frames += outputs.shape[0] * outputs.shape[1]
    return objective / frames


def main() -> None:
    parser = argparse.ArgumentParser(description="LF-MMI training of a TDNN, and its outputs.")
    parser.add_argument("results", type=Path, help="the output directory of a run with `chain:`")
    parser.add_argument("data", help="the data directory to decode")
    parser.add_argument("table", nargs="?", default="loglikes.ark", help="the outputs")
    parser.add_argument("--root", type=Path, default=".", help="where relative paths start")
    parser.add_argument("--epochs", type=int, default=18)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu", help="such as cuda")
    arguments = parser.parse_args()

    torch.manual_seed(arguments.seed)
    torch.set_num_threads(1)  # The network is too small to gain from more.
    features = RunFeatures(arguments.results, "chain", left_context=CONTEXT, right_context=CONTEXT)
    if features.ivector_dim:
        parser.error("this network takes no iVectors, but the run has them")
    next(features.read(arguments.data, root=arguments.root))  # To fail now, not after training.
    network = train(arguments.results, arguments.epochs, arguments.device)
    count = write_log_likelihoods(
        network, features, arguments.data, arguments.table, root=arguments.root
    )
    print(f"wrote {count} utterances to {arguments.table}")


if __name__ == "__main__":
    main()

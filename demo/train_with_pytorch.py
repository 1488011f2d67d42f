"""Train the demo's network in PyTorch, from random weights: cross-entropy, and then sMBR.

egsmith demo --output-dir results
python demo/train_with_pytorch.py results
"""

import argparse
from pathlib import Path

import torch

from egsmith.torch import (
    DiscriminativeExamples,
    Nnet2Model,
    SequenceBatch,
    SequenceLoss,
    ShardFrames,
    cross_entropy,
)


def train_frames(model: Nnet2Model, results: Path, device: str, epochs: int = 4) -> None:
    frames, held_out = ShardFrames(results, batch_size=256), ShardFrames(results, "validation")
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for epoch in range(epochs):
        frames.set_epoch(epoch)
        for batch in frames:
            inputs, labels = batch.to(device)
            optimizer.zero_grad()
            loss = cross_entropy(model(inputs), labels, reduction="mean")
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
        with torch.no_grad():
            moved = (batch.to(device) for batch in held_out)
            total = sum(cross_entropy(model(inputs), labels).item() for inputs, labels in moved)
        print(f"epoch {epoch + 1}: validation log-probability {-total / held_out.num_frames:.4f}")


def train_sequences(model: Nnet2Model, results: Path, device: str, epochs: int = 4) -> None:
    examples = DiscriminativeExamples(results / "degs", batch_size=2)
    smbr = SequenceLoss(model, criterion="smbr")
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for epoch in range(epochs):
        examples.set_epoch(epoch)
        objective = frames = 0.0
        for batch in examples:
            assert isinstance(batch, SequenceBatch), "the demo's examples are nnet2's"
            optimizer.zero_grad()
            loss = smbr(model(batch.inputs.to(device)), batch)
            loss.backward()
            optimizer.step()
            objective -= loss.item()
            frames += (batch.weights * batch.lengths).sum().item()
        print(f"epoch {epoch + 1}: sMBR objective {objective / frames:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Cross-entropy and sMBR training on the demo.")
    parser.add_argument("results", type=Path, help="the output directory of `egsmith demo`")
    parser.add_argument("model", type=Path, nargs="?", default="pytorch.mdl", help="the new model")
    parser.add_argument("--device", default="cpu", help="such as cuda")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)  # The network is too small to gain from more.
    model = Nnet2Model.load(arguments.results / "degs/final.mdl").train()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=parameter.shape[-1] ** -0.5)
    model.to(arguments.device)
    train_frames(model, arguments.results, arguments.device)
    train_sequences(model, arguments.results, arguments.device)
    model.save(arguments.model)
    print(f"saved {arguments.model}")


if __name__ == "__main__":
    main()

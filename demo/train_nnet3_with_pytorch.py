"""Train an nnet3 chain model from a run's shards, much as Kaldi's train.py would.

egsmith run config/demo.yaml shards
python demo/train_nnet3_with_pytorch.py results demo/exp/tdnnf/0.mdl final.mdl
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch

from egsmith.torch import ChainLoss, NaturalGradient, Nnet3Model, ShardChunks

FIRST_RATE, LAST_RATE = 0.003, 0.0003
# The dropout proportion at some shares of the training: Kaldi's schedule 0,0@0.2,0.1@0.5,0.
SHARES, PROPORTIONS = [0, 0.2, 0.5, 1], [0, 0, 0.1, 0]


def loss_of(model: Nnet3Model, loss: ChainLoss, batch: Any, device: str) -> Any:
    batch = batch.to(device)
    outputs, xent = model(batch.features, indexes=batch.indexes, outputs=["output", "output-xent"])
    return loss(outputs, batch, xent)


@torch.no_grad()
def validate(model: Nnet3Model, loss: ChainLoss, held_out: ShardChunks, device: str) -> float:
    objective = frames = 0.0
    for batch in held_out:
        loss_of(model.eval(), loss, batch, device)
        assert loss.parts is not None
        objective += loss.parts.lf_mmi * loss.parts.frames
        frames += loss.parts.frames
    return objective / frames


def train(model: Nnet3Model, results: Path, epochs: int, seed: int, device: str) -> None:
    chunks = ShardChunks(results, "chain", batch_size=32, seed=seed)
    held_out = ShardChunks(results, "chain", "validation", shuffle=False, frame_shifts=False)
    loss = ChainLoss(
        chunks.den_graph, leaky_hmm_coefficient=0.1, xent_regularize=0.1, apply_deriv_weights=False
    )
    optimizer = NaturalGradient(model, lr=FIRST_RATE, seed=seed)
    decay = (LAST_RATE / FIRST_RATE) ** (1 / max(epochs - 1, 1))
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, decay)
    for epoch in range(epochs):
        model.train().set_dropout_proportion(float(np.interp(epoch / epochs, SHARES, PROPORTIONS)))
        for batch in chunks:
            optimizer.zero_grad()
            loss_of(model, loss, batch, device).backward()
            optimizer.step()
        schedule.step()
        objective = validate(model, loss, held_out, device)
        print(f"epoch {epoch + 1}: validation objective {objective:.4f}")
    # The running statistics are those of the last few minibatches only.
    with model.recomputing_batch_norm():
        for batch in chunks:
            loss_of(model, loss, batch, device)


def main() -> None:
    parser = argparse.ArgumentParser(description="LF-MMI training of an nnet3 model.")
    parser.add_argument("results", type=Path, help="the output directory of a run with `chain:`")
    parser.add_argument("start", type=Path, help="the model to start from")
    parser.add_argument("trained", type=Path, help="the model to write")
    parser.add_argument("--epochs", type=int, default=12, help="3 make one of Kaldi's")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu", help="such as cuda")
    arguments = parser.parse_args()

    torch.set_num_threads(1)  # A small network gains nothing from more.
    model = Nnet3Model.load(arguments.start, seed=arguments.seed).to(arguments.device)
    train(model, arguments.results, arguments.epochs, arguments.seed, arguments.device)
    model.save(arguments.trained)


if __name__ == "__main__":
    main()

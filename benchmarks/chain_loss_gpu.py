"""`ChainLoss` on a GPU, beside the same machine's CPU. It needs no Kaldi."""

import itertools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import click
import torch
from torch import Tensor

from benchmarks import originals
from benchmarks.measuring import BenchmarkError, shell
from benchmarks.recipes import write_config
from egsmith.torch import ChainBatch, ChainExamples, ChainLoss
from egsmith.torch.chain_numerators import numerator_totals

_SIZES = (64, 128)
_MINIBATCHES = 4
_THREADS = (1, 8)
_HEADER = """\
| Examples | Chunks | Device | Whole, ms | Denominator | Numerators | Rest |
|---|---|---|---|---|---|---|"""


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--device", default="cuda", help="The GPU, as PyTorch names it.")
@click.option("--repeats", default=3, type=click.IntRange(1), help="Passes for each median.")
def main(folder: Path, device: str, repeats: int) -> None:
    """Time the loss and its gradient. The examples are made in FOLDER, unless they are there.

    The corpus is AN4, from EGSMITH_REFERENCE_DATA or ../shared, or else the demo's.
    """
    print(f"PyTorch {torch.__version__}\n\n{_HEADER}")
    try:
        for kind, size in itertools.product(("constrained", "unconstrained"), _SIZES):
            cegs = folder / kind / "cegs"
            if not cegs.exists():
                _make_examples(cegs.parent, constrained=kind == "constrained")
            full = (
                each for each in ChainExamples(cegs, batch_size=size) if len(each.names) == size
            )
            batches = list(itertools.islice(full, _MINIBATCHES))
            loss = ChainLoss(cegs / "den.fst", leaky_hmm_coefficient=0.1)
            _check_agreement(loss, batches[0], device)
            for place, threads in [(device, 1), *(("cpu", count) for count in _THREADS)]:
                torch.set_num_threads(threads)
                name = f"CPU x{threads}" if place == "cpu" else place
                times = " | ".join(f"{ms:.1f}" for ms in _times(loss, batches, place, repeats))
                print(f"| {kind} | {size} | {name} | {times} |", flush=True)
    except BenchmarkError as error:
        raise click.ClickException(str(error)) from None


def _make_examples(output: Path, *, constrained: bool) -> None:
    original = originals.find()
    inputs = {
        "root": str(original.root),
        "data": "data/train",
        "numerator-lattices": original.lattice_sets["numerators"].lattices,
        "chain-graphs": original.chain_graphs,
    }
    sizes = {"frames-per-eg": 150, "left-context": 0, "right-context": 0, "num-utts-subset": 0}
    output.parent.mkdir(parents=True, exist_ok=True)
    chain = sizes | {"constrained": constrained}
    config = write_config(original.root, output, inputs=inputs, chain=chain)
    shell(f"{sys.executable} -m egsmith run {config} --cores 1", output.parent)


def _outputs(batch: ChainBatch, device: str) -> Tensor:
    shape = (*batch.deriv_weights["output"].shape, batch.supervisions["output"][0].label_dim)
    return 2 * torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)


def _gradient(loss: ChainLoss, outputs: Tensor, batch: ChainBatch) -> Tensor:
    leaf = outputs.detach().requires_grad_()
    return torch.autograd.grad(loss(leaf, batch), leaf)[0]


def _check_agreement(loss: ChainLoss, batch: ChainBatch, device: str) -> None:
    found, expected = (_gradient(loss, _outputs(batch, at), batch).cpu() for at in (device, "cpu"))
    if not (difference := (found - expected).abs().max()) <= 1e-5:
        raise BenchmarkError(f"the gradients on {device} and the CPU differ by {difference:.1e}")


def _times(loss: ChainLoss, batches: list[ChainBatch], device: str, repeats: int) -> list[float]:
    """Median milliseconds of the whole, of each of two parts run alone, and what remains."""
    outputs = _outputs(batches[0], device)
    posteriors = torch.empty_like(outputs)
    works: list[Callable[[ChainBatch], object]] = [
        lambda batch: _gradient(loss, outputs, batch),
        lambda _: loss._denominator_totals(outputs, posteriors),
        lambda batch: numerator_totals(
            outputs, batch.supervisions["output"], batch.names, with_posteriors=True
        ),
    ]

    def timed(work: Callable[[ChainBatch], object], batch: ChainBatch) -> float:
        started = time.perf_counter()
        work(batch)
        if device != "cpu":
            torch.accelerator.synchronize(device)
        return 1000 * (time.perf_counter() - started)

    moved = [batch.to(device) for batch in batches]
    rounds = [[timed(work, batch) for work in works] for batch in moved * (1 + repeats)]
    # The first pass warms up.
    whole, *parts = map(statistics.median, zip(*rounds[len(moved) :], strict=True))
    return [whole, *parts, whole - sum(parts)]


if __name__ == "__main__":
    main()

"""`ChainLoss` beside `nnet3-chain-train`, on the same minibatches and one affine layer."""

import functools
import re
import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench
from benchmarks.measuring import BenchmarkError, Program, cpu_seconds, measure, shell
from benchmarks.recipes import write_chain_config
from egsmith.arrays import Float32s
from egsmith.examples.chain.objective import Denominator
from egsmith.fst.acceptor import from_arcs
from egsmith.fst.codec import FST
from egsmith.io.codec import read_object, write_object
from egsmith.io.matrices import MATRIX

_BATCH = 64
_MINIBATCHES = 4
_WIDTH = 90
"""The demo has few utterances as long as Kaldi's usual 150 frames."""
_LEAK = 0.1
_FLAGS = f"--leaky-hmm-coefficient={_LEAK}"
_TARGET = 8
_NETWORK = """\
input-node name=input dim={}
component name=affine type=AffineComponent matrix=affine.mat learning-rate=1e-9
component-node name=affine component=affine input=input
output-node name=output input=affine
"""


def chain_loss(bench: Bench) -> None:
    for constrained in (True, False):
        _compare(bench, constrained)


def _compare(bench: Bench, constrained: bool) -> None:
    import torch

    from egsmith.torch import ChainExamples, ChainLoss

    torch.set_num_threads(1)
    folder = _make_minibatches(bench, constrained)
    batches = list(ChainExamples(folder / "merged.cegs", batch_size=_BATCH))
    inputs = [batch.features["input"].numpy()[:, :_WIDTH:3] for batch in batches]
    matrix = _make_network(folder, inputs[0], batches[0].supervisions["output"][0].label_dim)
    outputs = [(rows @ matrix.T).astype(np.float32) for rows in inputs]
    frames = sum(len(each) * each.shape[1] for each in outputs)
    graph = read_object(folder / "cegs/den.fst", FST)
    loss, denominator = ChainLoss(graph, leaky_hmm_coefficient=_LEAK), Denominator(graph)

    def whole() -> float:
        objective = 0.0
        for values, batch in zip(outputs, batches, strict=True):
            value = loss(torch.from_numpy(values).requires_grad_(), batch)
            value.backward()
            objective -= value.item() / frames
        return objective

    def denominator_alone() -> None:
        for values in outputs:
            denominator.totals(values, np.empty_like(values), leak=_LEAK)

    def kaldi(den_graph: str) -> float:
        command = f"nnet3-chain-train --use-gpu=no {_FLAGS} 0.raw {den_graph} ark:merged.cegs 1.raw"
        return measure(Program(command, folder)).cpu

    _check_objective(folder, whole())
    write_object(folder / "loop.fst", FST, from_arcs([(0, 0, 1, 0.0)], {0: 0.0}))
    timers: tuple[Callable[[], float], ...] = (
        functools.partial(cpu_seconds, denominator_alone),
        # On a graph of one state, all but the denominator costs the same.
        lambda: kaldi("cegs/den.fst") - kaldi("loop.fst"),
        functools.partial(cpu_seconds, whole),
    )
    rounds = [[timer() for timer in timers] for _ in range(bench.repeats)]
    ours, theirs, all_of_ours = (
        statistics.median(times) / frames * 1e6 for times in zip(*rounds, strict=True)
    )
    kind = "constrained" if constrained else "unconstrained"
    bench.figure(
        f"Denominator of {graph.num_arcs:,} arcs, {kind}: CPU µs a frame, ours / Kaldi's",
        f"{ours:.1f} / {theirs:.1f} = {theirs / ours:.1f}x",
        f"{_TARGET}x",
        theirs >= _TARGET * ours,
    )
    bench.figure(f"Whole `ChainLoss`, {kind}: CPU µs a frame", f"{all_of_ours:.1f}")


def _make_minibatches(bench: Bench, constrained: bool) -> Path:
    section = {"frames-per-eg": _WIDTH, "left-context": 0, "right-context": 0}
    config = write_chain_config(bench, section | {"constrained": constrained})
    measure(Program(f"egsmith run {config} --cores 2", bench.scratch, bench.ours, cores=2))
    shell(
        f"nnet3-chain-subset-egs --n={_BATCH * _MINIBATCHES} ark:cegs/cegs.1.ark ark:- |"
        f"nnet3-chain-merge-egs --minibatch-size={_BATCH} ark:- ark:merged.cegs",
        bench.ours,
    )
    return bench.ours


def _make_network(folder: Path, inputs: Float32s, num_pdfs: int) -> Float32s:
    """Write `0.raw`, and give its pdfs x dimension. Outputs have a deviation of about 2."""
    dim = inputs.shape[-1]
    scale = 2 / np.sqrt(np.square(inputs).sum(axis=-1).mean())
    matrix = np.random.default_rng(0).normal(0, scale, (num_pdfs, dim)).astype(np.float32)
    write_object(folder / "affine.mat", MATRIX, np.pad(matrix, [(0, 0), (0, 1)]))
    (folder / "network.config").write_text(_NETWORK.format(dim))
    shell("nnet3-init network.config 0.raw", folder)
    return matrix


def _check_objective(folder: Path, ours: float) -> None:
    log = shell(f"nnet3-chain-compute-prob {_FLAGS} 0.raw cegs/den.fst ark:merged.cegs", folder)
    (theirs,) = map(float, re.findall(r"log-probability for 'output' is (\S+)", log))
    if not abs(ours - theirs) <= 1e-4:
        raise BenchmarkError(f"the chain objective is {ours}, but Kaldi's is {theirs}")

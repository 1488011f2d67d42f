"""PyTorch's datasets over shards: frames, beside reading them through kaldiio, and chunks."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import kaldiio
import numpy as np

from benchmarks.bench import Bench
from benchmarks.corpus import FRAMES_PER_HOUR
from benchmarks.measuring import BenchmarkError, Program, cpu_seconds, measure, shell
from benchmarks.recipes import write_chain_config, write_config
from egsmith.arrays import Float32s, Int32s

_BATCH = 512
_CONTEXT = 4
_BUFFER_FRAMES = 500_000
_TIMES_REAL_TIME = 1000
_CHAIN = {"frames-per-eg": "140,100,160", "left-context": 15, "right-context": 12}
_NNET3 = {"frames-per-eg": 8, "left-context": 16, "right-context": 12, "num-utts-subset": 0}

_Batches = Iterator[tuple[Float32s, Int32s]]


def shard_frames(bench: Bench) -> None:
    import torch

    from egsmith.torch import ShardFrames

    torch.set_num_threads(1)
    corpus = bench.corpus("wide", 20).with_tables()
    config = write_config(corpus.root, bench.ours, frames={"num-utts-subset": 0})
    measure(Program(f"egsmith run {config} shards --cores 2", corpus.root, bench.ours, cores=2))
    shell("ali-to-pdf ali/final.mdl ark:ali.ark ark:pdfs.ark", corpus.root)

    def ours() -> _Batches:
        for batch in ShardFrames(bench.ours, batch_size=_BATCH):
            yield batch.inputs.numpy(), batch.labels.pdfs.numpy()

    readers: list[Callable[[], _Batches]] = [ours, lambda: _through_kaldiio(corpus.root)]
    (count, total), (expected_count, expected) = (_totals(reader()) for reader in readers)
    if not count == expected_count == corpus.frames or abs(total / expected - 1) > 1e-4:
        raise BenchmarkError("the dataset and kaldiio give different frames")
    rounds = [[_seconds(reader()) for reader in readers] for _ in range(bench.repeats)]
    rate, peer = (count / statistics.median(times) / 1e6 for times in zip(*rounds, strict=True))
    name = f"Million frames a second, x{corpus.times}: `ShardFrames` / kaldiio"
    bench.figure(name, f"{rate:.2f} / {peer:.2f}", "1", rate >= 1)


def shard_chunks(bench: Bench) -> None:
    for constrained in (True, False):
        config = write_chain_config(bench, _CHAIN | {"constrained": constrained})
        _time_chunks(bench, config, "chain, " + ("constrained" if constrained else "unconstrained"))
    config = write_config(bench.corpus("wide", 1).root, bench.ours, nnet3=_NNET3)
    _time_chunks(bench, config, "nnet3")


def _time_chunks(bench: Bench, config: Path, name: str) -> None:
    """Real time is that of the frames that an epoch supervises, without their context."""
    import torch

    from egsmith.torch import ChainBatch, ShardChunks

    torch.set_num_threads(1)
    measure(Program(f"egsmith run {config} shards --cores 2", bench.scratch, bench.ours, cores=2))
    chunks = ShardChunks(bench.ours)
    frames = 0.0
    for batch in chunks:
        if isinstance(batch, ChainBatch):
            weights = batch.deriv_weights["output"]
        else:
            weights = batch.labels["output"].weights
        frames += float(weights.sum()) * chunks.frame_subsampling_factor
    times = []
    for epoch in range(1, bench.repeats + 1):
        chunks.set_epoch(epoch)
        times.append(_seconds(chunks))
    speed = frames / FRAMES_PER_HOUR * 3600 / statistics.median(times)
    name = f"Times real time on one core: `ShardChunks`, {name}"
    bench.figure(name, f"{speed:,.0f}", f"{_TIMES_REAL_TIME:,}", speed >= _TIMES_REAL_TIME)


def _through_kaldiio(root: Path) -> _Batches:
    """The usual NumPy loader. Unlike ours, its features are through the pipeline already."""
    rng, offsets = np.random.default_rng(0), np.arange(2 * _CONTEXT + 1)
    tables = (kaldiio.load_ark(str(root / name)) for name in ("feats.ark", "pdfs.ark"))
    utterances = zip(*tables, strict=True)
    while True:
        padded, labels, starts, rows = [], [], [], 0
        for (_, features), (_, pdfs) in utterances:
            padded.append(features.take(range(-_CONTEXT, len(pdfs) + _CONTEXT), 0, mode="clip"))
            labels.append(pdfs)
            starts.append(rows + np.arange(len(pdfs)))
            if (rows := rows + len(padded[-1])) >= _BUFFER_FRAMES:
                break
        if not rows:
            return
        buffer, targets, firsts = map(np.concatenate, (padded, labels, starts))
        order = rng.permutation(len(firsts))
        for chosen in np.split(order, range(_BATCH, len(order), _BATCH)):
            yield buffer.take(firsts[chosen, None] + offsets, 0), targets[chosen]


def _totals(batches: _Batches) -> tuple[int, float]:
    count, total = 0, 0.0
    for inputs, labels in batches:
        count += len(inputs)
        total += float(np.square(inputs).sum(axis=(1, 2)) @ (labels.ravel() + 1))
    return count, total


def _seconds(batches: Iterable[object]) -> float:
    return cpu_seconds(lambda: sum(1 for _ in batches))

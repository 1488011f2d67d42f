"""`Nnet3Model` and `NaturalGradient` beside Kaldi's programs, on a TDNN-F of a usual size."""

import re
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench
from benchmarks.measuring import BenchmarkError, Program, cpu_seconds, measure, shell
from benchmarks.originals import PROJECT
from benchmarks.recipes import write_chain_config
from egsmith import MATRIX, TableWriter, read_table, read_transition_model

_BATCH, _MINIBATCHES, _WIDTH = 64, 6, 150
_UTTERANCES = 200
_CHUNK_WIDTHS = (50, 150, 3000)
_STRIDES = (1, 1, 1, 0, 3, 3, 3, 3, 3, 3, 3, 3)
_CONTEXT = 1 + sum(_STRIDES)
_CHANCE = re.compile(r"(dropout-proportion|self-repair-scale|orthonormal-constraint)=\S+")
_LOSS = {"leaky_hmm_coefficient": 0.1, "xent_regularize": 0.1}
_LOSS_FLAGS = "--leaky-hmm-coefficient=0.1 --xent-regularize=0.1"


def nnet3_networks(bench: Bench) -> None:
    import torch

    torch.set_num_threads(1)
    folder = _prepare(bench)
    _training(bench, folder)
    for width in _CHUNK_WIDTHS:
        _inference(bench, folder, width)


def _training(bench: Bench, folder: Path) -> None:
    from torch.nn.utils import parameters_to_vector

    from egsmith.torch import ChainExamples, ChainLoss, NaturalGradient, Nnet3Model

    def train(start: str = "0.raw", minibatches: str = "merged.cegs") -> None:
        model = Nnet3Model.load(folder / start).train()
        optimizer = NaturalGradient(model, lr=0.001)
        loss = ChainLoss(folder / "cegs/den.fst", reduction="sum", **_LOSS)
        for batch in ChainExamples(folder / minibatches, shuffle=False):
            optimizer.zero_grad()
            names = ["output", "output-xent"]
            outputs, xent = model(batch.features, indexes=batch.indexes, outputs=names)
            loss(outputs, batch, xent).backward()
            optimizer.step()
        model.save(folder / "ours.raw")

    def kaldi(start: str = "0.raw", minibatches: str = "merged.cegs") -> Program:
        arguments = f"{_LOSS_FLAGS} {start} cegs/den.fst ark:{minibatches} 1.raw"
        return Program(f"nnet3-chain-train --use-gpu=no {arguments}", folder)

    # The timed runs draw other masks than each other, so their results cannot be compared.
    train("plain.raw", "two.cegs")
    measure(kaldi("plain.raw", "two.cegs"))
    start, found, expected = (
        parameters_to_vector(Nnet3Model.load(folder / name).parameters()).detach().double()
        for name in ("plain.raw", "ours.raw", "1.raw")
    )
    if not (error := float((found - expected).norm() / (expected - start).norm())) < 0.01:
        raise BenchmarkError(f"two steps differ from Kaldi's by {error:.1e} of their norm")
    steps = len(list(ChainExamples(folder / "merged.cegs")))
    ours, theirs = _race(bench, train, kaldi())
    name = f"Training {len(start):,} parameters: CPU s a step"
    _report(bench, name, ours / steps, theirs / steps, 1.5)
    bench.figure("Two steps without chance: the error over the change", f"{error:.1e}")


def _inference(bench: Bench, folder: Path, width: int) -> None:
    from egsmith.torch import Nnet3Model

    def compute() -> None:
        model = Nnet3Model.load(folder / "1.raw", frame_subsampling_factor=3)
        with TableWriter(folder / "ours.ark", MATRIX) as table:
            inputs = ((*each, None) for each in read_table(f"ark:{folder}/feats.ark", MATRIX))
            for key, outputs in model.compute_each(inputs, frames_per_chunk=width):
                table.write(key, outputs.numpy())

    flags = f"--use-gpu=no --frame-subsampling-factor=3 --frames-per-chunk={width}"
    kaldi = Program(f"nnet3-compute {flags} 1.raw ark:feats.ark ark:theirs.ark", folder)
    ours, theirs = _race(bench, compute, kaldi)
    tables = (read_table(f"ark:{folder}/{name}.ark", MATRIX) for name in ("ours", "theirs"))
    for (key, found), (_, expected) in zip(*tables, strict=True):
        if not (difference := np.abs(found - expected).max()) <= 1e-3:
            raise BenchmarkError(f"the outputs for {key} differ from Kaldi's by {difference}")
    thousands = sum(len(each) for _, each in read_table(f"ark:{folder}/feats.ark", MATRIX)) / 1000
    name = f"Inference in chunks of {width:,}: CPU s for 1,000 frames"
    _report(bench, name, ours / thousands, theirs / thousands, 1.3)


def _race(bench: Bench, ours: Callable[[], None], theirs: Program) -> tuple[float, float]:
    rounds = [(cpu_seconds(ours), measure(theirs).cpu) for _ in range(bench.repeats)]
    first, second = map(statistics.median, zip(*rounds, strict=True))
    return first, second


def _report(bench: Bench, name: str, ours: float, theirs: float, target: float) -> None:
    measured = f"{ours:.3g} / {theirs:.3g} = {theirs / ours:.2f}x"
    bench.figure(f"{name}, ours / Kaldi's", measured, f"{target}x", theirs >= target * ours)


def _prepare(bench: Bench) -> Path:
    sys.path.append(str(PROJECT / "demo"))
    from recipe.tdnnf import network_config

    section = {"frames-per-eg": _WIDTH, "left-context": _CONTEXT, "right-context": _CONTEXT}
    config, folder = write_chain_config(bench, section), bench.ours
    measure(Program(f"egsmith run {config} --cores 2", bench.scratch, folder, cores=2))
    pdfs = read_transition_model(folder / "cegs/0.trans_mdl").num_pdfs
    dim = int((folder / "cegs/info/feat_dim").read_text())
    lines = network_config(dim, pdfs, width=768, bottleneck=96, small=192, strides=_STRIDES)
    text = "\n".join([*lines, ""])
    for name, settings in (("0", text), ("plain", _CHANCE.sub(r"\1=0", text))):
        (folder / "network.config").write_text(settings)
        # Only setting the rate multiplies it by each layer's factor.
        shell(
            f"nnet3-init network.config - | nnet3-copy --learning-rate=0.001 - {name}.raw", folder
        )
    for name, count in (("merged", _MINIBATCHES), ("two", 2)):
        shell(
            f"nnet3-chain-subset-egs --n={_BATCH * count} ark:cegs/cegs.1.ark ark:- |"
            f"nnet3-chain-merge-egs --minibatch-size={_BATCH} ark:- ark:{name}.cegs",
            folder,
        )
    shell(
        f"subset-feats --n={_UTTERANCES} scp:data/train/feats.scp ark:- |"
        "apply-cmvn --utt2spk=ark:data/train/utt2spk scp:data/train/cmvn.scp ark:- "
        f"ark:{folder}/feats.ark",
        bench.original.root,
    )
    return folder

"""The recipe from audio to lattices, beside Kaldi's programs as its scripts arrange them."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.agreement import within
from benchmarks.audio_corpus import write_files, write_recording, write_table
from benchmarks.bench import Bench
from benchmarks.corpus import FRAMES_PER_HOUR
from benchmarks.jobs import read_jobs
from benchmarks.measuring import BenchmarkError, Program, measure, shell
from benchmarks.recipes import write_config
from egsmith.arrays import Float32s
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.tables import read_table
from egsmith.io.text import read_mapping

_MOST_CPU = 1.25
_COPIES_IN_AN_HOUR = 5
# Of a deviation. We resample as the decoder does, and `compute-mfcc-feats` with a lower cutoff.
_MOMENT_LIMIT = 0.15
_IVECTOR_LIMIT = 1e-3
_LEAST_SAME_PATHS = 0.99
_STAGES = {
    "features": ("features",),
    "iVectors": ("ivectors",),
    "alignment": ("transcripts", "align"),
}
"""Our rules for each of Kaldi's stages."""
_KALDI_CHUNK, _OUR_CHUNK = 50, 150
_TOGETHER, _WHOLE = "all three, with start-up", "the whole run"
# Jobs are forked from a process that has done this, and their own figures leave it out.
_SERVER = (
    "python -c 'import gc, os; gc.disable(); import egsmith.jit, egsmith.products.prepare.align; "
    "import torch; "
    "egsmith.jit.preload(); os._exit(0)'"
)

_Seconds = dict[str, float]


@dataclass(frozen=True)
class _Kaldi:
    """Commands that run in a folder of `write_files`, each as a single job."""

    model: Path
    an4: Path
    output: Path

    def features(self) -> str:
        config = f"--config={self.model}/conf/mfcc.conf"
        return f"compute-mfcc-feats {config} scp:converted.scp ark:{self.output}/feats"

    def ivectors(self, features: str) -> str:
        files = self.model / "ivector"
        return (
            f"ivector-extract-online2 --splice-config={files}/splice.conf "
            f"--cmvn-config={files}/online_cmvn.conf --lda-matrix={files}/final.mat "
            f"--global-cmvn-stats={files}/global_cmvn.stats --diag-ubm={files}/final.dubm "
            f"--ivector-extractor={files}/final.ie --max-count=100 "
            f"ark:alone {features} ark:{self.output}/ivectors"
        )

    def alignment(self, features: str, chunk: int) -> str:
        """With the flags of `steps/nnet3/align_lats.sh` for a chain model."""
        network, lang = self.model / "am/final.mdl", self.an4 / "data/lang_chain"
        return (
            f"compile-train-graphs --read-disambig-syms={lang}/phones/disambig.int "
            f"--transition-scale=1 --self-loop-scale=1 {self.an4}/exp/chain_tree/tree {network} "
            f"{lang}/L.fst ark:text.int ark:- | "
            f"nnet3-latgen-faster --online-ivectors=ark,s,cs:{self.output}/ivectors "
            "--online-ivector-period=10 --acoustic-scale=1 --frame-subsampling-factor=3 "
            f"--frames-per-chunk={chunk} --beam=20 --lattice-beam=20 --allow-partial=false "
            f"--word-determinize=false {network} ark:- {features} ark:- | "
            f"gzip -c >{self.output}/lat.1.gz"
        )

    def seconds(self, folder: Path) -> _Seconds:
        features = f"ark,s,cs:{self.output}/feats"
        programs = (
            Program(self.features(), folder, self.output),
            Program(self.ivectors(features), folder),
            Program(self.alignment(features, _KALDI_CHUNK), folder),
        )
        seconds = {name: measure(each).cpu for name, each in zip(_STAGES, programs, strict=True)}
        return seconds | {_TOGETHER: sum(seconds.values())}

    def write_lists(self, folder: Path) -> None:
        """Each utterance as its own speaker, as it is for us, and its words as numbers."""
        texts = read_mapping(folder / "text")
        numbers = read_mapping(self.an4 / "data/lang_chain/words.txt")
        write_table(folder / "alone", ((key, key) for key in texts))
        words = (" ".join(numbers[word] for word in text.split()) for text in texts.values())
        write_table(folder / "text.int", zip(texts, words, strict=True))


def from_audio(bench: Bench) -> None:
    published = bench.original.root.with_name("published")
    if not published.is_dir():
        bench.figure("From audio", "left out: it needs `published/` beside AN4")
        return
    times = math.ceil(10 / bench.shrink)
    _race(bench, published, times)
    _growth(bench, published, times)
    _long_recording(bench, published, math.ceil(_COPIES_IN_AN_HOUR / bench.shrink))


def _race(bench: Bench, published: Path, times: int) -> None:
    """Each side has one job for each stage."""
    folder = _files(bench, published, times)
    kaldi = _Kaldi(published / "model", bench.original.root, bench.theirs)
    kaldi.write_lists(folder)
    recipe = _our_recipe(bench, published, folder, jobs=1)
    rounds = [(_our_seconds(bench, recipe), kaldi.seconds(folder)) for _ in range(bench.repeats)]
    ours, theirs = map(_medians, zip(*rounds, strict=True))
    for name, seconds in ours.items():
        if name in theirs:
            bench.figure(f"CPU s, ours / Kaldi's: {name}", f"{seconds:.1f} / {theirs[name]:.1f}")
        else:
            bench.figure(f"CPU s, ours: {name}", f"{seconds:.1f}")
    share = ours[_TOGETHER] / theirs[_TOGETHER]
    name = f"Our CPU time over Kaldi's, x{times} ({_hours(bench):.1f} h)"
    bench.figure(name, f"{share:.2f}", f"{_MOST_CPU}", share <= _MOST_CPU)
    bench.figure("Outputs", _same_work(bench, kaldi, folder))


def _growth(bench: Bench, published: Path, times: int) -> None:
    """With as many jobs as the recipe chooses."""
    totals = []
    for copies in (1, times):
        recipe = _our_recipe(bench, published, _files(bench, published, copies))
        seconds = _medians([_our_seconds(bench, recipe) for _ in range(bench.repeats)])
        jobs = sum(job.rule == "align" for job in read_jobs(bench.ours))
        name = f"CPU s of x{copies} in {jobs} jobs: {_TOGETHER} / {_WHOLE}"
        bench.figure(name, f"{seconds[_TOGETHER]:.1f} / {seconds[_WHOLE]:.1f}")
        totals.append(seconds[_WHOLE])
    growth = totals[1] / totals[0]
    bench.figure(f"Our CPU time, x{times} over x1", f"{growth:.1f}", f"{times}", growth <= times)


def _long_recording(bench: Bench, published: Path, times: int) -> None:
    """Were it read again for each segment, its features would take hundreds of times as long."""
    folders = {"in files": _files(bench, published, times)}
    for name, is_piped in (("in one FLAC file", False), ("from one command", True)):
        folders[name] = bench.scratch / name.replace(" ", "-")
        write_recording(published, folders[name], times, is_piped=is_piped)
    expected, usual = None, math.inf
    for name, folder in folders.items():
        whole = measure(_our_recipe(bench, published, folder))
        found = _stacked(f"scp:{bench.ours}/prepared/data/feats.scp")
        jobs = [job for job in read_jobs(bench.ours) if job.rule == "features"]
        seconds, peak = sum(job.cpu_seconds for job in jobs), max(job.peak_mb for job in jobs)
        if expected is None:
            expected, usual = found, seconds
        elif not np.array_equal(found, expected):
            raise BenchmarkError(f"the utterances {name} have other features than in files")
        bench.figure(
            f"x{times} ({_hours(bench):.1f} h) {name}: CPU s in all; `features`",
            f"{whole.cpu:.1f}; {seconds:.1f} s and {peak:.0f} MB",
            "twice that of files",
            seconds <= 2 * usual,
        )


def _files(bench: Bench, published: Path, times: int) -> Path:
    if not (folder := bench.scratch / f"audio-x{times}").is_dir():
        write_files(published, folder, times)
    return folder


def _our_recipe(bench: Bench, published: Path, folder: Path, **keys: object) -> Program:
    """It keeps utterances that fit badly, as Kaldi does."""
    inputs = {"data": str(folder), "base-model": str(published / "model")}
    config = write_config(folder, bench.ours, inputs=inputs, prepare={"max-misfit": 0}, **keys)
    return Program(f"egsmith run {config} --cores 1", folder, bench.ours)


def _our_seconds(bench: Bench, recipe: Program) -> _Seconds:
    whole, jobs = measure(recipe).cpu, read_jobs(bench.ours)
    seconds = {
        stage: sum(job.cpu_seconds for job in jobs if job.rule in rules)
        for stage, rules in _STAGES.items()
    }
    seconds["starting the jobs' server"] = measure(Program(_SERVER, recipe.folder)).cpu
    return seconds | {_TOGETHER: sum(seconds.values()), _WHOLE: whole}


def _medians(rounds: Sequence[_Seconds]) -> _Seconds:
    return {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}


def _hours(bench: Bench) -> float:
    frames = read_mapping(bench.ours / "prepared/data/utt2num_frames").values()
    return sum(map(int, frames)) / FRAMES_PER_HOUR


def _same_work(bench: Bench, kaldi: _Kaldi, folder: Path) -> str:
    """Each side has its own dither, so Kaldi's later stages are run again on our features."""
    prepared = bench.ours / "prepared"
    features = f"scp:{prepared}/data/feats.scp"
    ours, theirs = _stacked(features), _stacked(f"ark:{kaldi.output}/feats")
    if ours.shape != theirs.shape:
        raise BenchmarkError(f"we have {ours.shape} features, and Kaldi has {theirs.shape}")
    gaps = (ours.mean(axis=0) - theirs.mean(axis=0), ours.std(axis=0) - theirs.std(axis=0))
    moments = within(float(np.abs(gaps / theirs.std(axis=0)).max()), _MOMENT_LIMIT)
    shell(f"{kaldi.ivectors(features)}; {kaldi.alignment(features, _OUR_CHUNK)}", folder)
    tables = (f"scp:{prepared}/ivectors/ivector_online.scp", f"ark:{kaldi.output}/ivectors")
    ivectors = within(_relative(*map(_stacked, tables)), _IVECTOR_LIMIT)
    found, expected = (_best_paths(bench, each) for each in (prepared / "lats", kaldi.output))
    same = statistics.mean(found.get(key) == path for key, path in expected.items())
    if same < _LEAST_SAME_PATHS:
        raise BenchmarkError(f"only {same:.0%} of the best paths are Kaldi's")
    return (
        f"features' means and deviations within {moments}; iVectors within {ivectors}; "
        f"{len(found)} / {len(expected)} lattices, {same:.1%} with the same best path"
    )


def _stacked(table: str) -> Float32s:
    return np.concatenate([matrix for _, matrix in read_table(table, MATRIX)])


def _relative(found: Float32s, expected: Float32s) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def _best_paths(bench: Bench, lattices: Path) -> dict[str, bytes]:
    """In the usual chain topology, the stand-in for a tree keeps the model's transition-ids."""
    table = f"ark:{bench.scratch}/best-paths"
    shell(f"gunzip -c lat.*.gz | lattice-best-path ark:- ark:/dev/null {table}", lattices)
    return {key: path.tobytes() for key, path in read_table(table, INT_VECTOR)}

"""Whole runs of the recipe, at default settings."""

import dataclasses
import json
import shlex
from collections.abc import Mapping
from pathlib import Path

import yaml

from benchmarks import agreement
from benchmarks.bench import Bench
from benchmarks.corpus import INPUTS, Corpus
from benchmarks.measuring import Program, Usage, disk_mb, in_turn, measure, shell
from egsmith.nnet2.model import read_acoustic_model

_SAMPLES_PER_ITER = 400_000
_PRIORS_ARCHIVES = 10


def write_config(root: Path, output: Path, **keys: object) -> Path:
    config = {"output-dir": str(output), "inputs": INPUTS | {"root": str(root)}, **keys}
    path = output.with_suffix(".yaml")
    path.write_text(yaml.safe_dump(config))
    return path


def write_chain_config(bench: Bench, section: Mapping[str, object]) -> Path:
    """For all of the original corpus, once."""
    original = bench.original
    inputs = {
        "root": str(original.root),
        "data": "data/train",
        "numerator-lattices": original.lattice_sets["numerators"].lattices,
        "chain-graphs": original.chain_graphs,
    }
    chain = {"num-utts-subset": 0, **section}
    return write_config(original.root, bench.ours, inputs=inputs, chain=chain)


def our_recipe(corpus: Corpus, output: Path, cores: int) -> Program:
    config = write_config(corpus.root, output, discriminative={})
    return Program(f"egsmith run {config} --cores {cores}", corpus.root, output, cores)


def kaldi_recipe(corpus: Corpus, output: Path, cores: int) -> Program:
    """Kaldi's programs as its scripts arrange them, but with no pauses and no priors."""
    archives = corpus.frames // _SAMPLES_PER_ITER + 1
    targets = " ".join(f"ark:{output}/temp.@.{number + 1}" for number in range(archives))
    get = (
        f"{corpus.feature_pipe('@')} | nnet-get-egs-discriminative ali/final.mdl ark:- "
        "'ark,s,cs:gunzip -c ali/ali.@.gz|' 'ark,s,cs:gunzip -c lats/lat.@.gz|' ark:- | "
        f"nnet-copy-egs-discriminative ark:- {targets}"
    )
    shuffle = (
        f"cat {output}/temp.*.@ | nnet-shuffle-egs-discriminative --srand=@ ark:- ark:- | "
        f"nnet-combine-egs-discriminative ark:- ark:{output}/degs.@.ark"
    )
    return in_stages(corpus, output, cores, (corpus.parts, get), (archives, shuffle))


def in_stages(corpus: Corpus, output: Path, cores: int, *stages: tuple[int, str]) -> Program:
    """Each stage is a number of jobs and their command, in which `@` is a job's number."""
    commands = [
        f"seq {count} | xargs -P {cores} -I @ bash -o pipefail -c {shlex.quote(job)}"
        for count, job in stages
    ]
    return Program("; ".join([*commands, f"rm {output}/temp.*"]), corpus.root, output, cores)


def with_priors(corpus: Corpus, program: Program) -> Program:
    """Kaldi's `priors_egs`, made in the background as get_egs_discriminative2.sh makes them.

    The corpus must be one part of at most 3,000 utterances, so that all of them are chosen.
    """
    network = read_acoustic_model(corpus.root / "ali/final.mdl").network
    context = f"--left-context={network.left_context} --right-context={network.right_context}"
    labels = (
        "gunzip -c ali/ali.1.gz | ali-to-pdf ali/final.mdl ark:- ark:- | ali-to-post ark:- ark:-"
    )
    targets = (f"ark:{program.output}/priors_egs.{n + 1}.ark" for n in range(_PRIORS_ARCHIVES))
    priors = (
        f"{corpus.feature_pipe(1)} | nnet-get-egs {context} ark:- 'ark,s,cs:{labels} |' ark:- | "
        f"nnet-copy-egs ark:- {' '.join(targets)}"
    )
    return dataclasses.replace(program, command=f"({priors}) & {program.command}; wait $!")


def same_degs(bench: Bench, root: Path) -> str:
    ours, theirs = f"ark:cat {bench.ours}/degs/degs.*.ark|", f"ark:cat {bench.theirs}/degs.*.ark|"
    return agreement.same_gradient(ours, theirs, root)


def small_recipe(bench: Bench) -> None:
    """A first try, where starting is much of the time and `priors_egs` most of the bytes."""
    corpus = bench.corpus("wide", 1)
    kaldi = with_priors(corpus, kaldi_recipe(corpus, bench.theirs, 2))
    ours, theirs = in_turn(3 * bench.repeats, our_recipe(corpus, bench.ours, 2), kaldi)
    work = f"The recipe with `priors_egs`, wide x1 ({corpus.hours:.1f} h), 2 cores"
    bench.compare(work, (ours, theirs), None, same_degs(bench, corpus.root))
    bench.figure("Its wall time", f"{ours.wall:.1f} s", "6 s", ours.wall <= 6)
    share = ours.cpu / theirs.cpu
    bench.figure("Its CPU time over Kaldi's", f"{share:.2f}", "0.7", share <= 0.7)


def recipe(bench: Bench) -> None:
    few, many = (bench.corpus("wide", times) for times in (10, 100))
    small, small_theirs = _race(bench, few, None)
    ours, theirs = _race(bench, many, 4)
    growth, most = ours.wall / small.wall, many.frames / few.frames
    name = f"The recipe's time, x{many.times} over x{few.times}"
    bench.figure(name, f"{growth:.1f}", f"{most:g}", growth <= most)
    name = f"Its largest job, x{many.times}"
    bench.figure(name, f"{ours.peak_mb:.0f} MB", "1 GB", ours.peak_mb < 1000)
    priors = sum(path.stat().st_size for path in bench.ours.glob("degs/priors_egs.*")) / 2**20
    products = disk_mb(bench.ours / "degs")
    bench.figure(
        "Peak disk beyond the products, ours / Kaldi's",
        f"{ours.peak_disk_mb - products:.0f} / {theirs.peak_disk_mb - theirs.final_disk_mb:.0f} MB",
    )
    sizes = f"{products - priors:.0f} / {theirs.final_disk_mb:.0f} MB"
    bench.figure("The `degs` archives, ours / Kaldi's", sizes)
    bench.figure("Our `priors_egs`", f"{priors:.0f} MB")
    if many == few:
        return
    for name, cpu in (("ours", ours.cpu - small.cpu), ("Kaldi's", theirs.cpu - small_theirs.cpu)):
        cost = cpu / (many.hours - few.hours)
        bench.figure(f"CPU for each further hour of speech, {name}", f"{cost:.2f} s")


def _race(bench: Bench, corpus: Corpus, target: float | None) -> tuple[Usage, Usage]:
    programs = our_recipe(corpus, bench.ours, 2), kaldi_recipe(corpus, bench.theirs, 2)
    ours, theirs = in_turn(bench.repeats, *programs)
    work = f"The recipe, wide x{corpus.times} ({corpus.hours:.1f} h), 2 cores"
    bench.compare(work, (ours, theirs), target, same_degs(bench, corpus.root), by_wall_time=True)
    return ours, theirs


def two_cores(bench: Bench) -> None:
    corpus, alone = bench.corpus("wide", 100), bench.scratch / "one-core"
    programs = our_recipe(corpus, bench.ours, 2), our_recipe(corpus, alone, 1)
    two, one = in_turn(bench.repeats, *programs)
    shell(f"diff -r {bench.ours}/degs {alone}/degs", bench.scratch)
    work = f"The recipe, wide x{corpus.times}, 2 cores / 1 core"
    bench.compare(work, (two, one), 1.7, "same bytes", by_wall_time=True)


def preconditioning(bench: Bench) -> None:
    config = write_config(bench.corpus("wide", 1).root, bench.ours, precondition={})
    measure(Program(f"egsmith run {config} --cores 2", bench.scratch, bench.ours, cores=2))
    result = json.loads((bench.ours / "work/precondition/result.json").read_text())
    scores = " / ".join(f"{result[key]:.4f}" for key in ("before", "plain", "preconditioned"))
    bench.figure("Validation log-probability: before / plain step / preconditioned step", scores)

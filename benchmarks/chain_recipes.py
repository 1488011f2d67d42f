"""Whole runs of the chain recipe, beside Kaldi's programs as its `get_egs.sh` arranges them."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.chain_agreement import same_chain_examples
from benchmarks.corpus import Corpus
from benchmarks.jobs import Job, read_jobs
from benchmarks.made_up import IVECTOR_PERIOD, write_features_like
from benchmarks.measuring import Program, Usage, in_turn
from benchmarks.recipes import in_stages, write_config

WIDTHS = "150,110,100"
CMVN_FLAGS = "--norm-means=true --norm-vars=false"
SUPERVISION_FLAGS = "--lattice-input=true --frame-subsampling-factor=3"
ALIGN_PHONES = "lattice-align-phones --replace-output-symbols=true"
_FRAMES_PER_ITER = 400_000
_LEAST_PRINTED_SHARE = 0.02


@dataclass(frozen=True)
class ChainSetup:
    """What both sides are asked for. The directories are in a corpus's root."""

    constrained: bool = True
    left_context: int = 15
    right_context: int = 12
    data: str = "data"
    ivectors: str | None = None
    graphs: Path | None = None
    """Ours only: a `chain-graphs` in place of the original's."""

    @property
    def kind(self) -> str:
        return "constrained" if self.constrained else "unconstrained"

    def example_flags(self, graphs: Path) -> str:
        """For `nnet3-chain-get-egs`."""
        flags = (
            f"--left-context={self.left_context} --right-context={self.right_context} "
            f"--num-frames={WIDTHS} --frame-subsampling-factor=3"
        )
        if self.ivectors:
            flags += f" --online-ivectors=scp:{self.ivectors}/ivector_online.scp"
            flags += f" --online-ivector-period={IVECTOR_PERIOD}"
        return flags if self.constrained else f"{flags} --transition-model={graphs}/0.trans_mdl"


def our_chain_recipe(bench: Bench, root: Path, setup: ChainSetup, **keys: object) -> Program:
    """`keys` are further ones of the section."""
    inputs = {
        "root": str(root),
        "data": setup.data,
        "numerator-lattices": "lats",
        "chain-graphs": str(setup.graphs or bench.original.graphs),
        **({"online-ivectors": setup.ivectors} if setup.ivectors else {}),
    }
    chain = {
        "frames-per-eg": WIDTHS,
        "left-context": setup.left_context,
        "right-context": setup.right_context,
        "constrained": setup.constrained,
        "cmvn-opts": CMVN_FLAGS,
    }
    config = write_config(root, bench.ours, inputs=inputs, chain=chain | keys)
    return Program(f"egsmith run {config} --cores 2", root, bench.ours, cores=2)


def kaldi_chain_recipe(bench: Bench, corpus: Corpus, setup: ChainSetup) -> Program:
    """Only the training archives: no diagnostic sets, and none of the script's pauses."""
    graphs, output = bench.original.graphs, bench.theirs
    archives = corpus.frames // _FRAMES_PER_ITER + 1
    targets = " ".join(f"ark:{output}/temp.@.{number + 1}" for number in range(archives))
    features = (
        f"apply-cmvn {CMVN_FLAGS} --utt2spk=ark:data/utt2spk.@ scp:{setup.data}/cmvn.@.scp "
        f"scp:{setup.data}/feats.@.scp ark:-"
    )
    get = (
        f"{ALIGN_PHONES} lats/final.mdl 'ark:gunzip -c lats/lat.@.gz|' ark:- | "
        f"chain-get-supervision {SUPERVISION_FLAGS} "
        f"--convert-to-pdfs={str(setup.constrained).lower()} "
        f"{graphs}/tree {graphs}/0.trans_mdl ark:- ark:- | "
        f"nnet3-chain-get-egs --srand=@ {setup.example_flags(graphs)} "
        f"'ark,s,cs:{features}|' ark,s,cs:- ark:- | "
        f"nnet3-chain-copy-egs --random=true --srand=@ ark:- {targets}"
    )
    shuffle = (
        f"nnet3-chain-normalize-egs {graphs}/normalization.fst 'ark:cat {output}/temp.*.@|' ark:- |"
        f" nnet3-chain-shuffle-egs --srand=@ ark:- ark:{output}/cegs.@.ark"
    )
    return in_stages(corpus, output, 2, (corpus.parts, get), (archives, shuffle))


def constrained(bench: Bench) -> None:
    large, small = (bench.corpus("numerators", times) for times in (100, 10))
    ours = _race(bench, large, ChainSetup(), 5.5, bench.repeats)
    report_jobs(bench)
    (few,) = in_turn(bench.repeats, our_chain_recipe(bench, small.root, ChainSetup()))
    cpu, wall, most = ours.cpu / few.cpu, ours.wall / few.wall, large.frames / small.frames
    name = f"The chain recipe's CPU and wall time, x{large.times} over x{small.times}"
    bench.figure(name, f"{cpu:.1f} and {wall:.1f}", f"{most:g}", max(cpu, wall) <= most)


def unconstrained(bench: Bench) -> None:
    setup = ChainSetup(constrained=False)
    _race(bench, bench.corpus("numerators", 100), setup, 4.5, bench.repeats)
    report_jobs(bench)


def medium(bench: Bench) -> None:
    _race(bench, bench.corpus("numerators", 20), ChainSetup(), 2.5, bench.repeats)


def usual_sizes(bench: Bench) -> None:
    """With made-up features and iVectors of today's dimensions under the real lattices."""
    corpus = bench.corpus("numerators", 20)
    setup = ChainSetup(left_context=40, right_context=40, data="hires", ivectors="hires")
    write_features_like(corpus, setup.data, dim=40, ivector_dim=100)
    sizes = ", 40 + 100 dimensions, context 40/40"
    _race(bench, corpus, setup, 3.5, bench.repeats, sizes)
    report_jobs(bench)


def _race(
    bench: Bench,
    corpus: Corpus,
    setup: ChainSetup,
    target: float,
    repeats: int,
    remark: str = "",
) -> Usage:
    ours, theirs = in_turn(
        repeats,
        our_chain_recipe(bench, corpus.root, setup),
        kaldi_chain_recipe(bench, corpus, setup),
    )
    outputs = same_chain_examples(bench.ours / "cegs", bench.theirs)
    work = f"The chain recipe, {setup.kind}, x{corpus.times} ({corpus.hours:.1f} h){remark}"
    bench.compare(work, (ours, theirs), target, outputs)
    return ours


def seconds_by_rule(jobs: list[Job]) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for job in jobs:
        seconds[job.rule] += job.cpu_seconds
    return dict(seconds)


def report_jobs(bench: Bench) -> None:
    """Of our last run."""
    jobs = read_jobs(bench.ours)
    largest = max(jobs, key=lambda job: job.peak_mb)
    peak = f"{largest.peak_mb:.0f} MB, `{largest.rule}`"
    bench.figure("Its largest job", peak, "1 GB", largest.peak_mb <= 1000)
    fullest = max(jobs, key=lambda job: job.fullness)
    share = f"{fullest.fullness:.0%} of {fullest.request_mb} MB, `{fullest.rule}`"
    name = f"The fullest memory request of its {len(jobs)} jobs"
    bench.figure(name, share, "100%", fullest.fullness <= 1)
    seconds = seconds_by_rule(jobs)
    total = sum(seconds.values())
    profile = ", ".join(
        f"`{rule}` {seconds[rule]:.1f}"
        for rule in sorted(seconds, key=seconds.__getitem__, reverse=True)
        if seconds[rule] >= _LEAST_PRINTED_SHARE * total
    )
    bench.figure(f"CPU s of its jobs, {total:.1f} in all", profile)

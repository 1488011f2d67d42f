"""Costs that have no peer in Kaldi: starting, compiling, planning and packing."""

import contextlib
import math
import shutil
import statistics
import time
import timeit

import numpy as np

from benchmarks.bench import Bench
from benchmarks.commands import GET_DEGS, GET_EGS, GET_NNET3_EGS
from benchmarks.corpus import FRAMES_PER_HOUR
from benchmarks.measuring import BenchmarkError, Program, in_turn, measure, shell
from benchmarks.recipes import write_config
from egsmith.examples.discriminative.combining import pack
from egsmith.examples.discriminative.options import CombineOptions

_MAKERS = (GET_DEGS, GET_EGS, GET_NNET3_EGS)
_PLANNED_HOURS = 10_000
_PLANNED_JOBS = 200
_FRAMES_PER_UTTERANCE = 500


def start_up(bench: Bench) -> None:
    root = bench.corpus("wide", 1).with_tables().root
    shell("subset-feats --n=1 ark:feats.ark ark:tiny.ark", root)
    (usage,) = in_turn(3 * bench.repeats, Program("egsmith --help", root))
    bench.figure("`egsmith --help`", f"{usage.wall:.2f} s", "0.3 s", usage.wall < 0.3)
    for command in _MAKERS:
        name, tiny = command.split()[0], command.replace("feats.ark", "tiny.ark")
        (usage,) = in_turn(3 * bench.repeats, Program(f"egsmith {tiny} ark:/dev/null", root))
        bench.figure(f"`{name}`, one utterance", f"{usage.wall:.2f} s", "1.5 s", usage.wall < 1.5)


def compilation(bench: Bench) -> None:
    """The slowest command to compile, every kernel of the recipe, and then all kernels."""
    lattices = bench.original.deepest
    corpus = bench.corpus(lattices, 5).with_tables()
    root, cache = corpus.root, bench.scratch / "kernels"
    cold = f"NUMBA_CACHE_DIR={cache} egsmith"
    usage = measure(Program(f"{cold} {GET_DEGS} ark:/dev/null 2>{cache}/log", root, cache))
    if "compiling" not in (cache / "log").read_text():
        raise BenchmarkError("the first compilation gave no notice")
    name = f"First `nnet-get-egs-discriminative`, {lattices} x{corpus.times}"
    bench.figure(name, f"{usage.wall:.0f} s", "60 s", usage.wall < 60)
    demo = f"{cold} demo --cores 1 --output-dir {bench.ours}"
    shutil.rmtree(cache)
    first, later = (measure(Program(demo, root, bench.ours)) for _ in range(2))
    extra = first.wall - later.wall
    name = f"Compiling for all products (the demo then takes {later.wall:.0f} s)"
    bench.figure(name, f"{extra:.0f} s", "60 s", extra < 60)
    usage = measure(Program(f"{cold} compile", root, cache, cores=2))
    bench.figure("`egsmith compile`, 2 cores: wall / CPU", f"{usage.wall:.0f} / {usage.cpu:.0f} s")


def first_run(bench: Bench) -> None:
    """The README's chain config with an empty cache: `check` and then `run`, and `run` alone."""
    root, cache = bench.original.root, bench.scratch / "kernels"
    inputs = {
        "root": str(root),
        "data": "data/train",
        "numerator-lattices": bench.original.lattice_sets["numerators"].lattices,
        "chain-tree": "exp/chain_tree",
    }
    chain = {"left-context": 15, "right-context": 12, "frames-per-eg": "140,100,160"}
    config = write_config(root, bench.ours, inputs=inputs, chain=chain)
    cold = f"NUMBA_CACHE_DIR={cache} egsmith"
    run = f"rm -rf {bench.ours} && {cold} run {config}"
    commands = {"`check` and `run`": f"{cold} check {config} && {run}", "`run` alone": run}
    programs = (Program(command, root, cache, cores=2) for command in commands.values())
    for name, usage in zip(commands, in_turn(bench.repeats, *programs), strict=True):
        measured = f"{usage.wall:.0f} / {usage.cpu:.0f} s"
        bench.figure(f"First chain {name}, 2 cores: wall / CPU", measured)


def planning(bench: Bench) -> None:
    """A dry run reads the lists and the sizes of files, so the archives can be holes."""
    root = shutil.copytree(bench.corpus("wide", 1).root, bench.scratch / "planned")
    each = _PLANNED_HOURS * FRAMES_PER_HOUR // _FRAMES_PER_UTTERANCE // _PLANNED_JOBS
    with contextlib.chdir(root), open("data/feats.scp", "w") as script:
        for job in range(1, _PLANNED_JOBS + 1):
            archive = f"data/feats.{job}.ark"
            script.writelines(f"s{job}-{u:08} {archive}:{u * 6600}\n" for u in range(each))
            sizes = {archive: 6600, f"ali/ali.{job}.gz": 250, f"lats/lat.{job}.gz": 1500}
            for name, size in (sizes | {f"ali/trans.{job}": 500}).items():
                with open(name, "wb") as hole:
                    hole.truncate(size * each)
    shell(f"echo {_PLANNED_JOBS} | tee ali/num_jobs >lats/num_jobs", root)
    sections: dict[str, object] = {name: {} for name in ("discriminative", "frames", "nnet3")}
    config = write_config(root, bench.ours, jobs=_PLANNED_JOBS, **sections)
    (usage,) = in_turn(bench.repeats, Program(f"egsmith run {config} -n", root, bench.ours))
    name = f"Dry run: {_PLANNED_HOURS} h, {each * _PLANNED_JOBS} utterances, 3 products, 200 jobs"
    bench.figure(name, f"{usage.wall:.1f} s", "30 s", usage.wall < 30)
    shutil.rmtree(root)


def packing(bench: Bench) -> None:
    def seconds(count: int) -> float:
        sizes = np.random.default_rng(0).integers(10, 500, count)
        options, calls = CombineOptions(batch_size=count), 500_000 // count
        timer = timeit.Timer(lambda: pack(sizes, options), timer=time.process_time)
        return timer.timeit(calls) / calls

    rounds = [(seconds(10_000), seconds(100_000)) for _ in range(3 * bench.repeats)]
    few, many = map(statistics.median, zip(*rounds, strict=True))
    exponent = math.log10(many / few)
    measured = f"{few * 1000:.1f} and {many * 1000:.1f} ms: n to the {exponent:.2f}"
    # Over this range n log n is n to the 1.1, and first fit by scanning is n squared.
    bench.figure("Packing 10,000 and 100,000 in one batch", measured, "n log n", exponent < 1.3)

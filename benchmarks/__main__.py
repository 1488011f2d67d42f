"""`python -m benchmarks [NAMES]` prints the tables of docs/performance.md."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import click

from benchmarks import chain_loss, commands, datasets, originals, overheads, recipes, scaling
from benchmarks.bench import Bench
from benchmarks.measuring import BenchmarkError, shell
from egsmith.process import BLAS_THREAD_VARIABLES

_BENCHMARKS = {
    "discriminative": commands.discriminative,
    "frames": commands.frames,
    "nnet3": commands.nnet3,
    "copying": commands.copying,
    "merging": commands.merging,
    "randomizer": commands.randomizer,
    "scoring": commands.scoring,
    "recipe": recipes.recipe,
    "preconditioning": recipes.preconditioning,
    "memory": scaling.memory,
    "lengths": scaling.lengths,
    "dataset": datasets.shard_frames,
    "chunks": datasets.shard_chunks,
    "chain-loss": chain_loss.chain_loss,
    "start-up": overheads.start_up,
    "compilation": overheads.compilation,
    "planning": overheads.planning,
    "packing": overheads.packing,
}
_ON_MADE_UP_DATA = {"memory", "lengths", "planning", "packing"}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_BENCHMARKS)))
@click.option("--repeats", default=3, type=click.IntRange(1), help="Runs for each median.")
def main(names: tuple[str, ...], repeats: int) -> None:
    """Time egsmith against Kaldi. It needs Linux, two idle cores, and 20 GB in TMPDIR.

    The corpus is AN4, from EGSMITH_REFERENCE_DATA or ../shared, or else the demo's.
    """
    kaldi = os.environ.get("KALDI_BIN", originals.PROJECT / ".kaldi/bin")
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}:{kaldi}"
    os.environ.update(dict.fromkeys(BLAS_THREAD_VARIABLES, "1"))
    # An installed egsmith has its bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if shutil.which("nnet-get-egs") is None:
        raise click.ClickException("needs Kaldi's programs: run `make kaldi` or set KALDI_BIN")
    with tempfile.TemporaryDirectory(prefix="egsmith-bench-") as scratch:
        try:
            bench = Bench(originals.find(), Path(scratch), repeats)
            shell("egsmith compile", bench.scratch)
            for name in names or _BENCHMARKS:
                data = "made-up data" if name in _ON_MADE_UP_DATA else bench.original.description
                bench.heading(f"{name}, on {data}")
                _BENCHMARKS[name](bench)
        except BenchmarkError as error:
            raise click.ClickException(str(error)) from None
    print(f"\nTargets missed: {'; '.join(bench.missed) or 'none'}")


main()

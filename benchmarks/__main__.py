"""`python -m benchmarks [NAMES]` prints the tables of docs/performance.md."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import click

from benchmarks import (
    chain_commands,
    chain_extremes,
    chain_loss,
    chain_recipes,
    commands,
    datasets,
    from_audio,
    linked,
    nnet3_discriminative,
    nnet3_networks,
    originals,
    overheads,
    ported,
    recipes,
    scaling,
    scripts,
    wrong_transcripts,
)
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
    "recipe-x1": recipes.small_recipe,
    "recipe": recipes.recipe,
    "recipe-cores": recipes.two_cores,
    "nnet3-discriminative": nnet3_discriminative.recipe,
    "nnet3-discriminative-command": nnet3_discriminative.command,
    "chain": chain_recipes.constrained,
    "chain-unconstrained": chain_recipes.unconstrained,
    "chain-x20": chain_recipes.medium,
    "chain-usual-sizes": chain_recipes.usual_sizes,
    "chain-large-denominator": chain_extremes.large_denominator,
    "chain-long-utterance": chain_extremes.long_utterance,
    "chain-deep": chain_commands.deep_numerators,
    "chain-pass": chain_commands.constrained_pass,
    "chain-pass-unconstrained": chain_commands.unconstrained_pass,
    "scripts": scripts.scripts,
    "link": linked.linked,
    "train-args": ported.ported,
    "preconditioning": recipes.preconditioning,
    "memory": scaling.memory,
    "lengths": scaling.lengths,
    "dataset": datasets.shard_frames,
    "chunks": datasets.shard_chunks,
    "chain-loss": chain_loss.chain_loss,
    "nnet3-networks": nnet3_networks.nnet3_networks,
    "from-audio": from_audio.from_audio,
    "wrong-transcripts": wrong_transcripts.wrong_transcripts,
    "start-up": overheads.start_up,
    "compilation": overheads.compilation,
    "first-run": overheads.first_run,
    "planning": overheads.planning,
    "packing": overheads.packing,
}
_OTHER_DATA = {
    **dict.fromkeys(("memory", "lengths", "planning", "packing"), "made-up data"),
    "train-args": "Kaldi's recipes",
    **dict.fromkeys(("from-audio", "wrong-transcripts"), "spoken digits and a Vosk model"),
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_BENCHMARKS)))
@click.option("--repeats", default=3, type=click.IntRange(1), help="Runs for each median.")
@click.option(
    "--shrink",
    default=1,
    type=click.IntRange(1),
    help="Make corpora and archives this many times smaller, down to x1, for a quick try.",
)
@click.option(
    "--corpora",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Keep the repeated corpora in this folder, and use those that are already there.",
)
def main(names: tuple[str, ...], repeats: int, shrink: int, corpora: Path | None) -> None:
    """Time egsmith against Kaldi. It needs Linux, two idle cores, and 20 GB in TMPDIR.

    The corpus is AN4, from EGSMITH_REFERENCE_DATA or ../shared, or else the demo's.
    `scripts`, `link` and `train-args` need a checkout of Kaldi, named by KALDI_ROOT.
    """
    kaldi = os.environ.get("KALDI_BIN", originals.PROJECT / ".kaldi/bin")
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}:{kaldi}"
    os.environ.update(dict.fromkeys(BLAS_THREAD_VARIABLES, "1"))
    # An installed egsmith has its bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if shutil.which("nnet-get-egs") is None:
        raise click.ClickException("needs Kaldi's programs: run `make kaldi` or set KALDI_BIN")
    with tempfile.TemporaryDirectory(prefix="egsmith-bench-") as scratch:
        corpora = corpora or Path(scratch)
        corpora.mkdir(parents=True, exist_ok=True)
        try:
            original = originals.find()
            bench = Bench(original, Path(scratch), corpora=corpora, repeats=repeats, shrink=shrink)
            shell("egsmith compile", bench.scratch)
            for name in dict.fromkeys(names) or _BENCHMARKS:
                data = _OTHER_DATA.get(name, bench.original.description)
                bench.heading(f"{name}, on {data}")
                _BENCHMARKS[name](bench)
        except BenchmarkError as error:
            raise click.ClickException(str(error)) from None
    print(f"\nTargets missed: {'; '.join(bench.missed) or 'none'}")


main()

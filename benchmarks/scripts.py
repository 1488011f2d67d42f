"""Both recipes beside Kaldi's own scripts, on the original corpus once, with 2 cores."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.chain_agreement import same_chain_examples
from benchmarks.chain_recipes import CMVN_FLAGS, WIDTHS, ChainSetup, our_chain_recipe
from benchmarks.corpus import INPUTS
from benchmarks.measuring import BenchmarkError, Program, in_turn, shell
from benchmarks.originals import PROJECT
from benchmarks.recipes import same_degs, write_config

_SCRIPTS = "egs/wsj/s5"
_HELD_OUT = 50
"""Kaldi's default of 300 would be a third of AN4."""
_NO_PAUSES = "sleep() { :; }; export -f sleep"


def scripts(bench: Bench) -> None:
    name = "Both recipes beside Kaldi's `get_egs` scripts"
    if not (checkout := os.environ.get("KALDI_ROOT")):
        bench.figure(name, "left out: set KALDI_ROOT to a checkout of Kaldi")
        return
    if bench.original.root == PROJECT / "demo":
        # The scripts would lose the lattices that are not in the job that they expect.
        bench.figure(name, "left out: it needs AN4, whose jobs are divided as Kaldi divides them")
        return
    folder = Path(checkout).resolve() / _SCRIPTS
    if not (folder / "steps").is_dir():
        raise BenchmarkError(f"KALDI_ROOT is set, but {folder}/steps is not a directory")
    _discriminative(bench, kaldi_folder(bench, folder, "wide"))
    _chain(bench, kaldi_folder(bench, folder, "numerators"))


def _discriminative(bench: Bench, root: Path) -> None:
    inputs = INPUTS | {"root": str(root), "transforms": "transforms"}
    config = write_config(root, bench.ours, inputs=inputs, discriminative={})
    ours = Program(f"egsmith run {config} --cores 2", root, bench.ours, cores=2)
    script = (
        "steps/nnet2/get_egs_discriminative2.sh --transform-dir transforms "
        f"data lang ali lats ali/final.mdl {bench.theirs}"
    )
    _race(bench, ours, script, lambda: same_degs(bench, root))


def _chain(bench: Bench, root: Path) -> None:
    setup = ChainSetup()
    ours = our_chain_recipe(bench, root, setup, **{"num-utts-subset": _HELD_OUT})
    script = (
        f"steps/nnet3/chain/get_egs.sh --cmvn-opts '{CMVN_FLAGS}' --frames-per-eg {WIDTHS} "
        f"--left-context {setup.left_context} --right-context {setup.right_context} "
        f"--num-utts-subset {_HELD_OUT} data {bench.original.graphs} lats {bench.theirs}"
    )
    _race(bench, ours, script, lambda: same_chain_examples(bench.ours / "cegs", bench.theirs))


def _race(bench: Bench, ours: Program, script: str, check: Callable[[], str]) -> None:
    """The scripts sleep to let a network's file system catch up, so they also run without."""
    programs = (
        Program(f". ./path.sh; {command}", ours.folder, bench.theirs, cores=2)
        for command in (f"{_NO_PAUSES}; {script}", script)
    )
    usage, hurried, unchanged = in_turn(bench.repeats, ours, *programs)
    outputs, name = check(), script.split()[0].removeprefix("steps/")
    work = f"The recipe / `{name}`, the corpus once, 2 cores"
    bench.compare(work, (usage, unchanged), 1, outputs, by_wall_time=True)
    work = f"The same, with no `sleep` in `{Path(name).name}`"
    bench.compare(work, (usage, hurried), None, "", by_wall_time=True)


def kaldi_folder(bench: Bench, scripts_folder: Path, lattices: str) -> Path:
    """A folder to run Kaldi in. The scripts write into `data`, so that is a copy."""
    original, root = bench.original, bench.scratch / f"scripts-{lattices}"
    shutil.rmtree(root, ignore_errors=True)
    data, aligned, decoded = original.lattice_sets[lattices]
    for name, source in {"data": data, "lang": "data/lang"}.items():
        shutil.copytree(original.root / source, root / name, copy_function=shutil.copyfile)
    links = {"mfcc": "mfcc", "ali": aligned, "lats": decoded, "transforms": original.transforms}
    for name, source in links.items():
        (root / name).symlink_to(original.root / source)
    for name in ("steps", "utils"):
        (root / name).symlink_to(scripts_folder / name)
    (root / "path.sh").write_text('export PATH="$PWD/utils:$PATH" LC_ALL=C\n')
    # The scripts want L.fst to exist, and would make utt2dur from audio, which is absent.
    shell(
        "chmod -R u+w data lang; touch lang/L.fst;"
        "awk '{print $1, $2 / 100}' data/utt2num_frames >data/utt2dur",
        root,
    )
    return root

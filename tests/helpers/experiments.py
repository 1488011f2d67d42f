"""Configs for the demo and AN4, and ways to run the recipe or its first steps on them."""

import contextlib
import functools
import hashlib
import itertools
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import yaml

from egsmith.cli.recipe import CONFIG
from egsmith.io.matrices import STORED_MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.recipe import config as recipe_config
from egsmith.recipe.run import Run
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog
from egsmith.shards.skips import read_skips
from egsmith.steps import diagnostics, ingest, select, shuffle
from slowness import require_marker
from support import DEMO, EGSMITH, PROJECT, egsmith
from warm import can_fork, fork_run

DEMO_CONFIG = yaml.safe_load((PROJECT / "config/demo.yaml").read_text())
DEMO_CONFIG["inputs"]["root"] = str(DEMO)
AN4_INPUTS = yaml.safe_load((PROJECT / "config/an4.yaml").read_text())["inputs"]
CHAIN_KEYS = ("numerator-lattices", "chain-tree")
SECTIONS = {
    key: DEMO_CONFIG[key] for key in ("discriminative", "frames", "nnet3", "chain", "precondition")
}
EXAMPLE_SECTIONS = {key: SECTIONS[key] for key in ("discriminative", "frames", "nnet3")}

load_config = functools.partial(recipe_config.load_config, CONFIG)


def copy_demo(folder):
    for name in ("data", "exp", "mfcc"):
        shutil.copytree(DEMO / name, folder / name)
    return folder


def copy_workflow(folder):
    """egsmith itself, for a test to edit. Gives the folder for PYTHONPATH."""
    shutil.copy(PROJECT / "Snakefile", folder)
    for name in ("lib", "rules", "profiles", "envs"):
        shutil.copytree(PROJECT / name, folder / name)
    return folder / "lib"


def write_config(folder, inputs=(), **keys):
    """A config in `folder` for the demo, but with these `inputs` and top-level keys."""
    given = {key: value and str(value) for key, value in dict(inputs).items()}
    config = {"output-dir": str(folder / "out"), "jobs": 1, **keys}
    unused = () if "chain" in keys else CHAIN_KEYS
    config["inputs"] = {k: v for k, v in DEMO_CONFIG["inputs"].items() if k not in unused} | given
    folder.mkdir(exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder / "config.yaml"


def run_recipe(config, *arguments, **settings):
    egsmith("run", config, "--cores", 2, *arguments, **settings)
    return config.parent / "out"


def planned_rules(config, *arguments, **settings):
    """The rules that a run would start."""
    done = egsmith("run", config, "--dry-run", "--printshellcmds", *arguments, **settings)
    rules = re.findall(r"^(?:local)?rule (\w+):", done.stdout.decode() + done.stderr, re.MULTILINE)
    return set(rules) - {"all", "join"}


def digests(output, products=("degs", "egs", "nnet3_egs", "cegs")):
    files = [path for name in products for path in (output / name).rglob("*") if path.is_file()]
    assert files
    return {str(p.relative_to(output)): hashlib.sha256(p.read_bytes()).hexdigest() for p in files}


def build_of(config_file, product):
    return Run(load_config([config_file])).builds[product]


def catalog_of(config_file, product="degs", *, holding_out=False):
    """Plan, ingest and select in this process. Gives the catalog and the skipped utterances."""
    run = Run(load_config([config_file]))
    build, sources = run.builds[product], run.sources
    files, holding = build.files, build.holding()
    for folder in (layout.SHARDS, files.work):
        (run.output_dir / folder).mkdir(parents=True, exist_ok=True)
    if holding and not (product == "egs" or holding_out):
        holding = holding._replace(held_out=0)
    with contextlib.chdir(run.output_dir):
        select.make_plan(files, build.planners())
        for group, tables in sources.groups.items():
            jobs, folder = sources.ingest_jobs(group), layout.shards_of(sources.corpus_of[group])
            folder.mkdir(exist_ok=True)
            for (table, parts), job in itertools.product(tables.items(), range(1, jobs + 1)):
                ingest.ingest(run.experiment.root, table, parts, folder, job, jobs)
        corpora, limit = run.ingested(build), run.config.max_skipped
        model, lengths = build.model(), build.lengths()
        select.make_catalog(files, corpora, model, lengths, limit, holding)
        skips = read_skips(files.skips)
    return Catalog(run.output_dir / files.work), skips


def store_settings(config_file, product):
    build = build_of(config_file, product)
    others = build.needs().get(select.store_settings, [])
    with contextlib.chdir(build.config.output_dir):
        select.store_settings(build.files, build.shuffling().settings, others)
    return Path(build.config.output_dir)


def make_examples(config_file, product):
    """The step `make`, as one job in this process. It follows `catalog_of`."""
    build = build_of(config_file, product)
    shuffling = build.shuffling()
    with contextlib.chdir(build.config.output_dir):
        shuffle.make(
            build.files,
            build.product.section,
            fill=shuffling.make,
            size=shuffling.size,
            draws=shuffling.draws,
            quota=build.options.archive_quota(),
            jobs=1,
            job=1,
        )


def gather_archives(config_file, product):
    build = build_of(config_file, product)
    key = build.options.archive_quota().key
    with contextlib.chdir(build.config.output_dir):
        shuffle.gather(build.files, index_under=None, quota_key=key, jobs=1, job=1)


def make_diagnostics(config_file, product):
    build = build_of(config_file, product)
    shuffling = build.shuffling()
    with contextlib.chdir(build.config.output_dir):
        diagnostics.run(
            build.files,
            build.product.section,
            make=shuffling.make_diagnostic,
            size=shuffling.size,
            single_frames=shuffling.single_frames,
            quotas=build.options.subset_quotas(),
            index_under=None,
            seed=build.config.seed,
        )


def edit_archives(paths, codec, change):
    """Apply `change` to the list of all records, and deal the result out to the same files."""
    paths = sorted(paths)
    records = change([record for path in paths for record in read_table(f"ark:{path}", codec)])
    for number, path in enumerate(paths):
        with TableWriter(path, codec) as table:
            for key, value in records[number :: len(paths)]:
                table.write(key, value)


def edit_features(root, change):
    records = change(list(read_table("scp:data/train/feats.scp", STORED_MATRIX, root=root)))
    with (
        contextlib.chdir(root),
        TableWriter("ark,scp:mfcc/edited.ark,data/train/feats.scp", STORED_MATRIX) as table,
    ):
        for key, value in records:
            table.write(key, value)


def edit_lines(path, change):
    path.write_text("".join(f"{line}\n" for line in change(path.read_text().splitlines())))


def at(index, change):
    """A change to the value of one record."""

    def apply(records):
        records[index] = (records[index][0], change(records[index][1]))
        return records

    return apply


def small_demo(folder):
    """A copy of the demo with a tenth of its utterances, for runs whose results matter little."""
    copy_demo(folder)
    for name in ("feats.scp", "utt2spk"):
        edit_lines(folder / "data/train" / name, lambda lines: lines[9::10])
    return folder


def snapshot(folder):
    """All that is under a folder, for showing that nothing has changed."""

    def state(path):
        status = path.lstat()
        is_file = path.is_file() and not path.is_symlink()
        return (status.st_mode, status.st_mtime_ns, path.read_bytes()) if is_file else None

    return {path: state(path) for path in folder.rglob("*")}


def put(folder, *names):
    """Files of the user's, with what each must still hold afterwards."""
    files = {folder / name: f"my {name}\n" for name in names}
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return files


def assert_kept(files):
    assert {path: path.read_text() for path in files} == files


@contextlib.contextmanager
def paused_run(config, sign, command=None):
    """A run on one core, stopped with its jobs once a file matches `sign`, and then let go on.

    Afterwards the process has ended, and `said` is what it wrote to the console.
    """
    command = [*map(str, command or [*EGSMITH, "run", config]), "--cores", "1"]
    output, console = config.parent / "out", config.parent / "console"
    require_marker(command)
    with console.open("w") as stream, open(os.devnull, "w") as nowhere:
        if can_fork(command):
            process = fork_run(command, nowhere, stream, cwd=config.parent, is_leader=True)
        else:
            process = subprocess.Popen(
                command,
                cwd=config.parent,
                stderr=stream,
                process_group=0,
                # A test run in the background would pass on its deafness to Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
    try:
        while not list(output.glob(sign)):
            assert process.poll() is None, console.read_text()
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGSTOP)
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGCONT)
        process.wait()
        process.said = console.read_text()

"""Configs for the demo and AN4, and ways to run the recipe or its first steps on them."""

import contextlib
import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import yaml

from egsmith.corpus.catalog import Catalog
from egsmith.corpus.skips import read_skips
from egsmith.io.matrices import STORED_MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.recipe import layout
from egsmith.recipe.config import load_config
from egsmith.recipe.run import Run
from egsmith.steps import ingest, plan, select
from support import DEMO, PROJECT, egsmith

DEMO_CONFIG = yaml.safe_load((PROJECT / "config/demo.yaml").read_text())
DEMO_CONFIG["inputs"]["root"] = str(DEMO)
AN4_INPUTS = yaml.safe_load((PROJECT / "config/an4.yaml").read_text())["inputs"]
SECTIONS = {key: DEMO_CONFIG[key] for key in ("discriminative", "frames", "nnet3", "precondition")}
EXAMPLE_SECTIONS = {key: SECTIONS[key] for key in ("discriminative", "frames", "nnet3")}


def copy_demo(folder):
    for name in ("data", "exp", "mfcc"):
        shutil.copytree(DEMO / name, folder / name)
    return folder


def write_config(folder, inputs=(), **keys):
    """A config in `folder` for the demo, but with these `inputs` and top-level keys."""
    given = {key: value and str(value) for key, value in dict(inputs).items()}
    config = {"output-dir": str(folder / "out"), "jobs": 1, **keys}
    config["inputs"] = DEMO_CONFIG["inputs"] | given
    folder.mkdir(exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder / "config.yaml"


def run_recipe(config, *arguments, **settings):
    egsmith("run", config, "--cores", 2, *arguments, **settings)
    return config.parent / "out"


def planned_rules(config, *arguments, **settings):
    """The rules that a run would start."""
    done = egsmith("run", config, "--dry-run", *arguments, **settings)
    rules = re.findall(r"^(?:local)?rule (\w+):", done.stdout.decode() + done.stderr, re.MULTILINE)
    return set(rules) - {"all", "join"}


def digests(output, products=("degs", "egs", "nnet3_egs")):
    files = [path for name in products for path in (output / name).rglob("*") if path.is_file()]
    assert files
    return {str(p.relative_to(output)): hashlib.sha256(p.read_bytes()).hexdigest() for p in files}


def catalog_of(config_file, product="degs"):
    """Plan, ingest and select in this process. Gives the catalog and the skipped utterances."""
    config = load_config([config_file])
    run, inputs, limit = Run(config), config.inputs, config.max_skipped
    for folder in (layout.SHARDS, layout.folder(product)):
        (run.output_dir / folder).mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(run.output_dir):
        if product == "degs":
            plan.degs(inputs, config.discriminative, config.discriminative)
        elif product == "egs":
            plan.egs(inputs, config.frames)
        else:
            plan.nnet3_egs(inputs, config.nnet3.cmvn_opts)
        for group, tables in run.tables.items():
            for job in range(run.ingest_jobs(group)):
                ingest.run(inputs.root, tables, run.ingest_jobs(group), job + 1)
        shards = run.shard_counts(*run.tables)
        if product == "degs":
            select.convert(inputs, shards, limit)
        elif product == "egs":
            select.frames(inputs, shards, limit, 1, config.frames.num_utts_subset, config.seed)
        else:
            nnet3 = config.nnet3
            select.chunks(inputs, shards, limit, nnet3.chunk_options(), nnet3, 0, config.seed)
        skips = read_skips(layout.skips(product))
    return Catalog(run.output_dir / layout.folder(product)), skips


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
    command = command or [sys.executable, "-m", "egsmith", "run", config]
    output, console = config.parent / "out", config.parent / "console"
    with console.open("w") as stream:
        process = subprocess.Popen(
            [*map(str, command), "--cores", "1"],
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

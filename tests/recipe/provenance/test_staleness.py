"""A result is current, or the run says why not."""

import hashlib
import json
import os
import shutil

import numpy as np
import pytest

from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.experiment.files import TablePart
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.recipe.sources import watch
from egsmith.shards.stored import load_document, save_document
from experiments import (
    digests,
    paused_run,
    planned_rules,
    put,
    run_recipe,
    small_demo,
    write_config,
)
from support import SNAKEMAKE, egsmith, refusal, run


def zero(path, offset=200, count=64):
    """Damage that keeps the size and the time of modification."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(count))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_option_is_noticed_without_any_help_from_snakemake(small):
    shutil.rmtree(small.output / ".snakemake")
    for profile in ("site", "profiles/default"):
        put(small.folder, f"{profile}/config.yaml")
        (small.folder / profile / "config.yaml").write_text("rerun-triggers: mtime\n")
    config = small.config(frames={"samples-per-iter": 1500, "left-context": 6})
    run(
        [*SNAKEMAKE, "-c2", "--configfile", config, "--profile", "site", "--no-hooks"],
        cwd=small.folder,
    )
    assert (small.output / "egs/info/left_context").read_text() == "6\n"
    _, example = next(read_table(f"ark:{small.output}/egs/egs.1.ark", FRAME_EXAMPLE))
    assert example.left_context == 6
    assert planned_rules(config) == set()


def test_damaged_and_missing_files_are_made_again(small, small_original):
    zero(small.output / "work/shards/features.1.data")
    zero(small.output / "work/egs/catalog.npy")
    (small.output / "work/shards/alignments.1.npz").unlink()
    (small.output / ".egsmith/jobs/egs.plan.json").write_text("{")
    zero(small.output / "egs/egs.1.ark", 50_000)
    os.truncate(small.output / "egs/info/num_frames", 0)
    os.truncate(small.output / "egs/egs.2.ark", 50_000)
    damaged = {path.name: path.read_bytes() for path in small.output.glob("egs/egs.[12].ark")}
    done = egsmith("run", small.config())
    assert "work/shards/features.1.data: is damaged" in done.stderr
    for name in damaged:
        kept = small.output / f"egs/{name}.damaged-1"
        assert f"is kept as {kept}" in done.stderr
        assert kept.read_bytes() == damaged[name]
        kept.unlink()
    folders = ["egs", "work/shards"]
    assert digests(small.output, folders) == digests(small_original.output, folders)


@pytest.mark.parametrize(
    ("name", "rule"),
    [("work/shards/features.1.data", "ingest_features"), ("work/egs/holdout.npz", "select_egs")],
)
def test_a_missing_file_reruns_its_job_even_if_no_other_needs_it(small, name, rule):
    (small.output / name).unlink()
    assert {rule, "randomize", "finish_egs"} <= planned_rules(small.config())


def test_a_lost_sector_is_found_before_the_file_is_used(small):
    """No time tells of it, so the ledger here is made to vouch for the damaged file's."""
    zero(path := small.output / "work/egs/catalog.npy")
    ledger = load_document(small.output / ".egsmith/files.json", dict)
    (claim,) = (claim for claim in ledger["files"] if claim["path"] == "work/egs/catalog.npy")
    claim["times"] = [path.stat().st_mtime_ns, path.stat().st_ctime_ns]
    save_document(small.output / ".egsmith/files.json", ledger)
    assert planned_rules(small.config(), "egs") == set()
    assert "select_egs" in planned_rules(small.config(frames={}), "egs")


@pytest.mark.slow
def test_an_input_replaced_during_or_after_a_run_is_noticed(tmp_path):
    root, output = small_demo(tmp_path), tmp_path / "out"
    config, alignments = write_config(tmp_path, {"root": root}, nnet3={}), "exp/nnet2_ali/ali.1.gz"
    with paused_run(config, "work/shards/alignments.1.npz") as process:
        shutil.copy(root / "exp/tri_ali/ali.1.gz", root / alignments)
    assert process.returncode == 1
    assert f"error: {alignments}: changed during the run" in process.said
    assert not (output / "manifest.json").exists()

    run_recipe(config)
    listed = {f["path"]: f for f in json.loads((output / "manifest.json").read_text())["inputs"]}
    assert (
        listed[alignments]["sha256"] == hashlib.sha256((root / alignments).read_bytes()).hexdigest()
    )

    (features, *_) = root.glob("mfcc/raw*.ark")
    features.chmod(0o600)
    assert planned_rules(config) == set()
    zero(features)
    assert "ingest_features" in planned_rules(config)


def test_1500_alignment_files(small_original, tmp_path):
    folder = shutil.copytree(small_original.root / "exp/nnet2_ali", tmp_path / ("ali" * 30))
    records = [r for path in folder.glob("ali.*") for r in read_table(f"ark:{path}", INT_VECTOR)]
    for number in range(1500):
        with TableWriter(folder / f"ali.{number + 1}.gz", INT_VECTOR) as table:
            for key, alignment in records[number::1500]:
                table.write(key, alignment)
    (folder / "num_jobs").write_text("1500\n")
    inputs = {"root": small_original.root, "alignments": folder}
    output = run_recipe(write_config(tmp_path, inputs, frames={"samples-per-iter": 1500}))
    assert digests(output, ["egs"]) == digests(small_original.output, ["egs"])


def test_a_file_of_flags_is_an_input_and_an_unused_key_gets_a_warning(small):
    flags = small.folder / "cmvn.conf"
    flags.write_text("--norm-vars=false\n")
    config = small.config({"cmvn-opts": f"--config={flags}"})
    said = egsmith("run", config, "plan_egs").stderr
    assert "warning: inputs: lattices is not used without a section discriminative" in said
    assert planned_rules(config, "plan_egs") == set()
    flags.write_text("--norm-vars=true\n")
    assert planned_rules(config, "plan_egs") == {"plan_egs"}


def test_an_input_that_is_swapped_and_put_back_leaves_no_trace(small_original, tmp_path):
    root = small_demo(tmp_path)
    config = write_config(tmp_path, {"root": root}, frames={"samples-per-iter": 1500})
    alignments, other = (
        root / "exp/nnet2_ali",
        shutil.copytree(root / "exp/nnet2_ali", root / "other"),
    )
    for path in root.glob("exp/tri_ali/ali.*.gz"):
        shutil.copy(path, other)
    with paused_run(config, "work/egs/plan.json") as process:
        alignments.rename(root / "kept")
        other.rename(alignments)
    assert "changed during the run" in process.said
    alignments.rename(other)
    (root / "kept").rename(alignments)
    assert digests(run_recipe(config), ["egs"]) == digests(small_original.output, ["egs"])


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ('ali-to-pdf m "ark:gunzip -c a.1.gz a.2.gz |" ark:- |', {"m", "a.1.gz", "a.2.gz"}),
        ("gunzip -c a.*.gz 2>log | cat |", {"a.1.gz", "a.2.gz"}),
        ("gunzip -c a.{1,2}.gz|", {"a.1.gz", "a.2.gz"}),
        ("copy-post --config=m scp,p:list ark:- |", {"m", "list", "a.1.gz", "a b"}),
        ("awk '{print}' m | sed '*' |", {"m"}),
        ("copy-post ark:'a b' ark:- |", {"a b"}),
    ],
)
def test_the_files_of_a_command_are_watched(command, files, tmp_path):
    put(tmp_path, "m", "a.1.gz", "a.2.gz", "a b", "log")
    (tmp_path / "list").write_text("one a.1.gz:12\ntwo cat 'a b' scp:list |\n")
    assert set(watch(tmp_path, [TablePart(command, False, from_specifier=True)]).files) == files


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("gunzip -c d/a.*.gz 2>&1 | ali-to-post ark:- ark:- 2>/dev/null |", ""),
        ("(cat m; cat <m) | copy-feats 'scp:grep one plain.scp |' ark:/dev/stdout |", ""),
        ("scp:head -3 plain.scp | sort |", ""),
        ("cd d && cat m |", "runs cd"),
        ("cat m; cd d; cat m |", "runs cd"),
        ("cat m | xargs cat |", "runs xargs"),
        ("./copy-feats m |", "runs ./copy-feats"),
        ("python3 m |", "runs python3"),
        ("DATA=d copy-feats ark:m ark:- |", "runs DATA=d"),
        ("paste-feats ark:m 'ark:bash m |' ark:- |", "runs bash"),
        ("cat m $HOME |", "has a variable"),
        ("cat `cat m` |", "a substitution"),
        ("grep -r one d m |", "names d, which is no plain file"),
        ("gunzip -c m d/a.1 |", "names d/a.1, which is no plain file"),
        ("gunzip -c a |", "names no file"),
        ("ivector-extract-online2 --config=m ark:m ark:- |", "takes flags from a file"),
        ("cat m | copy-feats scp:- ark:- |", "takes a script file's lines from -"),
        ("scp:cat m |", "takes a script file's lines from m"),
        ("scp:sed s/a/b/ plain.scp |", "runs sed"),
        ("copy-feats scp:moving.scp ark:- |", "`cd d && cat m |` cannot be watched, as it runs cd"),
        ("scp:moving.scp", "moving.scp: the files of `cd d && cat m |`"),
        ("scp:plain.scp", ""),
        ("pipe", "pipe: is a pipe"),
    ],
)
def test_a_command_is_seen_through_only_if_it_can_hide_nothing(command, cause, tmp_path):
    put(tmp_path, "m", "d/m", "d/a.1.gz", "a.gz", "copy-feats")
    (tmp_path / "copy-feats").chmod(0o755)
    (tmp_path / "plain.scp").write_text("one m:12\ntwo gunzip -c a.gz |\n")
    (tmp_path / "moving.scp").write_text("one cat m |\ntwo cd d && cat m |\n")
    os.mkfifo(tmp_path / "pipe")
    part = TablePart(command.removeprefix("scp:"), command.startswith("scp:"), from_specifier=True)
    unseen = watch(tmp_path, [part]).unseen
    assert cause in unseen
    assert bool(unseen) == bool(cause)


def posteriors_of(small):
    with TableWriter(small.folder / "post.1", POSTERIORS) as table:
        for key, matrix in read_table("scp:data/train/feats.scp", MATRIX, root=small.root):
            table.write(key, Posteriors.from_labels(np.zeros(len(matrix), np.int32)))
    return small.folder / "post.1"


def test_a_table_that_cannot_be_watched_is_never_current(small):
    config = small.config({"posteriors": f"ark:cd {posteriors_of(small).parent} && cat post.1 |"})
    said = egsmith("run", config).stderr
    assert "as it runs cd, so the table counts as changed in every run" in said
    rules = planned_rules(config)
    assert {"ingest_labels", "randomize", "finish_egs"} <= rules
    assert "ingest_features" not in rules
    egsmith("verify", small.output)
    assert "does not cover all of its inputs" in refusal("verify", small.output, "--inputs")


def test_a_command_that_writes_a_file_which_it_names(small):
    side, posteriors = small.folder / "side", posteriors_of(small)
    side.touch()
    config = small.config({"posteriors": f"ark:cat {small.folder}/post.* | tee {side} |"})
    said = egsmith("run", config).stderr
    assert f"{side} changed during the run, so the next run reads it again" in said
    assert "ingest_labels" in planned_rules(config)
    later = shutil.copy(posteriors, small.folder / "post.2")
    done = egsmith("verify", small.output, "--inputs", check=False)
    assert done.returncode == 1
    assert done.stdout.decode().splitlines() == [
        f"{path}: is new, or changed during the run" for path in (later, side)
    ]

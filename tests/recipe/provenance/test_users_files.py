"""A run removes or replaces only what egsmith recorded writing."""

import contextlib
import shutil

import pytest

from egsmith.cli.recipe import CONFIG
from egsmith.recipe.manifest import read_manifest
from egsmith.recipe.provenance.ledger import Claim, append_claim
from egsmith.recipe.provenance.obstacles import REPORTS, find_obstacles, open_ledger, working_names
from egsmith.recipe.run import Run
from egsmith.shards import layout
from experiments import SECTIONS, assert_kept, load_config, put, run_recipe, snapshot, write_config
from support import SNAKEMAKE, egsmith, refusal, run

BYSTANDERS = [
    *("logs/train.12.log", "logs/slurm.4815162.out", "logs/egs.mine.log", "logs/egs.gather.9.log"),
    *("work/thesis/results.2023.csv", "work/thesis/draft.2024.d/ch1.tex", "work/egs/notes.7.txt"),
    *("egs/final.mdl", "egs/lda.mat", "egs/egs.scp", "egs/phones.txt", "egs/delta_opts"),
    *("egs/info/mine", "egs/.notes.partial", "degs/degs.1.ark"),
]


def obstacles(config, *targets):
    recipe = Run(load_config([config]))
    return list(find_obstacles(recipe, open_ledger(recipe), targets))


def test_other_files_outlive_a_first_run_a_smaller_one_and_deletion(small_original, tmp_path):
    inputs, output = {"root": small_original.root}, tmp_path / "out"
    mine = put(output, *BYSTANDERS)
    (output / "logs/egs.mine.log").write_text("egsmith mine: warning: not the run's\n")
    mine.pop(output / "logs/egs.mine.log")
    run_recipe(write_config(tmp_path, inputs, jobs=2, frames={"samples-per-iter": 1500}))
    assert "not the run's" not in (output / "report.html").read_text()
    assert (output / "egs/egs.3.ark").exists()

    for name in ("egs/egs.1.ark", "egs/info/num_archives", "manifest.json", "report.html"):
        (output / name).chmod(0o640)
    config = write_config(tmp_path, inputs, frames={})
    run_recipe(config)
    for name in ("egs/egs.1.ark", "egs/info/num_archives", "manifest.json", "report.html"):
        assert (output / name).stat().st_mode & 0o777 == 0o640
    assert not [*output.glob("egs/egs.[23].ark"), *output.rglob("*.2.*")]
    egsmith("verify", output)

    egsmith("run", config, "--delete-all-output")
    left = {path for path in output.glob("[a-z]*/**/*") if path.is_file()} - set(mine)
    assert {path.parent.name for path in left if path.suffix != ".log"} == {"usage"}
    assert not (output / "manifest.json").exists()
    assert_kept(mine)


@pytest.mark.slow
def test_kaldis_own_directory_stops_check_and_run_before_anything_changes(tmp_path):
    config = write_config(tmp_path, frames={})
    put(tmp_path / "out", "egs/egs.1.ark", "egs/info/num_archives", "report.html")
    before = snapshot(tmp_path)
    listed = "would replace report.html, egs/egs.1.ark, egs/info/num_archives, which egsmith has no"
    assert listed in refusal("run", config)
    checked = egsmith("check", config, check=False)
    assert checked.returncode == 1
    assert listed in checked.stdout.decode()
    done = run([*SNAKEMAKE, "-c1", "--configfile", config], cwd=tmp_path, check=False)
    assert done.returncode == 1
    assert listed in done.stderr
    # Snakemake itself logs in the directory where it is started.
    shutil.rmtree(tmp_path / ".snakemake")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "name",
    [
        *("degs/final.mdl", "degs/priors_egs.12.ark", "egs/final.mat", "nnet3_egs/tree"),
        *("egs/priors.vec", "nnet3_egs/priors.vec"),
        *("precondition/final.mdl", "skipped.tsv", "manifest.json", "logs/report.log"),
        *("work/shards/features.1.data", "work/precondition/sums.1.d/mine", "work", "egs/info"),
    ],
)
def test_a_foreign_file_in_the_way_is_named(name, tmp_path):
    put(tmp_path / "out", name)
    (line,) = obstacles(write_config(tmp_path, **SECTIONS))
    assert name in line


def test_only_the_targets_files_are_in_the_way(tmp_path):
    config = write_config(tmp_path, **SECTIONS)
    put(tmp_path / "out", "egs/egs.1.ark", "report.html")
    assert obstacles(config, "degs", "shards") == []
    assert "replace egs/egs.1.ark, which" in obstacles(config, "precondition")[0]


def test_the_names_cover_all_that_a_run_writes(demo_output):
    builds = Run(CONFIG.from_mapping(read_manifest(demo_output).config)).builds.values()
    known = [name for build in builds for name in build.results()]
    known += [*working_names(builds), *REPORTS, "skipped.tsv"]
    files = (path for path in demo_output.rglob("*") if path.is_file())
    written = {str(path.relative_to(demo_output)) for path in files}
    unknown = written - set(layout.existing(demo_output, known))
    assert {path.partition("/")[0] for path in unknown} == {".egsmith", ".snakemake"}


def test_a_file_put_in_place_of_ours_is_the_users(small, tmp_path):
    put(small.output, "egs/cmvn_opts", "egs/egs.1.ark")
    # Equal bytes do not make another experiment's file ours.
    (small.output / "egs/tree").rename(tmp_path / "tree")
    (small.output / "egs/tree").symlink_to(tmp_path / "tree")
    (line,) = obstacles(small.config())
    assert "egs/cmvn_opts, egs/egs.1.ark, egs/tree, which changed after egsmith wrote" in line


def test_an_input_that_is_an_output_is_refused(demo_output, tmp_path):
    output = shutil.copytree(demo_output, tmp_path / "out")
    (tmp_path / "model").symlink_to(output / "precondition/final.mdl")
    inputs = {"model": tmp_path / "model"}
    (line,) = obstacles(write_config(tmp_path, inputs, **SECTIONS))
    assert "model: is an input, but also the run's own output precondition/final.mdl" in line
    assert "is an input" in refusal("run", tmp_path / "config.yaml", "--delete-all-output")
    assert (tmp_path / "model").exists()
    assert obstacles(write_config(tmp_path, inputs, discriminative={})) == []


def test_archives_are_written_through_links_made_in_advance(small, small_original, tmp_path):
    archive, elsewhere = small.output / "egs/egs.3.ark", tmp_path / "disk2"
    archive.unlink()
    archive.symlink_to(elsewhere)
    run_recipe(small.config(), "egs")
    assert elsewhere.read_bytes() == (small_original.output / "egs/egs.3.ark").read_bytes()
    run_recipe(small.config(frames={}), "egs")
    assert archive.is_symlink()
    assert not elsewhere.exists()


def test_files_are_known_without_work_or_without_the_ledger(small):
    (small.output / ".egsmith").rename(small.folder / "ledger")
    assert obstacles(small.config()) == []
    (small.folder / "ledger").rename(small.output / ".egsmith")
    shutil.rmtree(small.output / "work")
    (small.output / "manifest.json").unlink()
    assert obstacles(small.config()) == []


@pytest.mark.parametrize("left_out", [[], [".egsmith"]])
def test_a_copy_does_not_own_what_its_links_share_with_the_original(
    small_original, tmp_path, left_out
):
    shutil.copytree(small_original.output, tmp_path / "out", ignore=lambda *_: ["egs", *left_out])
    (tmp_path / "out/egs").symlink_to(small_original.output / "egs")
    (line,) = obstacles(write_config(tmp_path, frames={}))
    assert "egs/egs.1.ark" in line


def test_what_a_kill_left_half_written_is_not_in_the_way(small):
    name = "work/precondition/sums.1.d/.0.0123456789ab.partial"
    put(small.output, name)
    assert name in obstacles(small.config(precondition={}))[0]
    with contextlib.chdir(small.output):
        append_claim("precondition.accumulate.1", Claim("0", partial=name.encode()))
    assert obstacles(small.config(precondition={})) == []

"""Snakemake's options work through `egsmith run`, or are refused clearly."""

import os

import pytest

from experiments import digests, planned_rules, put, run_recipe, snapshot, write_config
from support import SNAKEMAKE, egsmith, refusal, run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("spelling", ["-np", "--dry-r", "--executor=dryrun", "--profile=dry"])
def test_a_dry_run_changes_nothing(small, spelling):
    put(small.folder, "dry/config.yaml")
    (small.folder / "dry/config.yaml").write_text("dry-run: true\n")
    (small.output / "egs/egs.1.ark").unlink()
    config = small.config()
    before = snapshot(small.folder)
    done = egsmith("run", config, spelling, cwd=small.folder)
    assert "gather_egs" in done.stdout.decode()
    assert snapshot(small.folder) == before


def test_a_dry_run_makes_no_directory(tmp_path):
    config = write_config(tmp_path, frames={})
    assert "randomize" in planned_rules(config, cwd=tmp_path)
    run([*SNAKEMAKE, "--configfile", config, "-n"], cwd=tmp_path)
    assert os.listdir(tmp_path) == ["config.yaml"]


def test_plain_snakemake_takes_no_thousands_separator(tmp_path):
    config = write_config(tmp_path, frames={})
    done = run([*SNAKEMAKE, "--configfile", config, "-n", "--config", "seed=1.000"], check=False)
    assert "seed: 1.000 may have a thousands separator" in done.stderr


def test_settings_for_one_section_merge_and_targets_follow_two_dashes(small):
    settings = ["frames={left-context: 5}", "--config", "frames={right-context: 7}"]
    egsmith("run", small.config(), "--config", *settings, "--", "plan_egs")
    plan = (small.output / "work/egs/plan.json").read_text()
    assert '"left_context": 5,\n "right_context": 7' in plan
    assert (small.output / "egs/info/left_context").read_text() == "4\n"
    assert "finish_egs" in planned_rules(
        small.config(frames={"left-context": 5, "right-context": 7})
    )


def test_until_stops_after_a_rule_and_the_next_run_goes_on(small, small_original):
    (small.output / "egs/egs.1.ark").unlink()
    run_recipe(small.config(), "--until", "gather_egs")
    assert (small.output / "egs/egs.1.ark").exists()
    assert not (small.output / "egs/info/num_archives").exists()
    assert planned_rules(small.config()) == {"finish_egs", "report"}
    assert digests(run_recipe(small.config()), ["egs"]) == digests(small_original.output, ["egs"])
    assert not list(small.output.glob("work/egs/spill.*"))


def test_a_spill_that_waits_for_the_next_run_is_made_again_only_if_its_bytes_change(small):
    config = small.config(seed=1)
    run_recipe(config, "--until", "randomize")
    spill = small.output / "work/egs/spill.1.data"
    sound = spill.read_bytes()
    spill.write_bytes(sound)
    assert "randomize" not in planned_rules(config)
    spill.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
    assert "randomize" in planned_rules(config)


def test_snakemakes_report_goes_where_it_is_asked_for_but_never_over_ours(small):
    ours = (small.output / "report.html").read_bytes()
    egsmith("run", small.config(), "--report", "jobs.html", cwd=small.folder)
    assert (small.folder / "jobs.html").exists()
    assert "would replace egsmith's own" in refusal(
        "run", small.config(), "--report", cwd=small.output
    )
    assert (small.output / "report.html").read_bytes() == ours


@pytest.mark.parametrize("flag", ["--touch", "--allowed-rules=report"])
def test_options_that_would_certify_old_results_are_refused(small, flag):
    assert "passes old results off as current" in refusal("run", small.config(), flag)


@pytest.mark.parametrize("flags", [["--all-temp"], ["-n", "--report=jobs.html"]])
def test_options_that_cannot_work_are_refused_by_name(small, flags):
    assert flags[-1].partition("=")[0] in refusal("run", small.config(), *flags, cwd=small.folder)
    assert not (small.folder / "jobs.html").exists()


def test_a_users_profile_named_slurm_is_not_hidden_silently(tmp_path):
    put(tmp_path, "snakemake/slurm/config.yaml")
    config, home = write_config(tmp_path, frames={}), {"XDG_CONFIG_HOME": str(tmp_path)}
    done = egsmith("run", config, "--profile", "slurm", "--list-rules", env=os.environ | home)
    assert f"for yours, give --profile {tmp_path}/snakemake/slurm" in done.stderr

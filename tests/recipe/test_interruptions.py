"""One run at a time, and what a run says when something outside it stops it."""

import os
import signal
import subprocess

import pytest

from egsmith.errors import DataError
from egsmith.recipe.provenance.locks import RUN_VARIABLE, check_run_is_latest
from experiments import assert_kept, digests, paused_run, put, run_recipe, write_config
from processes import arguments, children, members, processes_of, wait_until_all_end
from support import SNAKEMAKE, egsmith, need, refusal, run

# Enough examples for the job to be caught at work.
SLOW = {"num-epochs": 300}
SPILLING = "work/egs/.spill.*.partial"


def test_plain_snakemake_and_its_orphans_keep_other_runs_out(small, small_original):
    config = small.config(frames=SLOW)
    with paused_run(config, SPILLING, [*SNAKEMAKE, "--configfile", config]) as process:
        assert "another run is writing there" in refusal("run", config)
        second = run(
            [*SNAKEMAKE, "--configfile", config, "-c1", "--nolock"], cwd=small.folder, check=False
        )
        assert "another run is writing there" in second.stderr
        # With a member whose parent lives, the stopped job is not hung up on as an orphan.
        orphan = processes_of(process).job
        anchor = subprocess.Popen(["sleep", "600"], process_group=process.pid)
        process.kill()
        process.wait()
        assert "jobs of another run are still writing there" in refusal("run", config)
        os.kill(orphan, signal.SIGKILL)
    anchor.kill()
    anchor.wait()
    run([*SNAKEMAKE, "--configfile", small.config(), "-c2"], cwd=small.folder)
    assert digests(small.output, ["egs"]) == digests(small_original.output, ["egs"])
    assert not list(small.output.rglob("*.partial"))


NO_LOCKS = """
import errno, fcntl

def refuse(*_):
    raise OSError(errno.ENOLCK, "No locks available")

fcntl.flock = refuse
"""


def test_without_locks_a_second_run_is_refused_and_harms_nothing(small, monkeypatch):
    (small.folder / "sitecustomize.py").write_text(NO_LOCKS)
    monkeypatch.setenv("PYTHONPATH", str(small.folder), prepend=os.pathsep)
    config = small.config(frames={"num-epochs": 60})
    with paused_run(config, SPILLING) as first:
        assert "another run is writing there, or was killed" in refusal("run", config)
    assert first.returncode == 0, first.said
    with paused_run(small.config(frames=SLOW), SPILLING) as killed:
        os.killpg(killed.pid, signal.SIGKILL)
    assert "--unlock" in refusal("run", small.config())
    run_recipe(config, "--unlock")
    run_recipe(config, "--until", "select_egs")


def test_a_queued_job_of_an_earlier_run_touches_nothing(small):
    """This is how Snakemake starts a job on a cluster."""
    before = digests(small.output, ["work"])
    job = ["--mode", "remote", "--target-jobs", "plan_egs:", "--force", "-c1"]
    done = run(
        [*SNAKEMAKE, "--configfile", small.config(), *job],
        cwd=small.folder,
        env=os.environ | {RUN_VARIABLE: "earlier"},
        check=False,
    )
    assert done.returncode == 1
    assert "a later run has started there" in done.stderr
    assert digests(small.output, ["work"]) == before


def test_a_lost_lock_is_not_blamed_on_memory(small):
    """As where locks stay on one node: a later run takes over, and writes the logs anew."""
    with paused_run(small.config(frames={"num-epochs": 60}), SPILLING) as process:
        (small.output / ".egsmith/run.id").write_text("later")
        (small.output / "logs/egs.randomize.1.log").unlink()
    assert process.returncode == 1
    (line,) = (line for line in process.said.splitlines() if ": error: " in line)
    assert "a later run has started there, so this run has lost its lock" in line


def test_a_removed_directory_is_a_lost_lock(tmp_path):
    with pytest.raises(DataError, match=r"run\.id cannot be read .* has lost its lock"):
        check_run_is_latest(tmp_path / "removed")


@pytest.mark.parametrize("name", ["egs/egs.4.ark", "report.html"])
def test_a_file_that_comes_during_the_run_is_kept(small, name):
    with paused_run(
        small.config(frames={"samples-per-iter": 50_000, "num-epochs": 60}), SPILLING
    ) as process:
        mine = put(small.output, name)
    assert process.returncode == 1
    assert name in process.said.splitlines()[-1]
    assert_kept(mine)


def test_ctrl_c_is_no_fault(small):
    with paused_run(small.config(frames=SLOW), SPILLING) as process:
        os.killpg(process.pid, signal.SIGINT)
    assert process.returncode == 130
    errors = [line for line in process.said.splitlines() if "error" in line.lower()]
    assert errors == ["egsmith run: error: interrupted by Ctrl-C"]
    assert "Traceback" not in (small.output / "logs/egs.randomize.1.log").read_text()
    assert "Traceback" not in process.said
    assert "a job of the rule" not in process.said
    assert members(process) == []
    assert not list(small.output.rglob("*.partial"))


@pytest.mark.parametrize("victim", ["job", "client", "server"])
def test_a_job_killed_as_for_memory(small, victim):
    with paused_run(small.config(frames=SLOW), SPILLING) as process:
        os.kill(getattr(processes_of(process), victim), signal.SIGKILL)
    assert process.returncode == 1
    (line,) = (line for line in process.said.splitlines() if ": error: " in line)
    assert line.startswith("egsmith egs.randomize.1: error: the job was killed")
    assert "lack of memory" in line
    assert "--set-resources randomize:mem_mb" in line
    wait_until_all_end(process)
    assert not (small.output / ".egsmith/jobs/egs.randomize.1.json").exists()


@pytest.mark.parametrize("victim", ["job", "client", "group"])
def test_a_terminated_job_says_so_and_leaves_no_file(small, victim):
    with paused_run(small.config(frames=SLOW), SPILLING) as process:
        running = processes_of(process)
        os.kill(-process.pid if victim == "group" else getattr(running, victim), signal.SIGTERM)
    assert process.returncode == 1
    (line,) = (small.output / "logs/egs.randomize.1.log").read_text().split("error: ")[1:]
    assert line.startswith("stopped by SIGTERM")
    assert not list(small.output.rglob("*.partial"))
    assert members(process) == []


def test_a_terminated_controller_lets_its_job_finish(small):
    with paused_run(small.config(frames={"num-epochs": 60}), SPILLING) as process:
        process.terminate()
    assert process.returncode == 1
    assert (small.output / ".egsmith/jobs/egs.randomize.1.json").exists()
    assert members(process) == []


def test_a_stopped_job_ends_the_silent_command_that_it_reads(small):
    # The inner shell has its place among the processes before it gives the sign.
    silent = f"ark:sh -c 'touch {small.output}/reading; exec sleep 600' | cat |"
    with paused_run(small.config({"posteriors": silent}), "reading") as process:
        (server,) = (pid for pid in children(process.pid) if "--serve" in arguments(pid))
        for job in children(server):
            os.kill(job, signal.SIGTERM)
    assert process.returncode == 1
    wait_until_all_end(process)
    assert not list(small.output.rglob("*.partial"))


def test_nothing_outlives_a_killed_controller(small):
    with paused_run(small.config(frames=SLOW), SPILLING) as process:
        # With a member whose parent lives, the stopped processes are not hung up on as orphans.
        anchor = subprocess.Popen(["sleep", "600"], process_group=process.pid)
        process.kill()
        process.wait()
    anchor.kill()
    anchor.wait()
    wait_until_all_end(process)
    assert "stopped by SIGTERM" in (small.output / "logs/egs.randomize.1.log").read_text()
    assert not list(small.output.rglob("*.partial"))


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    mounted = run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], check=False)
    need(mounted.returncode == 0, "needs the right to mount a small file system")
    yield folder
    run(["umount", folder])


def test_a_full_disk(disk, small_original, tmp_path):
    inputs = {"root": small_original.root}
    config = write_config(tmp_path, inputs, frames={"samples-per-iter": 1500})
    assert "egs: needs about 3.42 MB, but the disk" in refusal(
        "run", config, "--until", "randomize"
    )
    assert "No space left on device" in refusal("run", config, "diagnostics_egs")
    run(["bash", "-c", f"cat /dev/zero >{disk}/filler"], check=False)
    assert "No space left on device" in refusal("run", config, "--cores", 1)
    run(["mount", "-o", "remount,size=50m", disk])
    assert digests(run_recipe(config), ["egs"]) == digests(small_original.output, ["egs"])


@pytest.mark.slow
@pytest.mark.parametrize("command", [["run", "config.yaml"], ["check", "config.yaml"]])
def test_a_directory_whose_name_is_not_utf8(command, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    config = write_config(tmp_path, frames={}, **{"output-dir": "out"})
    config.rename(folder / "config.yaml")
    done = egsmith(*command, cwd=folder, check=False)
    assert done.returncode == 1
    assert "caf?/out is not UTF-8" in done.stdout.decode() + done.stderr
    assert os.listdir(folder) == ["config.yaml"]

import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from experiments import SECTIONS, digests, run_recipe, write_config
from support import need, refusal, run

pytestmark = pytest.mark.slurm


@pytest.fixture(autouse=True)
def cluster():
    # Only a cluster that was set up for the tests, never the one that a user works on.
    need(shutil.which("sbatch") and "SLURM_CONF" in os.environ, "needs a SLURM named by SLURM_CONF")


def on_cluster(config):
    command = [sys.executable, "-m", "egsmith", "run", config, "--profile", "slurm"]
    command += ["--default-resources", "slurm_partition=debug", "--slurm-no-account"]
    return [
        *command,
        "--slurm-init-seconds-before-status-checks=1",
        "--seconds-between-status-checks=1",
    ]


def queued(output, states):
    """The id, memory, minutes and comment of each job of the run in `output`."""
    columns = "--format=%Z|%i|%m|%l|%k"
    lines = (
        run(["squeue", "--noheader", f"--states={states}", columns]).stdout.decode().splitlines()
    )
    return [line.split("|")[1:] for line in lines if line.startswith(f"{output}|")]


def test_a_cluster_gives_the_same_bytes_despite_a_cancelled_job(demo_output, tmp_path):
    config = write_config(tmp_path, jobs=2, discriminative=SECTIONS["discriminative"])
    # Each job there starts Snakemake twice, so the lattices stand for all that read inputs.
    first = ("ingest_features", "ingest_labels", "plan_degs", "checksum_inputs")
    run_recipe(config, "--until", *first)
    output, log = tmp_path / "out", tmp_path / "console"
    command = on_cluster(config)
    filters = {"SQUEUE_PARTITION": "another", "SQUEUE_USERS": "nobody"}
    with (
        log.open("w") as console,
        subprocess.Popen(
            command, cwd=tmp_path, stderr=console, env=os.environ | filters
        ) as process,
    ):
        cancelled = None
        while process.poll() is None and cancelled is None:
            time.sleep(0.3)
            cancelled = next((job for job in queued(output, "R") if "split" in job[3]), None)
        assert cancelled, log.read_text()
        run(["scancel", cancelled[0]])
    assert process.returncode == 0, log.read_text()
    assert digests(output, ["degs"]) == digests(demo_output, ["degs"])

    def amounts(job):
        return [int(re.match(r"\d+", text)[0]) for text in job[1:3]]

    (retry,) = (job for job in queued(output, "CD") if job[3] == cancelled[3])
    assert amounts(retry) == [2 * amount for amount in amounts(cancelled)]


def test_a_job_outlives_its_controller_and_the_queue_forgets_all_others(small, small_original):
    (small.output / "egs/valid_uttlist").unlink()
    config = small.config(frames={"num-epochs": 900})
    with subprocess.Popen(on_cluster(config), stderr=subprocess.DEVNULL) as process:
        while not list(small.output.glob("work/egs/.spill.*.partial")):
            assert process.poll() is None
            time.sleep(0.01)
        (orphan,) = (job[0] for job in queued(small.output, "R") if "randomize" in job[3])
        run(["scontrol", "suspend", orphan])
        process.kill()
    assert "jobs of another run are still writing there" in refusal("run", config)
    run(
        ["scancel", "--signal=KILL", *(job[0] for job in queued(small.output, "PD,R,S"))],
        check=False,
    )
    while queued(small.output, "PD,R,S,CG"):
        time.sleep(0.1)

    # This `squeue` lists no job that has ended, as with the least `MinJobAge`.
    forgetful = small.folder / "bin/squeue"
    forgetful.parent.mkdir()
    forgetful.write_text(f'#!/bin/bash\nexec {shutil.which("squeue")} "${{@/=all/=PD,R,CG}}"\n')
    forgetful.chmod(0o755)
    path = {"PATH": f"{forgetful.parent}:{os.environ['PATH']}"}
    run(on_cluster(small.config()), env=os.environ | path, timeout=600)
    assert digests(small.output, ["egs"]) == digests(small_original.output, ["egs"])

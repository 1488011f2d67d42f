import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from experiments import SECTIONS, digests, write_config
from support import need, run

pytestmark = pytest.mark.slurm


def queued(output, states):
    """The id, memory, minutes and comment of each job of the run in `output`."""
    columns = "--format=%Z|%i|%m|%l|%k"
    lines = (
        run(["squeue", "--noheader", f"--states={states}", columns]).stdout.decode().splitlines()
    )
    return [line.split("|")[1:] for line in lines if line.startswith(f"{output}|")]


def test_a_cluster_gives_the_same_bytes_despite_a_cancelled_job(demo_output, tmp_path):
    # Only a cluster that was set up for the tests, never the one that a user works on.
    need(shutil.which("sbatch") and "SLURM_CONF" in os.environ, "needs a SLURM named by SLURM_CONF")
    config = write_config(tmp_path, jobs=2, discriminative=SECTIONS["discriminative"])
    output, log = tmp_path / "out", tmp_path / "console"
    command = [sys.executable, "-m", "egsmith", "run", config, "--profile", "slurm"]
    command += ["--default-resources", "slurm_partition=debug", "--slurm-no-account"]
    command += ["--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"]
    with (
        log.open("w") as console,
        subprocess.Popen(command, cwd=tmp_path, stderr=console) as process,
    ):
        cancelled = None
        while process.poll() is None and cancelled is None:
            time.sleep(0.1)
            cancelled = next((job for job in queued(output, "R") if "split" in job[3]), None)
        assert cancelled, log.read_text()
        run(["scancel", cancelled[0]])
    assert process.returncode == 0, log.read_text()
    assert digests(output, ["degs"]) == digests(demo_output, ["degs"])

    def amounts(job):
        return [int(re.match(r"\d+", text)[0]) for text in job[1:3]]

    (retry,) = (job for job in queued(output, "CD") if job[3] == cancelled[3])
    assert amounts(retry) == [2 * amount for amount in amounts(cancelled)]

"""A job on SLURM is reported when it has ended, and no sooner. `squeue` here is a stand-in."""

import asyncio
import os
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from snakemake_executor_plugin_slurm import Executor

from egsmith.recipe.polling import SqueueExecutor

SQUEUE = """#!/bin/bash
cluster=home
for flag; do [[ $flag == --clusters=* ]] && cluster=${flag#*=}; done
env | grep -q ^SQUEUE_ || cat "$(dirname "$0")/$cluster"
"""


@pytest.fixture
def poll(tmp_path, monkeypatch):
    """Gives how job 7 is reported, and the cause of its failure."""
    (tmp_path / "squeue").write_text(SQUEUE)
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    # The plugin's own would start a thread and call SLURM.
    monkeypatch.setattr(Executor, "__init__", lambda *_: None)

    def once(queues, *, resources=(), has_record=False, log=""):
        for cluster, lines in queues.items():
            (tmp_path / cluster).write_text(lines)
        (tmp_path / "7.log").write_text(log)
        job = Mock(resources=dict(resources), is_group=lambda: False)
        job.name = "split"
        active = SimpleNamespace(
            job=job, external_jobid="7", aux={"slurm_logfile": tmp_path / "7.log"}
        )
        workflow = Mock(has_finished=lambda _: has_record)
        workflow.executor_settings.init_seconds_before_status_checks = 1
        executor = SqueueExecutor(workflow, Mock())
        executor.workflow, executor.run_uuid = workflow, "run"
        executor.next_seconds_between_status_checks = 1
        executor.report_job_success, executor.report_job_error = Mock(), Mock()

        async def waiting():
            return [each async for each in executor.check_active_jobs([active])]

        counts = {
            "waits": len(asyncio.run(waiting())),
            "done": executor.report_job_success.call_count,
            "failed": executor.report_job_error.call_count,
        }
        (outcome,) = (name for name, count in counts.items() if count)
        return f"{outcome} {executor.causes.get(job, '')}".strip()

    return once


@pytest.mark.parametrize(
    ("lines", "has_record", "outcome"),
    [
        ("7|RUNNING\n8|COMPLETED\n", True, "waits"),
        ("7|COMPLETING\n", False, "waits"),
        ("7|COMPLETED\n", False, "done"),
        ("7|FAILED\n", True, "failed"),
        ("7|PREEMPTED\n", False, "failed it was preempted"),
        (
            "7|TIMEOUT\n",
            False,
            "failed it ran out of time; ask for more with --set-resources split",
        ),
        ("8|RUNNING\n", True, "done"),
        ("", False, "failed"),
        # With `clusters=a,b`, an earlier job may have had the same id on the other cluster.
        ("CLUSTER: a\n7|PENDING\nCLUSTER: b\n7|COMPLETED\n", False, "waits"),
        ("CLUSTER: a\n7|FAILED\nCLUSTER: b\n7|COMPLETED\n", False, "failed"),
    ],
)
def test_states(poll, lines, has_record, outcome):
    assert poll({"home": lines}, has_record=has_record).partition(":")[0] == outcome


def test_a_job_waits_while_squeue_fails(poll):
    assert poll({}) == "waits"


@pytest.mark.parametrize("key", ["cluster", "clusters", "slurm_cluster", "SBATCH_CLUSTERS"])
def test_the_jobs_own_cluster_is_asked(poll, key, monkeypatch):
    monkeypatch.setenv(key, "other")
    queues = {"home": "7|RUNNING\n", "other": "7|COMPLETED\n"}
    assert poll(queues, resources={key: "other"}) == "done"


def test_the_users_filters_hide_no_job(poll, monkeypatch):
    for name in ("SQUEUE_PARTITION", "SQUEUE_FORMAT2", "SCANCEL_PARTITION"):
        monkeypatch.setenv(name, "gpu")
    assert poll({"home": "7|RUNNING\n"}) == "waits"
    assert "SCANCEL_PARTITION" not in os.environ


def test_a_refusal_in_slurms_log_is_the_cause(poll):
    log = "egsmith: error: out: has lost its lock\nsrun: error: node1: task 0: Exited\n"
    assert poll({"home": "7|FAILED\n"}, log=log) == "failed out: has lost its lock"

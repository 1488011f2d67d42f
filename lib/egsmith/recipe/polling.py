"""Following jobs on SLURM, whose `squeue` forgets a job `MinJobAge` seconds after its end.

Snakemake's plugin may sleep for 180 seconds, and would then wait for a forgotten job for ever.
"""

import subprocess
from collections.abc import AsyncIterator, Callable
from typing import Any

_SQUEUE_SECONDS = 60


def never_lose_a_job(executor: Any, has_finished: Callable[[Any], bool]) -> None:
    """Let a job's own record say how it ended, once the queue no longer knows it."""
    if executor.get_status_command() != "squeue":
        return
    check = executor.check_active_jobs
    ended: set[str] = set()

    def noting(report: Callable[..., None]) -> Callable[..., None]:
        def note(job: Any, *arguments: Any, **details: Any) -> None:
            ended.add(job.external_jobid)
            report(job, *arguments, **details)

        return note

    async def check_active_jobs(active: list[Any]) -> AsyncIterator[Any]:
        # The plugin drops every job when a query fails, so those that it keeps do not count.
        async for _ in check(active):
            pass
        waiting = [job for job in active if job.external_jobid not in ended]
        # `squeue` lists only its own cluster.
        is_listed = waiting and not executor._submitted_job_clusters
        known = _known_jobs(executor.run_uuid) if is_listed else None
        for job in waiting:
            if known is None or job.external_jobid.partition("_")[0] in known:
                yield job
            elif all(map(has_finished, job.job if job.job.is_group() else [job.job])):
                executor.report_job_success(job)
            else:
                message = f"SLURM-job '{job.external_jobid}' left the queue without finishing."
                executor.report_job_error(job, msg=message)

    executor.report_job_success = noting(executor.report_job_success)
    executor.report_job_error = noting(executor.report_job_error)
    executor.check_active_jobs = check_active_jobs


def _known_jobs(name: str) -> set[str] | None:
    """The ids of a run's jobs and arrays in any state, or None if SLURM does not answer."""
    command = ["squeue", "--all", "--noheader", "--states=all", "--format=%F", f"--name={name}"]
    try:
        listed = subprocess.run(command, capture_output=True, check=True, timeout=_SQUEUE_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return None
    return set(listed.stdout.decode().split())

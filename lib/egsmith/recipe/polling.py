"""Following jobs on SLURM with `squeue`, which forgets a job `MinJobAge` seconds after its end.

This takes the place of the check in Snakemake's plugin. That one asks only the default cluster,
turns to `sacct` even where there is no accounting, and waits for ever for a job that it cannot see.
"""

import functools
import os
import subprocess
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

from snakemake_executor_plugin_slurm import Executor

from egsmith.recipe.job_logs import ERROR_MARK, logged_errors

_SQUEUE_SECONDS = 60
_PAUSE_STEP_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 180
# A job that SLURM requeues is pending again at once, so it never shows one of these.
_FAILURES = {
    "BOOT_FAIL": "its node did not boot",
    "CANCELLED": "it was cancelled",
    "DEADLINE": "it missed its deadline",
    "NODE_FAIL": "its node failed",
    "PREEMPTED": "it was preempted",
    "TIMEOUT": "it ran out of time; ask for more with --set-resources {rule}:runtime=MINUTES",
    # A kill for lack of memory shows as either.
    "FAILED": "",
    "OUT_OF_MEMORY": "",
}


class SqueueExecutor(Executor):  # type: ignore[misc]
    """Once the queue has forgotten a job, the workflow's `has_finished` tells how it ended."""

    next_seconds_between_status_checks: float

    def __init__(self, workflow: Any, logger: Any) -> None:
        self._warn_once = functools.cache(logger.warning)
        self.causes: dict[Any, str] = {}
        """Why each failed job's last attempt failed, as far as SLURM and its log tell."""
        # These would hide this run's jobs from SLURM's commands, or reshape their answers.
        for name in list(os.environ):
            if name.startswith(("SQUEUE_", "SACCT_", "SCANCEL_")):
                del os.environ[name]
        # The plugin would give advice on its own status check, which is not used.
        workflow.executor_settings.status_command = None
        super().__init__(workflow, logger)

    async def check_active_jobs(self, active: list[Any]) -> AsyncIterator[Any]:
        queues = {name: self._queue(name) for name in {_cluster(each.job) for each in active}}
        waiting = []
        for each in active:
            queue = queues[_cluster(each.job)]
            if queue is None or queue[each.external_jobid] - {"COMPLETED", *_FAILURES}:
                waiting.append(each)
            else:
                self._report(each, queue[each.external_jobid])
        pause = self.workflow.executor_settings.init_seconds_before_status_checks
        if 0 < len(waiting) == len(active):
            pause = self.next_seconds_between_status_checks + _PAUSE_STEP_SECONDS
        self.next_seconds_between_status_checks = min(pause, _LONGEST_PAUSE_SECONDS)
        for each in waiting:
            yield each

    def _queue(self, cluster: str | None) -> dict[str, set[str]] | None:
        """The states under each id, which several clusters may share. None without an answer."""
        command = ["squeue", "--all", "--array", "--noheader", "--states=all", "--format=%i|%T"]
        command += [f"--name={self.run_uuid}"]
        command += [f"--clusters={cluster}"] if cluster else []
        try:
            done = subprocess.run(command, capture_output=True, check=True, timeout=_SQUEUE_SECONDS)
        except (OSError, subprocess.SubprocessError) as error:
            said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()
            self._warn_once(f"squeue gave no answer, and will be asked again: {said or error}")
            return None
        states: dict[str, set[str]] = defaultdict(set)
        for line in done.stdout.decode(errors="replace").splitlines():
            number, _, state = line.strip().partition("|")
            states[number].add(state)
        return states

    def _report(self, ended: Any, states: set[str]) -> None:
        job, log = ended.job, ended.aux["slurm_logfile"]
        members = job if job.is_group() else [job]
        has_finished = self.workflow.has_finished
        if states == {"COMPLETED"} or (len(states) != 1 and all(map(has_finished, members))):
            if not self.workflow.executor_settings.keep_successful_logs:
                log.unlink(missing_ok=True)
            self.report_job_success(ended)
            return
        state = min(states - {"COMPLETED"}, default="")
        # A job that is refused before its step starts has only SLURM's log to say so in.
        said = [line for line in logged_errors(log) if line.startswith(f"egsmith{ERROR_MARK}")]
        ending = _FAILURES.get(state, "").format(rule=job.name)
        self.causes[job] = said[0].partition(ERROR_MARK)[2] if said else ending
        outcome = f"ended as {state}" if state else "left the queue without finishing"
        message = f"SLURM-job '{ended.external_jobid}' {outcome}.\n"
        self.report_job_error(ended, msg=message, aux_logs=[str(log)])


def _cluster(job: Any) -> str | None:
    """Where `sbatch` sent it. `squeue` reads SLURM_CLUSTERS for itself, but not SBATCH_CLUSTERS."""
    named = (job.resources.get(key) for key in ("cluster", "clusters", "slurm_cluster"))
    return next(filter(None, named), os.environ.get("SBATCH_CLUSTERS"))

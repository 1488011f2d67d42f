"""The memory and time that each job asks a cluster for."""

import functools
from typing import Any

from egsmith.recipe.product import Cost, Step
from egsmith.recipe.run import Build, Run
from egsmith.recipe.workload import Workload

# Python with Numba, a compilation, and the Snakemake that starts a job on a cluster.
_BASE_MB = 600
_BASE_MINUTES = 10


def _ingesting(group: str, job: Workload) -> Cost:
    minutes_per_gb = 2 if group == "features" else 20
    return Cost(1000 * job.utterances + job.entry(group), minutes_per_gb * job.gigabytes(group))


_OF_ANY_RUN = (
    Step("join", lambda _: Cost()),
    Step("checksum_inputs", lambda job: Cost(minutes=0.5 * job.gigabytes(*job.run.sources))),
    Step("report", lambda job: Cost(100 * job.utterances)),
)


class Requests:
    """Its methods are the `resources` of every rule."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._rules: dict[str, tuple[Step, Build | None]] = {s.name: (s, None) for s in _OF_ANY_RUN}
        for group in run.tables:
            step = Step(f"ingest_{group}", functools.partial(_ingesting, group), is_parallel=True)
            self._rules[step.name] = (step, None)
        for build in run.builds.values():
            self._rules |= {build.product.rule(s): (s, build) for s in build.product.steps}

    def memory_mb(self, wildcards: Any, attempt: int, rulename: str) -> int:
        return round(_BASE_MB + self._cost(rulename).bytes / 1e6) * attempt

    def minutes(self, wildcards: Any, attempt: int, rulename: str) -> int:
        return round(_BASE_MINUTES + self._cost(rulename).minutes) * attempt

    def _cost(self, rule: str) -> Cost:
        step, build = self._rules[rule]
        return step.cost(Workload(self._run, build, self._run.jobs if step.is_parallel else 1))

"""What dense targets add to the costs of the generic steps. They may far outweigh the features."""

import dataclasses

from egsmith.recipe.product import Cost, Step
from egsmith.recipe.workload import Workload


def with_targets(step: Step, *, entries: int = 0, minutes_per_gb: float = 0) -> Step:
    """The step, if it also holds so many `entries` of any targets, and takes so long over them."""

    def cost(job: Workload) -> Cost:
        usual = step.cost(job)
        if not job.build.inputs.targets:
            return usual
        return Cost(
            usual.bytes + entries * job.entry("targets"),
            usual.minutes + minutes_per_gb * job.gigabytes("targets"),
        )

    return dataclasses.replace(step, cost=cost)

"""What egsmith overrides in Snakemake is still there."""

import sys

import pytest
from snakemake.api import Workflow
from snakemake.scheduling.job_scheduler import JobScheduler
from snakemake_executor_plugin_slurm import Executor

from egsmith.recipe.hooks import TrackedWorkflow
from egsmith.recipe.polling import SqueueExecutor
from support import run

ADDED = {
    TrackedWorkflow: {
        "has_finished",
        "_begin",
        "_guard_outputs",
        "_catch_up_console",
        "_announce_failure",
    },
    SqueueExecutor: {"_queue", "_report"},
}
"""The methods that override nothing."""


@pytest.mark.parametrize(
    ("ours", "theirs"), [(TrackedWorkflow, Workflow), (SqueueExecutor, Executor)]
)
def test_each_override_has_its_method_upstream(ours, theirs):
    methods = {name for name, member in vars(ours).items() if callable(member)}
    assert methods - set(dir(theirs)) == ADDED[ours], f"{theirs} has lost or gained a method"


def test_the_scheduler_has_the_methods_that_are_wrapped_or_named():
    assert {"run", "schedule"} <= set(dir(JobScheduler))


def test_a_run_imports_no_pandas_but_the_slurm_plugin_can_use_it(small):
    check = """import runpy, sys
try:
    runpy.run_module("egsmith")
finally:
    assert "pandas" not in sys.modules
    assert sys.modules["snakemake_executor_plugin_slurm.efficiency_report"].pd.isna(None)
"""
    run([sys.executable, "-c", check, "run", small.config(), "--forcerun", "finish_egs"])

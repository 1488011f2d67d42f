"""What egsmith overrides in Snakemake is still there, and the console of a run is brief."""

import re
import sys

import pytest
from snakemake.api import Workflow
from snakemake.scheduling.job_scheduler import JobScheduler
from snakemake_executor_plugin_slurm import Executor

from egsmith.recipe.hooks import TrackedWorkflow
from egsmith.recipe.polling import SqueueExecutor
from egsmith.shards import layout
from support import egsmith, run

ADDED = {
    TrackedWorkflow: {"has_finished", "_guard_outputs", "_catch_up_console", "_announce_failure"},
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


def test_the_console_has_the_plan_then_progress_then_the_summary(small):
    (small.output / "report.html").unlink()
    said = egsmith("run", small.config()).stderr
    plan, progress, summary = re.split(r"((?:\d+ of \d+ jobs done .*\n)+)", said)
    assert re.search(r"\ntotal +2\n\n$", plan)
    assert progress == "1 of 2 jobs done (report)\n2 of 2 jobs done (all)\n"
    assert summary == "\n" + (small.output / layout.SUMMARY).read_text()
    assert "localrule all:" in max(small.output.glob(".snakemake/log/*")).read_text()


def test_a_failure_is_said_once(small):
    said = egsmith("run", small.config({"spk-vecs": "ark:exit 3 |"}), "-c1", check=False).stderr
    lines = re.split(r"\ntotal +\d+\n\n", said)[1].splitlines()
    failure, cause = (line for line in lines if "jobs done" not in line)
    assert re.fullmatch(r"a job of the rule \w+ failed\.", failure)
    assert ": error: " in cause


def test_a_dry_run_imports_no_pandas_but_the_slurm_plugin_can_use_it(small):
    check = """import runpy, sys
try:
    runpy.run_module("egsmith")
finally:
    assert "pandas" not in sys.modules
    assert sys.modules["snakemake_executor_plugin_slurm.efficiency_report"].pd.isna(None)
"""
    run([sys.executable, "-c", check, "run", small.config(), "-n"])

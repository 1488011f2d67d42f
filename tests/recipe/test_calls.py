"""A call reaches its job whole, names every module that it leads to, and is checked beforehand."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from egsmith.experiment import tables
from egsmith.experiment.inputs import Inputs
from egsmith.products.frames import randomize
from egsmith.products.frames.options import FILES
from egsmith.recipe.calls import call, decode, encode
from egsmith.shards.corpora import IngestedCorpus
from egsmith.steps import report, select
from experiments import copy_workflow, write_config
from support import PROJECT, egsmith_process, run

WIRING = """
from collections.abc import Callable
from egsmith.recipe.calls import call

def count(plan: str, selection: bytes, width: int) -> int: ...

Counter = Callable[[str, bytes], int]
right: Counter = call(count, width=3)
unknown_function: Counter = call(cuont, width=3)
unknown_option: Counter = call(count, widht=3)
wrong_type: Counter = call(count, width="3")
missing_option: Counter = call(count)
wrong_role: Callable[[str], int] = call(count, width=3)
"""


def test_a_job_gets_the_functions_tables_and_values_of_its_call():
    holding = select.Holding(call(randomize.count, frames_per_eg=8), held_out=3, seed=1)
    corpora = [IngestedCorpus("old", 0.5, Inputs(data="d"), [], [(tables.features, 2)])]
    sent = encode(
        call(select.make_catalog, files=FILES, model=Path("a b"), corpora=corpora, holding=holding)
    )
    assert sent["modules"] == [tables.__name__, randomize.__name__, select.__name__]
    received = decode(json.loads(json.dumps(sent)))
    files, model, corpora_there, holding_there = received.keywords.values()
    assert received.func is select.make_catalog
    assert (files.plan, model, corpora_there) == (FILES.plan, Path("a b"), corpora)
    counter, *numbers = holding_there
    assert (counter.func, counter.keywords, numbers) == (
        randomize.count,
        {"frames_per_eg": 8},
        [3, 1],
    )


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: [x], lambda x: (1, x), lambda x: {"a": [x]}]
)
def test_a_call_among_the_arguments_counts_wherever_it_is(wrap):
    inner = call(select.make_plan, planner=randomize.make_diagnostic)
    expected = [randomize.__name__, report.__name__, select.__name__]
    assert encode(call(report.run, value=wrap(inner)))["modules"] == expected


@pytest.mark.slow
def test_mypy_refuses_each_fault_of_wiring(tmp_path):
    (tmp_path / "wiring.py").write_text(WIRING)
    command = [sys.executable, "-m", "mypy", "--disable-error-code=empty-body", "wiring.py"]
    done = run(
        command, check=False, cwd=tmp_path, env=os.environ | {"MYPYPATH": str(PROJECT / "lib")}
    )
    refused = {
        int(line) for line in re.findall(r"^wiring.py:(\d+): error", done.stdout.decode(), re.M)
    }
    names = {WIRING.split("\n")[line - 1].partition(":")[0] for line in refused}
    assert names == {
        "unknown_function",
        "unknown_option",
        "wrong_type",
        "missing_option",
        "wrong_role",
    }


@pytest.mark.slow
def test_a_fault_in_a_rule_fails_a_dry_run(tmp_path):
    library, config = copy_workflow(tmp_path), write_config(tmp_path, frames={})
    rules = tmp_path / "rules/frames.smk"
    text, right = rules.read_text(), "randomize.count_classes, jobs=RUN.jobs"
    assert right in text
    for wrong, cause in {
        "randomize.count_clases, jobs=RUN.jobs": "count_clases",
        "randomize.count_classes, jobs=RUN.jobs, seed=0": "unexpected keyword argument 'seed'",
        "randomize.count_classes": "missing a required argument: 'jobs'",
        "randomize.count_classes, jobs='many'": "Expected `int`, got `str`",
        "randomize.count_classes, 'speaker', jobs=RUN.jobs": "no source 'speaker'",
    }.items():
        rules.write_text(text.replace(right, wrong))
        settings = {"check": False, "env": os.environ | {"PYTHONPATH": str(library)}}
        done = egsmith_process("run", config, "--dry-run", **settings)
        assert done.returncode
        assert cause in done.stderr + done.stdout.decode()

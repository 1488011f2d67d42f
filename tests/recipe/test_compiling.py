"""A config's kernels are compiled ahead by workers, from lists that are true."""

import inspect
import os
import subprocess
import sys

import numba
import pytest

from egsmith.jit import signatures
from egsmith.jit.cache import TRACE_VARIABLE
from egsmith.products import known_products
from egsmith.recipe import compiling
from egsmith.recipe.run import Run
from experiments import SECTIONS, load_config, write_config
from kernel_lists import CASES, called_by, config_of, experiment
from kernels import compiled_ahead
from support import egsmith, egsmith_process, run

ADVICE = "run `make kernels`"
SMALL = "egsmith.jit.elementary:portable_exp(float64)"
OTHER = "egsmith.jit.elementary:portable_log(float64)"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return experiment(tmp_path_factory.mktemp("cases"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty one, for this process and for its workers."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def shared_out(cache, monkeypatch):
    """What each call would have had its workers compile."""
    calls = []
    monkeypatch.setattr(compiling, "_share_out", lambda *given: calls.append(given[0]) or True)
    return calls


def listed_for(build, command):
    listed = compiling.KernelList.read(compiling.list_path(build))
    return listed.used_by(command, listed.case_for(build))


def test_each_case_of_each_product_finds_its_own_list(root, tmp_path):
    assert {case.section for case in CASES} == {each.section for each in known_products()}
    for case in CASES:
        _, build = config_of(case, root, tmp_path)
        assert compiling.KernelList.read(compiling.list_path(build)).case_for(build) == case.name
        assert listed_for(build, "run"), ADVICE


def test_every_listed_signature_can_be_read_by_a_worker():
    for signature in {signature for part in compiling.all_parts() for signature in part}:
        kernel, types = signatures.parse(signature)
        assert signatures.describe(signature.partition("(")[0], types) == signature
        assert len(inspect.signature(kernel).parameters) == len(types), ADVICE


@pytest.mark.slow
def test_no_list_has_a_signature_that_the_library_no_longer_calls(tmp_path_factory):
    listed = {signature for part in compiling.all_parts() for signature in part}
    assert listed - compiled_ahead(tmp_path_factory) == set(), ADVICE


@pytest.mark.slow
@pytest.mark.parametrize(("command", "start"), [("check", egsmith_process), ("run", egsmith)])
def test_the_longest_list_is_what_the_commands_call(root, tmp_path, command, start):
    config, build = config_of(next(c for c in CASES if c.section == "chain"), root, tmp_path)
    assert called_by(command, config, start) == listed_for(build, command).keys(), ADVICE


def test_a_run_compiles_only_for_the_products_that_it_finishes(tmp_path, shared_out):
    planned = Run(load_config([write_config(tmp_path, **SECTIONS)]))
    build = planned.builds["nnet3_egs"]
    compiling.compile_for_jobs(planned, [build.files.plan], 2)
    assert shared_out == []
    compiling.compile_for_jobs(planned, [build.files.finish_receipt], 2)
    assert shared_out == [listed_for(build, "run")]


def test_a_part_is_compiled_again_only_for_other_code_or_settings(shared_out, monkeypatch):
    for _ in range(2):
        compiling.compile_ahead([{SMALL: 1}])
    compiling.compile_ahead([{SMALL: 1}, {OTHER: 1}])
    assert shared_out == [{SMALL: 1}, {OTHER: 1}]
    monkeypatch.setenv("NUMBA_CPU_NAME", "another")
    compiling.compile_ahead([{SMALL: 1}])
    monkeypatch.setattr(compiling, "_file_digest", lambda _: "edited")
    compiling.compile_ahead([{SMALL: 1}])
    assert len(shared_out) == 4


def test_nothing_is_compiled_with_nowhere_to_keep_it(shared_out, monkeypatch):
    monkeypatch.setattr(compiling, "first_writable", lambda _: None)
    compiling.compile_ahead([{SMALL: 1}])
    assert shared_out == []


@pytest.mark.slow
def test_a_dry_run_compiles_nothing(tmp_path, cache):
    egsmith("run", write_config(tmp_path, nnet3=SECTIONS["nnet3"]), "-n", env=dict(os.environ))
    assert not list(cache.rglob("*.nbi"))


@pytest.mark.slow
def test_workers_fill_the_cache_despite_a_stale_line(cache, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv(TRACE_VARIABLE, str(tmp_path / "trace"))
    compiling.compile_ahead([{SMALL.replace("float64", "none"): 3, SMALL: 2, OTHER: 1}], 2)
    first, *_, last = capsys.readouterr().err.splitlines()
    assert "compiling kernels on" in first
    assert "compiled 100%" in last
    assert len(list(cache.rglob("*.nbi"))) == 2
    assert not (tmp_path / "trace").exists()
    code = "import sys, egsmith.jit.elementary as e; e.portable_exp(1.0); e.portable_log(1.0); "
    done = run([sys.executable, "-c", f"{code}print('numba.np.linalg' in sys.modules)"])
    assert done.stdout.split() == [b"False"], "it loaded the compiler"


def test_a_worker_that_dies_leaves_no_stamp(cache, monkeypatch):
    monkeypatch.setattr(compiling, "_WORKER", ("head", "-c0"))
    compiling.compile_ahead([{SMALL: 1}])
    assert not list(cache.rglob("ahead-*"))


def test_an_interruption_ends_the_workers(cache, monkeypatch):
    started, popen = [], subprocess.Popen

    def start(*arguments, **settings):
        started.append(popen(*arguments, **settings))
        return started[-1]

    monkeypatch.setattr(compiling, "_WORKER", ("sleep", "60"))
    monkeypatch.setattr(subprocess, "Popen", start)
    monkeypatch.setattr(compiling._Display, "advance", lambda *_: sys.exit(130))
    with pytest.raises(SystemExit):
        compiling.compile_ahead([{SMALL: 1, OTHER: 1}])
    assert {worker.returncode for worker in started} == {-9}
    assert not list(cache.rglob("ahead-*"))

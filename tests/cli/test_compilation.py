"""After `egsmith compile`, usual work compiles nothing.

`tests/test_docs.py` checks the same of every example in the manual.
"""

import importlib.util
import json
import os
import re
import sys
from pathlib import Path

import pytest

from egsmith import products
from egsmith.cli import compilation
from egsmith.jit.cache import TRACE_VARIABLE, read_trace
from egsmith.recipe.code_fingerprint import LIBRARY
from experiments import AN4_INPUTS, SECTIONS, run_recipe, small_demo, write_config
from kernels import assert_compiled_ahead, compiled_ahead, with_callees
from support import egsmith_process, need, run


def declared_kernels():
    for path in LIBRARY.rglob("*.py"):
        parts = path.relative_to(LIBRARY.parent).with_suffix("").parts
        for name in re.findall(
            r"^@(?:threaded_|borrowing_)?kernel\ndef (\w+)", path.read_text(), re.MULTILINE
        ):
            yield f"{'.'.join(parts).removesuffix('.__init__')}:{name}"


@pytest.mark.slow
def test_every_kernel_is_reached(tmp_path_factory):
    need(importlib.util.find_spec("torch"), "needs PyTorch: run `make torch`")
    reached = with_callees(used.partition("(")[0] for used in compiled_ahead(tmp_path_factory))
    declared = set(declared_kernels())
    assert declared
    assert declared - reached.keys() == set()


def test_every_command_of_a_product_is_warmed_up():
    text = "".join(path.read_text() for path in LIBRARY.rglob("warmup.py"))
    assert [name for name in products.commands() if f'"{name} ' not in text] == []


def test_a_run_on_real_speech_with_other_options_needs_no_more(an4, tmp_path, tmp_path_factory):
    sections = SECTIONS | {
        "discriminative": {"criterion": "mmi", "max-length": 60, "num-utts-subset": 20},
        "frames": {"frames-per-eg": 8, "num-epochs": 0.1},
        "nnet3": {"frames-per-eg": "40,30", "compress": False},
    }
    config = write_config(tmp_path, AN4_INPUTS | {"root": an4}, **sections)
    environment = os.environ | {TRACE_VARIABLE: str(tmp_path / "trace")}
    egsmith_process("check", config, env=environment)
    run_recipe(config, env=environment)
    assert_compiled_ahead(tmp_path / "trace", tmp_path_factory)


@pytest.mark.slow
def test_a_second_time_runs_nothing_and_says_where_the_cache_is(tmp_path, tmp_path_factory):
    compiled_ahead(tmp_path_factory)
    done = egsmith_process("compile", env=os.environ | {TRACE_VARIABLE: str(tmp_path / "trace")})
    ((_, probe),) = read_trace(tmp_path / "trace")
    assert Path(probe).is_relative_to(done.stdout.decode().partition(" under ")[2].strip())
    assert done.stderr == ""


def test_a_changed_or_missing_file_of_the_cache_is_noticed(tmp_path):
    entry, record = tmp_path / "entry", tmp_path / "record"
    entry.write_text("code")
    record.write_text(json.dumps([[str(entry)], compilation._state([str(entry)])]))
    assert compilation._vouched_for(record) == [str(entry)]
    entry.write_text("other code")
    assert compilation._vouched_for(record) == []
    entry.unlink()
    assert compilation._vouched_for(record) == []


def test_a_new_comment_in_the_library_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(compilation, "LIBRARY", tmp_path)
    source, entry, record = tmp_path / "module.py", tmp_path / "entry", tmp_path / "record"
    source.write_text("SIZE = 1")
    entry.touch()
    record.write_text(json.dumps([[str(entry)], compilation._state([str(entry)])]))
    assert compilation._vouched_for(record) == [str(entry)]
    source.write_text("SIZE = 1  # Why.")
    assert compilation._vouched_for(record) == []


@pytest.mark.slow
def test_pytorch_is_optional():
    code = "import sys; sys.modules['torch'] = None; import egsmith.cli.compilation as c; "
    modules = run([sys.executable, "-c", f"{code}print(*c.warmups())"]).stdout.decode().split()
    assert set(modules) == set(compilation.warmups()) - {"egsmith.torch.warmup"}


@pytest.mark.parametrize(
    ("variable", "cause"),
    [("NUMBA_CACHE_DIR", "nowhere to keep the kernels"), ("NUMBA_DISABLE_JIT", "DISABLE_JIT")],
)
@pytest.mark.slow
def test_it_fails_if_nothing_can_be_kept(tmp_path, variable, cause):
    # A file in a folder's place stops even root from writing there.
    blocked = tmp_path / f"egsmith-cache-{os.getuid()}"
    blocked.touch()
    places = {"XDG_CACHE_HOME": str(blocked), "TMPDIR": str(tmp_path)}
    setting = {variable: str(blocked) if variable == "NUMBA_CACHE_DIR" else "1"}
    done = egsmith_process("compile", check=False, env=os.environ | places | setting)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert cause in line


@pytest.mark.slow
def test_a_run_gives_notice_once_and_only_if_it_compiles(tmp_path):
    inputs = {"root": small_demo(tmp_path / "experiment")}
    config = write_config(tmp_path, inputs, jobs=2, discriminative={})
    cold = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for notices in (1, 0):
        done = egsmith_process("run", config, "--cores", 2, "--forceall", "convert", env=cold)
        assert done.stderr.count("compiling kernels") == notices

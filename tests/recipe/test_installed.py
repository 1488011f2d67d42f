"""The wheel and the conda environment hold all that a run needs."""

import os
import shutil
import sys
import zipfile

from experiments import digests, run_recipe
from support import PROJECT, need, run


def test_the_demo_runs_from_a_wheel(demo_output, tmp_path):
    run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=PROJECT)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    # Compiled kernels are keyed by their source, so the checkout's spare this test a minute.
    for cached in (PROJECT / "lib").rglob("*.nb[ic]"):
        copy = tmp_path / "site" / cached.relative_to(PROJECT / "lib")
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(cached.read_bytes())
    (tmp_path / "elsewhere").mkdir()
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    demo = [sys.executable, "-m", "egsmith", "demo", "--config", "jobs=1"]
    run(demo, cwd=tmp_path / "elsewhere", env=environment)
    output = tmp_path / "elsewhere/results"
    assert os.listdir(output.parent) == ["results"]
    assert str(tmp_path / "site/egsmith/workflow/demo") in (output / "manifest.json").read_text()
    assert digests(output) == digests(demo_output)


def test_jobs_in_the_conda_environment_give_the_same_bytes(small, small_original, tmp_path):
    programs = PROJECT / ".conda/condabin"
    need(programs.is_dir(), "needs conda: run `make conda`")
    environment = os.environ | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "CONDA_CHANNELS": "conda-forge",
        "CONDA_REGISTER_ENVS": "false",
        "NUMBA_CACHE_DIR": str(PROJECT / ".numba_cache" / "conda"),
    }
    config = small.config()
    shutil.rmtree(small.output)
    output = run_recipe(config, "--sdm", "conda", "--conda-create-envs-only", env=environment)

    # The environment's Python notes each start, which shows where the jobs ran.
    (prefix,) = (path.parent for path in output.glob(".snakemake/conda/*/conda-meta"))
    (packages,) = {path.resolve() for path in prefix.glob("lib/python*/site-packages")}
    starts = tmp_path / "starts"
    note = f"import sys; print(*sys.argv, file=open({str(starts)!r}, 'a'), flush=True)"
    (packages / "sitecustomize.py").write_text(note)

    run_recipe(config, "--sdm", "conda", env=environment)
    assert digests(output, ["egs"]) == digests(small_original.output, ["egs"])
    logs = {str(log.relative_to(output)) for log in output.glob("logs/*.log")}
    assert logs
    assert logs <= set(starts.read_text().split())

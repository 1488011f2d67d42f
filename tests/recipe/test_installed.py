"""The wheel and the conda environment hold all that a run needs."""

import os
import sys
import zipfile

import yaml

from experiments import digests
from support import PROJECT, run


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


def test_the_conda_environment_has_the_locked_versions():
    environment = yaml.safe_load((PROJECT / "envs/egsmith.yaml").read_text())
    pins = set(environment["dependencies"][-1]["pip"])
    locked = (PROJECT / "envs/requirements.txt").read_text().splitlines()
    assert {"numpy", "numba"} <= {pin.split("==")[0] for pin in pins}
    assert pins <= {line.split()[0] for line in locked}

import shutil

import pytest

from experiments import run_recipe, small_demo, write_config
from support import folder_of_all_workers


class SmallRun:
    """A finished run of `frames` on a small corpus, and the config that made it."""

    def __init__(self, folder, root):
        self.folder, self.root, self.output = folder, root, folder / "out"

    def config(self, inputs=(), **keys):
        keys = {"frames": {"samples-per-iter": 1500}} | keys
        return write_config(self.folder, {"root": self.root, **dict(inputs)}, **keys)


@pytest.fixture(scope="session")
def small_original(tmp_path_factory):
    """Shared by all workers. Do not change it."""
    with folder_of_all_workers(tmp_path_factory, "small-run") as folder:
        run = SmallRun(folder, folder / "experiment")
        if not run.root.exists():
            small_demo(run.root)
            run_recipe(run.config())
    return run


@pytest.fixture
def small(small_original, tmp_path):
    """A copy of the output to change at will. Only its report is out of date, by the move."""
    shutil.copytree(small_original.output, tmp_path / "out")
    return SmallRun(tmp_path, small_original.root)

"""The check for room, where `storage/` leads to another file system."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from disks import link_disks
from egsmith.errors import DataError
from egsmith.recipe.provenance.ledger import JOURNALS, Claim, append_claim
from egsmith.shards.layout import PLAIN, Numbering, ProductFiles
from egsmith.steps.output_size import Demand, Size, check_disks
from egsmith.steps.preflight import preflight
from experiments import load_config, write_config
from support import need

MB = 10**6
# Archives 1 and 3 go to the second disk.
EGS = Demand(ProductFiles("egs"), Size(3, 310 * MB, 300 * MB, side_bytes=10 * MB), PLAIN)


@pytest.fixture
def far(tmp_path):
    """A folder on another file system than `tmp_path`."""
    is_other = os.path.isdir("/dev/shm") and os.stat("/dev/shm").st_dev != tmp_path.stat().st_dev
    need(is_other, "needs /dev/shm as a second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture
def set_free(tmp_path, far, monkeypatch):
    usage = shutil.disk_usage(tmp_path)

    def set_free(near_megabytes, far_megabytes):
        free = {tmp_path.stat().st_dev: near_megabytes, far.stat().st_dev: far_megabytes}
        monkeypatch.setattr(
            shutil, "disk_usage", lambda path: usage._replace(free=free[path.stat().st_dev] * MB)
        )

    return set_free


def sparse(path, megabytes):
    with path.open("wb") as file:
        file.truncate(megabytes * MB)


@pytest.mark.parametrize(
    ("demands", "near_needs", "far_needs"),
    [
        ([EGS], 410, 200),
        ([EGS, EGS._replace(files=ProductFiles("nnet3_egs"))], 820, 400),
        ([Demand(ProductFiles("egs"), Size(4, 400 * MB), Numbering(2))], 200, 200),
        ([Demand(ProductFiles("degs"), Size(1, 140 * MB, 0, 40 * MB, 4), PLAIN)], 20, 120),
    ],
)
def test_each_file_system_needs_its_share(tmp_path, far, set_free, demands, near_needs, far_needs):
    root = tmp_path / "out"
    for product in (demand.files.name for demand in demands):
        link_disks(root / product, [tmp_path / product, far / product])
    set_free(near_needs, far_needs)
    check_disks(root, demands)
    set_free(near_needs - 1, far_needs)
    with pytest.raises(DataError, match=f"about {near_needs} MB, but the disk of {root} has"):
        check_disks(root, demands)
    set_free(near_needs, far_needs - 1)
    with pytest.raises(DataError, match=rf"about {far_needs} MB, but the disk of \S+/storage/2"):
        check_disks(root, demands)


def test_only_our_archives_on_a_disk_count_as_free(tmp_path, far, set_free):
    link_disks(tmp_path / "egs", [far])
    sparse(far / "egs.1.ark", 300)
    set_free(310, 0)
    with pytest.raises(DataError, match="link another disk"):
        check_disks(tmp_path, [EGS])
    (tmp_path / JOURNALS).mkdir(parents=True)
    link = Claim("egs/egs.1.ark", link=b"storage/1/egs.1.ark", stored=bytes(far / "egs.1.ark"))
    with contextlib.chdir(tmp_path):
        append_claim("egs.gather.1", link)
    check_disks(tmp_path, [EGS])


def test_archives_that_will_move_make_no_room_for_the_spills(tmp_path, far, set_free):
    link_disks(tmp_path / "egs", [far])
    sparse(tmp_path / "egs/egs.1.ark", 310)
    set_free(299, 300)
    with pytest.raises(DataError, match="set another output-dir"):
        check_disks(tmp_path, [EGS])


def test_check_names_a_full_disk_and_one_that_is_gone(tmp_path, far, set_free):
    config = load_config([write_config(tmp_path, frames={})])
    link_disks(tmp_path / "out/egs", [far / "egs"])
    set_free(1000, 1)
    (problem,) = preflight(config, float("inf")).problems
    assert "egs/storage/1 has 1 MB free" in problem
    (far / "egs").rmdir()
    (problem,) = preflight(config, float("inf")).problems
    assert f"egs/storage/1: leads to {far}/egs, which cannot be reached" in problem

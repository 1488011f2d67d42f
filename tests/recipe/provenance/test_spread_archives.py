"""Archives on the disks of `storage/`, under the real controller but with a job that is quick."""

import contextlib
import errno
import fcntl
import os
import shutil
from pathlib import Path

import pytest

from disks import link_disks, stored_names
from egsmith.errors import DataError
from egsmith.io.sinks import Sink, write_file
from egsmith.recipe.provenance.controller import Controller, Job
from egsmith.recipe.provenance.locks import RUN_VARIABLE
from egsmith.recipe.provenance.recording import recording
from egsmith.recipe.provenance.storage import ArchivePlaces
from egsmith.recipe.run import Run
from egsmith.shards.layout import Numbering
from experiments import assert_kept, load_config, put, snapshot, write_config

JOB = "egs.gather.1"


class KilledError(Exception):
    pass


def content(archive):
    return f"archive {archive}\n" * 1000


class Gathering:
    """The output directory `folder/out`, whose `egs/` is spread over `folder/a` and so on."""

    def __init__(self, folder, disks="abc"):
        self.folder, self.output, self.egs = folder, folder / "out", folder / "out/egs"
        self.disks = [folder / name for name in disks]
        if disks:
            link_disks(self.egs, self.disks)

    def controller(self, training_jobs=None, targets=()):
        sections = {"frames": {"num-jobs-nnet": training_jobs}, "nnet3": {}}
        controller = Controller(Run(load_config([write_config(self.folder, **sections)])))
        controller.admit(targets, writing=True)
        return controller

    def run(self, count=4, training_jobs=None, killed_at=None):
        """Whether the job had to run."""
        controller = self.controller(training_jobs)
        disks = controller.run.builds["egs"].disks
        call = repr((count, training_jobs, disks))
        job = Job(call, [], [], [], [], f"logs/{JOB}.log")
        running = controller.stale_jobs({JOB: job}, forced=False)
        controller.begin(running)
        if running:
            with contextlib.chdir(self.output), recording(JOB, call, []):
                places = ArchivePlaces("egs", "egs", Numbering(training_jobs), count, disks)
                for archive, path in places.prepared(range(count)):
                    if archive == killed_at:
                        Sink(path)._file.close()
                        raise KilledError
                    write_file(path, content(archive))
        controller.end()
        return bool(running)

    def run_another_product(self):
        controller = self.controller(targets=["nnet3_egs"])
        controller.begin([])
        controller.end()

    def delete_all_output(self):
        controller = self.controller()
        controller.jobs = {"egs.finish": Job("", [], [], ["work/egs/finish.receipt"], [], "log")}
        for path in controller.files_of_jobs():
            controller.delete(path)

    def stored(self):
        return stored_names(self.disks)

    def assert_holds(self, count, training_jobs=None, *, spread=True):
        """The directory has just these archives, and the disks have each once or not at all."""
        names = [Numbering(training_jobs).name("egs", archive) for archive in range(count)]
        assert set(os.listdir(self.egs)) - {"storage"} == set(names)
        for archive, name in enumerate(names):
            assert (self.egs / name).read_text() == content(archive)
            assert (self.egs / name).is_symlink() == spread
        assert sorted(name for disk in self.stored() for name in disk) == sorted(names) * spread


@pytest.fixture(autouse=True)
def _without_locks(monkeypatch):
    """Locks last as long as a process, and all these runs share one."""
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    monkeypatch.setenv(RUN_VARIABLE, "")


@pytest.fixture
def spread(tmp_path):
    gathering = Gathering(tmp_path)
    gathering.run()
    return gathering


def test_other_counts_and_layouts_leave_nothing_stale(spread):
    assert spread.stored() == [["egs.3.ark"], ["egs.1.ark", "egs.4.ark"], ["egs.2.ark"]]
    assert not spread.run()
    for shape in [(7, None), (2, None), (6, 2), (3, 3), (1, None)]:
        assert spread.run(*shape)
        spread.assert_holds(*shape)


def test_disks_come_and_go(tmp_path):
    gathering = Gathering(tmp_path, "")
    gathering.run()
    gathering.disks = [tmp_path / name for name in "abc"]
    for count in (2, 3):
        link_disks(gathering.egs, gathering.disks[:count])
        assert gathering.run()
        gathering.assert_holds(4)
        assert all(gathering.stored()[:count])
    (gathering.egs / "storage/3").unlink()
    assert gathering.run()
    gathering.assert_holds(4)
    assert gathering.stored()[2] == []
    shutil.rmtree(gathering.egs / "storage")
    assert gathering.run()
    gathering.assert_holds(4, spread=False)


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_disk_is_exchanged(spread, is_moved):
    old, new = spread.disks[1], spread.folder / "new"
    if is_moved:
        shutil.move(old, new, copy_function=shutil.copy)
    (spread.egs / "storage/2").unlink()
    link_disks(spread.egs, [spread.disks[0], new])
    spread.disks.append(new)
    assert spread.run() != is_moved
    spread.assert_holds(4)
    (spread.egs / "egs.4.ark").unlink()
    spread.run(2)
    spread.assert_holds(2)


@pytest.mark.parametrize("count", [4, 2])
@pytest.mark.parametrize(
    "deleted", ["out/egs/egs.4.ark", "b/egs.4.ark", "out/egs/*.ark", "?/*.ark"]
)
def test_a_deleted_link_or_archive(spread, deleted, count):
    for path in list(spread.folder.glob(deleted)):
        path.unlink()
    spread.run_another_product()
    assert spread.run(count)
    spread.assert_holds(count)


def test_a_directory_that_is_made_anew_takes_its_disks_back(spread):
    shutil.rmtree(spread.egs)
    link_disks(spread.egs, spread.disks)
    spread.run(2)
    spread.assert_holds(2)


def test_a_directory_that_is_moved_aside_keeps_its_archives(spread):
    kept = spread.egs.rename(spread.output / "old")
    spread.disks = [spread.folder / name for name in "def"]
    link_disks(spread.egs, spread.disks)
    for count in (4, 2):
        spread.run(count)
        spread.assert_holds(count)
    assert [path.read_text() for path in sorted(kept.glob("*.ark"))] == [*map(content, range(4))]


@pytest.mark.parametrize("count", [6, 2])
def test_a_kill_leaves_nothing_behind(tmp_path, count):
    gathering = Gathering(tmp_path)
    with pytest.raises(KilledError):
        gathering.run(6, killed_at=4)
    assert list(tmp_path.glob("c/.egs.5.ark.*.partial"))
    (tmp_path / "deeper").mkdir()
    gathering.output.rename(tmp_path / "deeper/out")
    moved = Gathering(tmp_path / "deeper", "")
    moved.disks = gathering.disks
    moved.run(count)
    moved.assert_holds(count)


def test_a_disk_that_has_turned_read_only_is_replaced(spread, monkeypatch, caplog):
    with pytest.raises(KilledError):
        spread.run(5, killed_at=4)
    failed, unlink = spread.disks[2], os.unlink

    def refuse(path):
        if Path(path).parent == failed:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        unlink(path)

    (spread.egs / "storage/3").unlink()
    spread.disks[2] = spread.folder / "new"
    link_disks(spread.egs, spread.disks)
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", refuse)
        spread.run(5)
    spread.assert_holds(5)
    assert "c/egs.2.ark: is no longer used, but cannot be removed: Read-only" in caplog.text
    assert list(failed.glob(".*.partial"))
    spread.run_another_product()
    assert os.listdir(failed) == ["egs.2.ark"]


def test_a_disk_that_is_not_mounted_stops_only_its_product(spread):
    away = spread.disks[1].rename(spread.folder / "away")
    with pytest.raises(DataError, match=r"storage/2: leads to \S+/b, which cannot be reached"):
        spread.run()
    spread.run_another_product()
    away.rename(spread.disks[1])
    assert not spread.run()


@pytest.mark.parametrize(
    ("link", "target", "message"),
    [
        ("egs/storage/5", "a", "storage/4: is missing; the disks must be numbered from 1 to 4"),
        ("egs/storage/4", "config.yaml", "storage/4: is not a directory"),
        ("egs/storage/4", "out/egs", "storage/4: leads back to"),
        ("egs/storage/4", "out/egs/storage/4", "storage/4: leads to .* cannot be reached"),
        ("nnet3_egs/storage", "nowhere", "storage: leads to .* cannot be reached"),
        ("nnet3_egs/storage/one", "a", "storage: shows no disk"),
        ("nnet3_egs/storage/1", "c", "egs/storage/3 and .*nnet3_egs/storage/1 are one folder"),
        ("nnet3_egs/storage/1", "out/egs", "egs and .*nnet3_egs/storage/1 are one folder"),
    ],
)
def test_a_faulty_storage_folder_is_named(spread, link, target, message):
    (spread.output / link).parent.mkdir(parents=True, exist_ok=True)
    (spread.output / link).symlink_to(spread.folder / target)
    with pytest.raises(DataError, match=message):
        spread.run(2)
    assert sum(map(len, spread.stored())) == 4


def test_a_disk_that_cannot_be_written_to(spread, monkeypatch):
    # No permission stops root.
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != "3")
    with pytest.raises(DataError, match="storage/3: cannot be written to"):
        spread.run(2)


def test_other_files_on_the_disks_stay(tmp_path):
    gathering = Gathering(tmp_path)
    # The last has one of our names, but on a disk that does not get that archive.
    mine = put(tmp_path, "a/README.txt", "b/egs_orig.1.1.ark", "b/.x.partial", "a/egs.1.ark")
    gathering.run()
    gathering.run(2)
    (gathering.egs / "egs.1.ark").unlink()
    (gathering.disks[2] / "egs.2.ark").unlink()
    gathering.delete_all_output()
    assert_kept(mine)
    assert set(tmp_path.glob("?/*")) == set(mine)
    assert os.listdir(gathering.egs) == ["storage"]


@pytest.mark.parametrize(
    ("name", "unlinked", "message"),
    [
        ("c/egs.5.ark", [], "egs/storage/3/egs.5.ark, which egsmith has no record"),
        ("c/egs.2.ark", [], "egs/egs.2.ark, which changed after egsmith wrote"),
        ("c/egs.2.ark", ["egs.2.ark"], "egs/storage/3/egs.2.ark, which egsmith has no record"),
    ],
)
def test_another_file_in_an_archives_place_stops_the_run(spread, name, unlinked, message):
    mine = put(spread.folder, name)
    for link in unlinked:
        (spread.egs / link).unlink()
    with pytest.raises(DataError, match=message):
        spread.run(5)
    spread.run_another_product()
    assert_kept(mine)


def test_a_file_that_comes_during_the_run_stays(tmp_path):
    Gathering(tmp_path)
    mine = put(tmp_path, "b/egs.1.ark")
    with contextlib.chdir(tmp_path / "out"), pytest.raises(DataError, match="no record"):
        list(ArchivePlaces("egs", "egs", Numbering(), 1, 3).prepared([0]))
    assert_kept(mine)


def test_the_same_bytes_of_another_output_directory_are_not_ours(spread):
    for path in [*spread.egs.glob("*.ark"), *spread.folder.glob("?/*.ark")]:
        path.unlink()
    other = Gathering(spread.folder / "other", "")
    link_disks(other.egs, spread.disks)
    other.run()
    with pytest.raises(DataError, match=r"storage/1/egs\.3\.ark, .* no record"):
        spread.run()


@pytest.mark.parametrize("change", ["nothing", "links deleted", "other disks"])
def test_a_copy_leaves_the_originals_archives_alone(spread, change):
    copy = Gathering(spread.folder / "copy", "")
    shutil.copytree(spread.output, copy.output, symlinks=True)
    before = list(map(snapshot, spread.disks))
    if change == "other disks":
        shutil.rmtree(copy.egs / "storage")
        copy = Gathering(copy.folder)
        copy.run(2)
        copy.assert_holds(2)
    else:
        for link in copy.egs.glob("*.ark") if change == "links deleted" else []:
            link.unlink()
        with pytest.raises(DataError, match="no record"):
            copy.run(2)
    assert list(map(snapshot, spread.disks)) == before


def test_links_made_in_advance_are_followed_and_stay(tmp_path):
    gathering = Gathering(tmp_path)
    (gathering.egs / "egs.2.ark").symlink_to(tmp_path / "elsewhere")
    (gathering.egs / "egs.3.ark").symlink_to("storage/1/egs.3.ark")
    gathering.run()
    assert (tmp_path / "elsewhere").read_text() == content(1)
    assert gathering.stored() == [["egs.3.ark"], ["egs.1.ark", "egs.4.ark"], []]
    gathering.run(1)
    assert sorted(os.listdir(gathering.egs)) == ["egs.1.ark", "egs.2.ark", "egs.3.ark", "storage"]
    assert gathering.stored() == [[], ["egs.1.ark"], []]


@pytest.mark.parametrize("shape", [(4, None), (2, 2)])
def test_a_damaged_archive_is_set_aside(spread, shape):
    os.truncate(spread.egs / "egs.2.ark", 5000)
    spread.run(*shape)
    (spread.disks[2] / "egs.2.ark.damaged-1").unlink()
    spread.assert_holds(*shape)

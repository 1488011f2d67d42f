"""What `egsmith link` writes and leaves alone, and how its programs find egsmith."""

import os
import shutil
import sys
import venv

import pytest

from egsmith import products
from support import egsmith, refusal, run

NAMES = {"ali-to-pdf", "ali-to-post", *products.commands()}
AWKWARD = 'it\'s a "$HOME" `x` {0} %s \\n é\udcff'


def state(folder):
    """Any write changes a file's inode or its time of change."""
    found = {path.name: path.lstat() for path in folder.iterdir()}
    return {name: (status.st_ino, status.st_ctime_ns) for name, status in found.items()}


def link_for(python, folder, monkeypatch, **settings):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(python))
        return egsmith("link", folder, **settings)


def test_each_name_is_a_program_and_a_rerun_writes_nothing(tmp_path):
    folder = tmp_path / "new/bin"
    assert f"{len(NAMES)} new, 0 updated" in egsmith("link", "new/bin", cwd=tmp_path).stderr
    assert {name for name in os.listdir(folder) if shutil.which(name, path=folder)} == NAMES
    (folder / "notes").write_text("mine")
    before = state(folder)
    assert "0 new, 0 updated" in egsmith("link", folder).stderr
    assert state(folder) == before


def test_only_egs_leaves_the_training_loop_to_kaldi(tmp_path):
    makers = {name for name in NAMES if "get-egs" in name}
    makers |= {"lattice-align-phones", "chain-get-supervision", "nnet3-chain-normalize-egs"}
    makers |= {"nnet-randomize-frames"}
    egsmith("link", tmp_path)
    (tmp_path / "nnet3-merge-egs").write_text("Kaldi's")
    said = egsmith("link", "--only-egs", tmp_path).stderr
    assert f"0 new, 0 updated, {len(NAMES - makers) - 1} removed" in said
    assert set(os.listdir(tmp_path)) == makers | {"nnet3-merge-egs"}


def test_a_rerun_restores_a_link_that_is_gone_or_cannot_be_run(tmp_path):
    egsmith("link", tmp_path)
    (tmp_path / "ali-to-pdf").unlink()
    (tmp_path / "ali-to-post").chmod(0o640)
    assert "1 new, 0 updated" in egsmith("link", tmp_path).stderr
    assert shutil.which("ali-to-pdf", path=tmp_path)
    assert (tmp_path / "ali-to-post").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda path, _: path.write_bytes(b"\x7fELF" * 100_000), id="program"),
        pytest.param(lambda path, _: path.touch(), id="empty"),
        pytest.param(lambda path, _: path.mkdir(), id="directory"),
        pytest.param(lambda path, _: os.mkfifo(path), id="pipe"),
        pytest.param(lambda path, _: path.symlink_to("nowhere"), id="dangling"),
        pytest.param(lambda path, ours: path.symlink_to(ours), id="link to another directory's"),
        pytest.param(lambda path, ours: path.write_text(ours.read_text() + "#\n"), id="added to"),
        pytest.param(
            lambda path, ours: path.write_text(ours.read_text().replace("exec", "exec nice")),
            id="edited",
        ),
    ],
)
def test_another_file_of_one_name_stops_all_writing(tmp_path, make):
    egsmith("link", tmp_path / "ours")
    folder = tmp_path / "theirs"
    folder.mkdir()
    make(folder / "nnet3-get-egs", tmp_path / "ours/nnet3-get-egs")
    before = state(folder)
    assert f"{folder}/nnet3-get-egs: is not as `egsmith link` wrote it" in refusal("link", folder)
    assert state(folder) == before


@pytest.mark.parametrize(
    ("directory", "message"),
    [("", "DIR is empty"), ("a:b", "a PATH cannot hold"), ("file", "file: is not a directory")],
)
def test_a_bad_directory_is_refused(tmp_path, directory, message):
    (tmp_path / "file").touch()
    assert message in refusal("link", directory, cwd=tmp_path)
    assert os.listdir(tmp_path) == ["file"]


@pytest.mark.slow
def test_a_link_needs_nothing_of_its_surroundings(tmp_path, monkeypatch):
    """Its Python has egsmith only on the PYTHONPATH of `link`, and all paths need quoting."""
    home = tmp_path / AWKWARD
    home.mkdir()
    (home / "python").symlink_to(os.path.realpath(sys.executable))
    search_path = os.pathsep.join([str(home), *sys.path])
    made = link_for(
        home / "python", home / "bin", monkeypatch, env=os.environ | {"PYTHONPATH": search_path}
    )
    (tmp_path / "path.sh").write_bytes(b"# no newline ends this file" + made.stdout)
    (tmp_path / "click.py").write_text("raise SystemExit('the wrong module')")
    (tmp_path / "a b").write_text("utt 3 4\n")
    script = '. ./path.sh; ali-to-post \'ark:cat "a b"; echo "$PYTHONPATH" 5 |\' ark,t:-'
    kept = {name: value for name, value in os.environ.items() if "NUMBA" in name}
    environment = kept | {"PATH": os.defpath, "LC_ALL": "C", "PYTHONPATH": "."}
    done = run(["sh", "-c", script], cwd=tmp_path, env=environment)
    assert done.stdout == b"utt [ 3 1 ] [ 4 1 ] \n. [ 5 1 ] \n"


def test_links_of_a_lost_installation_say_so_and_are_updated(tmp_path, monkeypatch):
    program = tmp_path / "bin/ali-to-post"
    python = tmp_path / "venv/bin/python"
    link_for(python, program.parent, monkeypatch, env={})

    def complaint():
        done = run([program, "--help"], check=False)
        assert done.returncode != 0
        return done.stderr.removeprefix(f"{program}: ERROR: {python}")

    assert complaint() == " is gone; run `egsmith link` again\n"
    venv.create(tmp_path / "venv", symlinks=True)
    assert complaint() == ": No module named 'egsmith'; run `egsmith link` again\n"
    assert f"0 new, {len(NAMES)} updated" in egsmith("link", program.parent).stderr
    assert b"POSTERIORS_OUT" in run([program, "--help"]).stdout

"""A file appears whole, once it is on disk."""

import errno
import os
import random
import signal
import subprocess
import sys
import time
from unittest import mock

import pytest

from egsmith.io import sinks
from egsmith.io.sinks import Sink, write_file


def test_two_writers_of_one_path_never_mix(tmp_path):
    with Sink(tmp_path / "f") as first:
        with Sink(tmp_path / "f") as second:
            for sink, data in ((first, b"a" * 9), (second, b"b" * 5)):
                sink.write(data)
                sink.flush()
        assert (tmp_path / "f").read_bytes() == b"b" * 5
    assert (tmp_path / "f").read_bytes() == b"a" * 9
    assert os.listdir(tmp_path) == ["f"]


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode(mode, tmp_path):
    write_file(tmp_path / "f", "old")
    (tmp_path / "f").chmod(mode)
    write_file(tmp_path / "f", "new")
    assert (tmp_path / "f").stat().st_mode & 0o777 == mode


def test_the_longest_name_can_be_written(tmp_path):
    write_file(path := tmp_path / ("é" * 127), "text")
    assert path.read_text() == "text"


@pytest.mark.parametrize("name", ["f", "f.gz"])
def test_bytes_are_synced_before_the_name_and_the_name_before_the_end(name, tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda d: synced.append((os.fstat(d), path.exists())))
    write_file(path := tmp_path / name, "text")
    (file, was_named), (folder, is_named) = synced
    assert (file.st_ino, file.st_size, was_named) == (
        path.stat().st_ino,
        path.stat().st_size,
        False,
    )
    assert (folder.st_ino, is_named) == (tmp_path.stat().st_ino, True)


@pytest.mark.parametrize("is_observed", [False, True])
@pytest.mark.parametrize("refusal", [None, OSError(errno.EINVAL, "no advice is taken")])
def test_a_large_file_gives_back_its_cache_unless_it_is_read_back(
    is_observed, refusal, tmp_path, monkeypatch
):
    mib = 1 << 20
    advise = mock.Mock(side_effect=refusal)
    monkeypatch.setattr(os, "posix_fadvise", advise)
    monkeypatch.setattr(sinks, "_CACHED_BYTES", 2 * mib)
    monkeypatch.setattr(sinks, "_RELEASE_BYTES", mib)
    monkeypatch.setattr(Sink, "observer", mock.MagicMock() if is_observed else None)
    sizes = [1, mib, 5, 200_000, 200_000, 0, 4 * mib + 7, 3]
    pieces = [random.Random(seed).randbytes(size) for seed, size in enumerate(sizes)]
    with Sink(tmp_path / "f") as sink:
        for piece in pieces:
            sink.write(piece)
    assert (tmp_path / "f").read_bytes() == b"".join(pieces)
    assert sink.position == sum(sizes)
    released = [(call.args[1] / mib, call.args[2] / mib) for call in advise.call_args_list]
    assert released == ([] if is_observed else [(2, 1), (2, 2), (3, 2)])


@pytest.mark.slow
def test_ctrl_c_ends_a_command_in_one_line_and_leaves_no_file(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "egsmith", "nnet-copy-egs", "ark:-", f"ark:{tmp_path}/out"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not os.listdir(tmp_path):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == "egsmith nnet-copy-egs: error: interrupted by Ctrl-C\n"
    assert process.returncode == 130
    assert os.listdir(tmp_path) == []

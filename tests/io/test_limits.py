"""Input that never ends is refused at a limit, and all below the limit is read."""

import gzip
from pathlib import Path

import numpy as np
import pytest

import egsmith
from egsmith import DataError, read_table
from egsmith.inspection.files import inspect_file
from egsmith.io import reader
from egsmith.io.blocks import read_blocks
from egsmith.io.text import read_mapping, read_text

MIB = 1 << 20


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _lower_limits(monkeypatch):
    monkeypatch.setattr(reader, "MAX_LINE_BYTES", 2 * MIB)
    monkeypatch.setattr(reader, "MAX_BRACKETED_BYTES", 3 * MIB)


def write_endless(start, repeated):
    """A reader that goes past 8 MiB meets damaged gzip data, which is another error."""
    member = gzip.compress(repeated * (MIB // len(repeated)), 1)
    Path("x.gz").write_bytes(gzip.compress(start) + member * 8 + b"junk")


@pytest.mark.usefixtures("_lower_limits")
@pytest.mark.parametrize(
    ("codec", "start", "repeated", "message"),
    [
        (egsmith.INT_VECTOR, b"", b" ", "white space is longer than the limit of 1 MiB"),
        (egsmith.INT_VECTOR, b"a 1\n", b"\n", "white space is longer than the limit of 1 MiB"),
        (egsmith.INT_VECTOR, b"", b"a", "a key is longer than the limit of 4096 bytes"),
        (egsmith.INT_VECTOR, b"", b"\0", "expected a key, but found only zero bytes"),
        (egsmith.INT_VECTOR, b"a ", b"1 ", "a line is longer than the limit of 2 MiB"),
        (egsmith.POSTERIORS, b"a ", b"[ 1 1 ] ", "a line is longer than the limit of 2 MiB"),
        (egsmith.LATTICE, b"a \n0 1 ", b"1_", "a line is longer than the limit of 2 MiB"),
        (egsmith.MATRIX, b"a ", b" ", "white space is longer than the limit of 1 MiB"),
        (egsmith.MATRIX, b"a [\n", b"1 2\n", "is longer than the limit of 3 MiB"),
        (egsmith.VECTOR, b"a [ ", b"1 ", "is longer than the limit of 3 MiB"),
        (egsmith.NNET3_EXAMPLE, b"a <Nnet3Eg> ", b"\n", "white space is longer than the limit"),
    ],
)
def test_an_endless_archive(codec, start, repeated, message):
    write_endless(start, repeated)
    with pytest.raises(DataError, match=message):
        list(read_table("ark:x.gz", codec))


@pytest.mark.usefixtures("_lower_limits")
@pytest.mark.parametrize(
    ("repeated", "message"),
    [
        (b"a", "line 2 is longer than the limit of 2 MiB"),
        (b" ", "line 2 is longer than the limit of 2 MiB"),
        (b" \r\n", "white space is longer than the limit of 1 MiB"),
    ],
)
def test_an_endless_text_file(repeated, message):
    write_endless(b"a b\n", repeated)
    for read in (read_mapping, read_text):
        with pytest.raises(DataError, match=f"x.gz: .*{message}"):
            read("x.gz")


def test_a_short_file_that_is_not():
    write_endless(b"", b"--a-flag=true\n")
    with pytest.raises(DataError, match="the file is longer than the limit of 1 MiB"):
        read_text("x.gz")


def test_a_line_of_many_utterances():
    utterances = " ".join(f"utterance-{number}" for number in range(600_000))
    Path("spk2utt").write_text(f"speaker {utterances}\n")
    assert read_mapping("spk2utt") == {"speaker": utterances}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{} x.ark:2", "has a key that is longer than the limit of 4096 bytes"),
        ("a {}", "has a value that is longer than the limit of 4096 bytes"),
    ],
)
def test_long_keys_in_text(line, message):
    Path("x.scp").write_text(line.format("k" * 4096))
    assert len(read_mapping("x.scp")) == 1
    Path("x.scp").write_text(line.format("k" * 4097))
    with pytest.raises(DataError, match=f"^x.scp: line 1 {message}$"):
        read_mapping("x.scp")
    with pytest.raises(DataError, match=message):
        inspect_file("scp:x.scp")


def test_a_long_location():
    Path("x.scp").write_text("a " + "word " * 30_000)
    with pytest.raises(DataError, match=r"^x.scp: utterance a: the location is longer"):
        list(read_table("scp:x.scp", egsmith.MATRIX))


def test_long_keys_in_archives():
    rows = np.ones((1, 2))
    examples = {
        egsmith.FRAME_EXAMPLE: egsmith.FrameExample(egsmith.Posteriors.from_labels([0]), rows),
        egsmith.NNET3_EXAMPLE: egsmith.Nnet3Example([egsmith.NnetIo.from_features("input", rows)]),
    }
    for codec, example in examples.items():
        with egsmith.TableWriter("ark:x.ark", codec) as table:
            table.write("a", example)
            table.write("k" * 4096, example)
            with pytest.raises(DataError, match="longer than the limit of 4096 bytes"):
                table.write("k" * 4097, example)
        assert sum(map(len, read_blocks("ark:x.ark", codec))) == 2
        Path("x.ark").write_bytes(Path("x.ark").read_bytes().replace(b"k" * 4096, b"k" * 4097))
        with pytest.raises(DataError, match="a key is longer than the limit of 4096 bytes"):
            list(read_blocks("ark:x.ark", codec))


def test_text_that_is_parsed_in_pieces(monkeypatch):
    monkeypatch.setattr(reader, "_PIECE_BYTES", 7)
    numbers = np.random.default_rng(0).integers(-999, 999, (30, 4))
    labels = egsmith.Posteriors([0, 0, 1, 4, 30], np.abs(numbers[:, 0]), numbers[:, 1])
    for codec, value in [
        (egsmith.MATRIX, numbers),
        (egsmith.VECTOR, numbers.ravel()),
        (egsmith.INT_VECTOR, numbers.ravel()),
        (egsmith.POSTERIORS, labels),
    ]:
        assert codec.encode(codec.decode(codec.encode(value, binary=False))) == codec.encode(value)

import gzip
import os
import sys

import numpy as np
import pytest

from egsmith.errors import DataError, OptionError
from egsmith.io.blocks import read_blocks
from egsmith.io.codec import read_object, write_object
from egsmith.io.matrices import INT_VECTOR, MATRIX, VECTOR
from egsmith.io.random_access import RandomAccessTable
from egsmith.io.reader import Reader
from egsmith.io.specifiers import Specifier, is_specifier, parse_specifier
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from support import damaged, run

VALUES = {key: np.arange(12.0 + 4 * i).reshape(-1, 4) for i, key in enumerate(["a", "b", "c", "é"])}


@pytest.fixture(autouse=True)
def _archive_and_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("ark,scp:x.ark,x.scp")


def write(specifier, keys=VALUES):
    with TableWriter(specifier, MATRIX) as table:
        for key in keys:
            table.write(key, VALUES[key])


def assert_holds_values(specifier):
    found = list(read_table(specifier, MATRIX))
    assert [key for key, _ in found] == list(VALUES)
    for key, matrix in found:
        np.testing.assert_array_equal(matrix, VALUES[key])


def test_options_and_their_negations():
    everything = Specifier("x", None, False, True, True, True, True, True, True)
    assert parse_specifier("t,o,s,cs, p,f,bg,ark:x") == everything
    assert parse_specifier("t,o,s,cs,p,f,bg,b,no,ns,ncs,np,nf,nbg,ark:x") == Specifier("x")


@pytest.mark.parametrize("text", ["x.ark", "ark,q:x", "ark,scp:a,b", "scp,ark:a,b", "t:x"])
def test_malformed_specifiers(text):
    with pytest.raises(OptionError):
        parse_specifier(text)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("ark:y", "ark,s,cs,o,bg:y"),
        ("ark,t,f:y", "ark:y"),
        ("ark,scp,t:y,y.scp", "scp:y.scp"),
        ("ark:y.gz", "ark:gunzip -c y.gz |"),
        ("ark:| gzip > y", "ark:y"),
        ("ark,scp:a $b 'c,y.scp", "scp:cat y.scp|"),
    ],
)
def test_round_trip(written, read):
    write(written)
    assert_holds_values(read)


def test_an_index_into_gzip_is_read_but_not_written(tmp_path):
    with pytest.raises(OptionError, match="cannot point into a gzip file"):
        write("ark,scp:y.gz,y.scp")
    assert sorted(os.listdir()) == ["x.ark", "x.scp"]
    write("ark:y.gz")
    (tmp_path / "y.scp").write_text((tmp_path / "x.scp").read_text().replace("x.ark", "y.gz"))
    assert_holds_values("scp:y.scp")


@pytest.mark.parametrize("form", ["", ",t"])
def test_archive_and_script_are_kaldis(kaldi, tmp_path, form):
    kaldi(f"copy-feats ark:x.ark ark,scp{form}:y,y.scp")
    theirs = [(tmp_path / name).read_bytes() for name in ("y", "y.scp")]
    write(f"ark,scp{form}:y,y.scp")
    assert [(tmp_path / name).read_bytes() for name in ("y", "y.scp")] == theirs


@pytest.mark.slow
def test_standard_streams(tmp_path):
    code = (
        "from egsmith.io.matrices import MATRIX; from egsmith.io.tables import read_table\n"
        "from egsmith.io.table_writer import TableWriter\n"
        "with TableWriter('ark:-', MATRIX) as out:\n"
        "    for record in read_table('ark:-', MATRIX): out.write(*record)"
    )
    data = (tmp_path / "x.ark").read_bytes()
    assert run([sys.executable, "-c", code], input=data).stdout == data


def test_writing_to_the_files_of_a_script(tmp_path):
    (tmp_path / "y.scp").write_text("".join(f"{key} {key}.mat\n" for key in VALUES))
    write("scp:y.scp")
    assert_holds_values("scp:y.scp")
    (tmp_path / "y.scp").write_text("a a.mat\n")
    write("scp,p:y.scp")
    with pytest.raises(DataError, match="no entry for b"):
        write("scp:y.scp")


@pytest.mark.parametrize("selection", ["0:1", "1:2,2:3", ":,1:1", "1:5", "0:0,:"])
def test_ranges_are_kaldis(kaldi, tmp_path, selection):
    (tmp_path / "y.scp").write_text(f"a x.ark:2[{selection}]\n")
    ((_, ours),) = read_table("scp:y.scp", MATRIX)
    assert b"a " + MATRIX.encode(ours) == kaldi("copy-feats scp:y.scp ark:-").stdout


@pytest.mark.parametrize("selection", ["0:6", "3:4", "0:1,0:4", "2:1", "-1:1", "", "0:1,0:1,0:1"])
def test_bad_ranges(tmp_path, selection):
    (tmp_path / "y.scp").write_text(f"a x.ark:2[{selection}]\n")
    with pytest.raises(DataError, match=r"y.scp: utterance a: x.ark:2: the range"):
        list(read_table("scp:y.scp", MATRIX))


def test_commands_and_vector_ranges_in_scripts(tmp_path):
    write_object("v", VECTOR, [1, 2, 3, 4])
    (tmp_path / "y.scp").write_text("a cat v |\nb v[1:2]\n")
    found = {key: vector.tolist() for key, vector in read_table("scp:y.scp", VECTOR)}
    assert found == {"a": [1, 2, 3, 4], "b": [2, 3]}


def test_text_as_people_save_it(tmp_path):
    (tmp_path / "y").write_bytes(b"\xef\xbb\xbf a\t1 2\t3 \r\n\r\nb\r\nc  4")
    found = {key: ids.tolist() for key, ids in read_table("ark:y", INT_VECTOR)}
    assert found == {"a": [1, 2, 3], "b": [], "c": [4]}
    script = (tmp_path / "x.scp").read_bytes().replace(b" ", b"\t").replace(b"\n", b" \r\n\r\n")
    (tmp_path / "y.scp").write_bytes(b"\xef\xbb\xbf" + script.rstrip())
    assert_holds_values("scp:y.scp")


@pytest.mark.parametrize(
    "specifier", ["scp:x.scp", "ark:x.ark", "ark:cat x.ark |", "ark,s:cat x.ark |"]
)
def test_random_access(specifier):
    with RandomAccessTable(specifier, MATRIX) as table:
        for key in ["c", "a", "é", "a", "b", "c"]:
            np.testing.assert_array_equal(table[key], VALUES[key])
            assert key + "x" not in table
        with pytest.raises(DataError, match="no entry for utterance z"):
            table["z"]


@pytest.mark.parametrize(
    ("options", "stored", "asked", "message"),
    [
        ("s", "bac", "c", "option s, but a is out of order"),
        ("s,cs", "abc", "ba", "option cs, but a is asked for out of order"),
        ("o", "abc", "aba", "option o, but a is asked for again"),
        ("b", "aba", "b", "the key a appears twice"),
    ],
)
def test_broken_promises(options, stored, asked, message):
    write("ark:y", stored)
    with (
        pytest.raises(DataError, match=message),
        RandomAccessTable(f"ark,{options}:y", MATRIX) as table,
    ):
        list(map(table.get, asked))


@pytest.mark.parametrize("command", ["cat x.ark; exit 3", "(cat x.ark; exit 3) | cat"])
def test_a_failing_input_command(command):
    with pytest.raises(DataError, match="failed with status 3"):
        list(read_table(f"ark:{command} |", MATRIX))
    with (
        pytest.raises(DataError, match="status 3"),
        RandomAccessTable(f"ark:{command}|", MATRIX) as t,
    ):
        t.get("a")


def test_a_failing_output_command():
    with pytest.raises(DataError, match="failed with status 4"):
        write("ark:| cat > /dev/null; exit 4")


def test_a_full_disk():
    with pytest.raises(DataError, match="/dev/full: cannot be written: No space left"):
        write("ark:/dev/full")


def test_an_error_leaves_the_old_files(tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(KeyError):
        write("ark,scp:x.ark,x.scp", ["b", "missing"])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_writing_follows_links(tmp_path):
    (tmp_path / "y").symlink_to("elsewhere")
    write("ark:y")
    assert_holds_values("ark:elsewhere")


def test_truncation_and_the_permissive_option(tmp_path):
    os.truncate("x.ark", os.path.getsize("x.ark") - 5)
    for form in ("ark{}:x.ark", "scp{}:x.scp"):
        with pytest.raises(DataError, match=r"utterance é: .*truncated"):
            list(read_table(form.format(""), MATRIX))
        assert [key for key, _ in read_table(form.format(",p"), MATRIX)] == ["a", "b", "c"]


def test_every_byte_in_a_later_key(tmp_path):
    for byte in set(range(256)) - set(b" \t\n\v\f\r"):
        (tmp_path / "x.ark").write_bytes(b"a 1\nb%cc 2\n" % byte)
        records = read_table(f"ark:{tmp_path}/x.ark", INT_VECTOR)
        if byte < 32 or byte == 127:
            with pytest.raises(DataError, match="after utterance a: corrupt: expected a key"):
                list(records)
        else:
            assert list(map(os.fsencode, dict(records))) == [b"a", b"b%cc" % byte]


def test_a_token_cut_short_is_called_truncated():
    with pytest.raises(DataError, match="truncated: the data end inside <LeftContext>"):
        Reader(b"<Le").expect("<LeftContext>")


@pytest.mark.parametrize("spoil", [lambda d: d[:-9], lambda d: d[:-8] + bytes(8)])
def test_damaged_gzip(tmp_path, spoil):
    (tmp_path / "y.gz").write_bytes(spoil(gzip.compress((tmp_path / "x.ark").read_bytes())))
    with pytest.raises(DataError, match=r"y.gz: .*corrupt gzip"):
        list(read_table("ark:y.gz", MATRIX))


@pytest.mark.parametrize("binary", [True, False])
def test_a_keyless_matrix_is_no_table(binary):
    write_object("m", MATRIX, VALUES["a"], binary=binary)
    np.testing.assert_array_equal(read_object("m", MATRIX), VALUES["a"])
    with pytest.raises(DataError, match="single object without a key"):
        list(read_table("ark:m", MATRIX))


def test_blocks_hold_binary_records(tmp_path):
    write("ark,t:y")
    for specifier in ("ark:y", "scp:x.scp"):
        data = b"".join(block.data.tobytes() for block in read_blocks(specifier, MATRIX))
        assert data == (tmp_path / "x.ark").read_bytes()


@pytest.mark.parametrize("form", ["ark:x.ark", "scp:x.scp"])
def test_damage(tmp_path, form):
    refused = 0
    for mutant in damaged((tmp_path / form[4:]).read_bytes()):
        (tmp_path / "y").write_bytes(mutant.replace(b"|", b"").replace(b"-", b""))
        try:
            list(read_table(f"{form[:4]}y", MATRIX))
        except DataError:
            refused += 1
    assert refused


def test_specifiers_are_told_from_file_names():
    assert all(map(is_specifier, ["ark:-", "scp,p:a.scp", "t,ark:a", "ark, s, cs:cat a |"]))
    assert not any(map(is_specifier, ["ark", "a.ark:12", "park:1", "exp/ark:1", "ark,t"]))

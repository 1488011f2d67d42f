"""Row ranges into long recordings: Kaldi's values, from reading little more than their rows."""

import gzip
import itertools
from pathlib import Path

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.experiment import tables
from egsmith.experiment.files import TablePart
from egsmith.experiment.reading import read_part
from egsmith.inspection.files import inspect_file
from egsmith.io.codec import read_object, write_object
from egsmith.io.compression import Compression, compress
from egsmith.io.matrices import DOUBLE_VECTOR, INT_VECTOR, MATRIX, STORED_MATRIX
from egsmith.io.random_access import RandomAccessTable
from egsmith.io.sources import Source
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table

ROWS = 5000
STORED = {
    "float": lambda rows: rows.astype(np.float32),
    "double": lambda rows: rows,
    "CM": compress,
    "CM2": lambda rows: compress(rows, Compression.TWO_BYTE),
    "CM3": lambda rows: compress(rows, Compression.ONE_BYTE),
    "text": lambda rows: rows,
    "gzip": compress,
    "command": compress,
}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_segments(form, rows=ROWS):
    """Three recordings whose segments take turns in `cut.scp`. Gives the segments' values."""
    rng = np.random.default_rng(0)
    with TableWriter(f"ark,scp{',t' * (form == 'text')}:r.ark,r.scp", STORED_MATRIX) as table:
        for key in "abc":
            table.write(key, stored := STORED[form](rng.normal(size=(rows, 11))))
            write_object(key, STORED_MATRIX, stored)
    whole = dict(read_table("ark:r.ark", MATRIX))
    places = dict(map(str.split, Path("r.scp").read_text().splitlines()))
    if form == "gzip":
        Path("r.ark").write_bytes(gzip.compress(Path("r.ark").read_bytes(), 1))
    if form == "command":
        places = {key: f"cat {key} |" for key in places}
    lines, segments = [], {}
    for first, key in itertools.product(range(0, rows, 100), places):
        columns, part = (",2:9", slice(2, 10)) if first % 300 else ("", slice(None))
        lines.append(f"{key}{first} {places[key]}[{first}:{first + 101}{columns}]\n")
        segments[f"{key}{first}"] = whole[key][first : first + 102, part]
    Path("cut.scp").write_text("".join(lines))
    return segments


@pytest.fixture
def bytes_read(monkeypatch):
    sizes = []

    def counting(method):
        def counted(*arguments):
            sizes.append(len(data := method(*arguments)))
            return data

        return counted

    for name in ("read", "read_at"):
        monkeypatch.setattr(Source, name, counting(getattr(Source, name)))
    return sizes


def in_order():
    return dict(read_table("scp:cut.scp", MATRIX))


def by_key():
    keys = [line.split()[0] for line in Path("cut.scp").read_text().splitlines()]
    with RandomAccessTable("scp:cut.scp", MATRIX) as table:
        return {key: table[key] for key in np.random.default_rng(0).permutation(keys).tolist()}


def ingested():
    entries = read_part(Path(), tables.features, TablePart("cut.scp", is_script=True))
    return {key: MATRIX.decode(data) for key, data, _ in entries}


@pytest.mark.parametrize("read", [in_order, by_key, ingested])
@pytest.mark.parametrize("form", STORED)
def test_segments_cost_their_own_rows(bytes_read, form, read):
    segments = write_segments(form)
    size = Path("r.ark").stat().st_size
    bytes_read.clear()
    found = read()
    assert found.keys() == segments.keys()
    for key, values in segments.items():
        np.testing.assert_array_equal(found[key], values)
    # Reading a recording for each of its segments would take 50 times the size.
    assert sum(bytes_read) < 5 * size


@pytest.mark.parametrize("rows", [300, ROWS])
@pytest.mark.parametrize("form", ["float", "double", "CM", "CM2", "CM3", "text"])
def test_segments_are_kaldis(kaldi, form, rows):
    write_segments(form, rows)
    ours = b"".join(key.encode() + b" " + MATRIX.encode(rows) for key, rows in in_order().items())
    assert ours == kaldi("copy-feats scp:cut.scp ark:-").stdout


@pytest.mark.parametrize("form", STORED)
def test_a_range_stands_wherever_a_file_does(form):
    expected = write_segments(form, 300)["b100"]
    location = Path("cut.scp").read_text().splitlines()[4].partition(" ")[2]
    np.testing.assert_array_equal(read_object(location, MATRIX), expected)
    summary = inspect_file(location).summary
    assert (summary["kind"], summary["frames"], summary["dimension"]) == ("matrix", 102, 8)
    np.testing.assert_allclose(summary["values"], expected, rtol=1e-6)
    assert inspect_file("scp:cut.scp").summary["frames"] == 3 * (102 + 102 + 100)


def test_a_file_whose_name_ends_like_a_range():
    write_object("v", DOUBLE_VECTOR, [0.1, 0.2, 0.3])
    assert read_object("v[1:2]", DOUBLE_VECTOR).tolist() == [0.2, 0.3]
    write_object("v[1:2]", DOUBLE_VECTOR, [7])
    assert read_object("v[1:2]", DOUBLE_VECTOR).tolist() == [7]
    assert inspect_file("v[1:2]").summary["dimension"] == 1


def test_ranges_that_cannot_be_taken():
    write_segments("float", 300)
    write_object("ali", INT_VECTOR, [1, 2, 3])
    Path("short").write_bytes(Path("a").read_bytes()[:-4])
    for location, codec, message in [
        ("ali[0:1]", INT_VECTOR, "only matrices and vectors take a range"),
        ("short[0:1]", MATRIX, "truncated"),
        ("a[300:301]", MATRIX, "past the end of an object of size 300 x 11"),
        ("r.ark[0:1]", MATRIX, "is an archive"),
        ("r.ark:3[0:1]", MATRIX, "no value starts at this offset"),
    ]:
        Path("one.scp").write_text(f"key {location}\n")
        with pytest.raises(DataError, match=message):
            read_object(location, codec)
        with pytest.raises(DataError, match=message):
            list(read_table("scp:one.scp", codec))
        for name in (location, "scp:one.scp"):
            with pytest.raises(DataError, match=message):
                inspect_file(name)

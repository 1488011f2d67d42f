"""Ids stay text in `skipped.tsv`."""

import csv

import pytest

from egsmith.shards.skips import Skip, read_skips, write_skips

HEADER = "product\tutterance\treason\tdetail\n"


@pytest.mark.parametrize(
    ("key", "written", "read_by_csv"),
    [
        *((key, f"'{key}", f"'{key}") for key in ("=1+1", "@SUM(1)", "-a", "+1", "'=1")),
        *((key, f'"{key}"', key) for key in ("001", "1e5", "1.10", "2020-01-02", "3-4")),
        *((key, key, key) for key in ("ada-001", "103-1240-0000", "'tis", "é")),
        ('"odd', '"""odd"', '"odd'),
        ('="a"', '"\'=""a"""', '\'="a"'),
    ],
)
def test_an_id_stays_text_also_at_the_start_of_a_detail(key, written, read_by_csv, tmp_path):
    path, skips = tmp_path / "skipped.tsv", [Skip(key, "no lattice", f"{key}: has none")] * 2
    write_skips(path, {"degs": skips})
    assert read_skips(path) == skips
    lines = path.read_text().splitlines()
    assert lines[1].split("\t")[1] == written
    row = ["degs", read_by_csv, "no lattice", f"{read_by_csv}: has none"]
    assert list(csv.reader(lines, csv.excel_tab)) == [HEADER.split(), row, row]


def test_a_file_that_needs_no_escapes_is_plain(tmp_path):
    write_skips(tmp_path / "skipped.tsv", {"egs": [Skip("a", "b", "c")]})
    assert (tmp_path / "skipped.tsv").read_text() == f"{HEADER}egs\ta\tb\tc\n"


def test_version_1_has_no_escapes(tmp_path):
    (tmp_path / "skipped.tsv").write_text(f"{HEADER}egs\t\"odd\tb\t'=1\negs\t=1\tb\tc\n")
    assert read_skips(tmp_path / "skipped.tsv") == [Skip('"odd', "b", "'=1"), Skip("=1", "b", "c")]

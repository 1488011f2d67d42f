"""Replacing prefixes in the entries of script files."""

import pytest

from egsmith import MATRIX, DataError, OptionError, RandomAccessTable, read_table
from egsmith.io.relocation import Relocation
from support import DEMO

PREFIXES = {"/old/s5": ".", "/old/s5/big/": "/disk/big", "mfcc": "feats/mfcc"}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("/old/s5/mfcc/a.ark:12", "mfcc/a.ark:12"),
        ("/old//s5/./mfcc/a.mat", "mfcc/a.mat"),
        ("/old/s5/big/a.ark:12", "/disk/big/a.ark:12"),
        ("./mfcc/a.ark:12", "feats/mfcc/a.ark:12"),
        ("/old/s5b/a.ark:12", "/old/s5b/a.ark:12"),
        ("/mnt/old/s5/a.ark:12", "/mnt/old/s5/a.ark:12"),
        ("/old/s5/bin/f --conf=/old/s5/c mfcc |", "./bin/f --conf=./c mfcc |"),
        ("f 'ark:/old/s5/big/a:1' /x/old/s5 |", "f 'ark:/disk/big/a:1' /x/old/s5 |"),
        ("cat /old/s5b/a |", "cat /old/s5b/a |"),
    ],
)
def test_the_longest_prefix_of_whole_names_is_replaced_once(entry, expected):
    assert Relocation(PREFIXES).location(entry) == expected


@pytest.mark.parametrize("new", ["my disk", "$(touch x)", "a;b", "it's"])
def test_a_new_prefix_never_becomes_shell_syntax(new):
    relocation = Relocation({"/old": new})
    assert relocation.location("/old/a.ark:3") == f"{new}/a.ark:3"
    with pytest.raises(DataError, match="cannot go into a command"):
        relocation.location("cat /old/a.mat |")


def test_a_command_that_changes_directory_needs_an_absolute_prefix():
    with pytest.raises(DataError, match="needs an absolute path"):
        Relocation({"/old": "."}).location("cd /tmp && cat /old/a |")
    assert Relocation({"/old": "/new"}).location("cd /old; cat a |") == "cd /new; cat a |"


def test_two_spellings_of_a_prefix_are_refused():
    with pytest.raises(OptionError, match="/old/ is given twice"):
        Relocation({"/old": "a", "/old/": "b"})


def test_files_ranges_and_commands_give_what_kaldi_reads_in_place(kaldi, tmp_path):
    place = (DEMO / "data/train/feats.scp").read_text().split()[1]
    entries = f"a @/{place}\nb @/{place}[2:5,1:3]\nc copy-matrix @/{place} - |\n"
    (tmp_path / "here.scp").write_text(entries.replace("@", "."))
    (tmp_path / "moved.scp").write_text(entries.replace("@", "/old/s5"))
    kaldi(f"copy-feats scp:{tmp_path}/here.scp ark:{tmp_path}/kaldi.ark", cwd=DEMO)
    theirs = dict(read_table(f"ark:{tmp_path}/kaldi.ark", MATRIX))
    assert list(theirs) == ["a", "b", "c"]
    script = f"scp:{tmp_path}/moved.scp"
    with RandomAccessTable(script, MATRIX, root=DEMO, relocate={"/old/s5": "."}) as table:
        for key, matrix in theirs.items():
            assert table.get(key) == pytest.approx(matrix, abs=1e-4)

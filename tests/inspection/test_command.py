"""`egsmith inspect` on tables that are written here, and its pictures."""

import json

import pytest
from matplotlib.image import imread

from report_support import complaint, inspect, spread, summary_of
from support import DEMO, egsmith, refusal

MATRICES = "a [\n 1 2 3\n 4 5 6 ]\nb [\n 7 nan inf ]\n"


@pytest.fixture
def file_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, name="file"):
        (tmp_path / name).write_text(text)
        return name

    return write


def test_the_lines_for_a_terminal(file_of):
    assert inspect(file_of("a 7 7 7 2\nb 1000 1\n")).splitlines() == [
        "file       file",
        "kind       alignments",
        "table      archive",
        "binary     no",
        "count      2",
        "first key  a",
        "frames     6",
        "length     2 to 4, mean 3",
        "labels     1 to 1,000",
    ]
    assert inspect("file", "--key", "a").splitlines()[-1] == "alignment  7*3 2"


def test_json_has_whole_arrays_and_no_nan(file_of):
    assert summary_of(file_of(MATRICES), "--key", "b")["values"] == [[7, None, None]]
    long = " ".join(map(str, range(2000)))
    assert summary_of(file_of(f"a {long}\n"), "--key", "a")["alignment"] == list(range(2000))
    assert len(inspect("file", "--key", "a")) < 600


def test_the_program_reads_standard_input_and_refuses_in_one_line(file_of):
    found = json.loads(egsmith("inspect", "-", "--json", input=MATRICES.encode()).stdout)
    assert (found["kind"], found["length"]) == ("matrices", spread([2, 1]))
    assert refusal("inspect", file_of("%PDF-1.4\n")) == (
        "egsmith inspect: error: file: seems to be a PDF document, which inspect does not read"
    )


def test_leading_empty_values_do_not_hide_the_kind(file_of, tmp_path):
    assert summary_of(file_of("a \nb [ 3 0.5 ] [ 4 1 ] \n"))["kind"] == "posteriors"
    empty = b"a \0B\4\0\0\0\0b \0B\4\1\0\0\0"
    for kind, frame in (
        ("alignments", b"\4\7\0\0\0"),
        ("posteriors", b"\4\1\0\0\0\4\7\0\0\0\4\0\0\0?"),
    ):
        (tmp_path / "file").write_bytes(empty + frame)
        found = summary_of("file")
        assert (found["kind"], found["count"], found["labels"]) == (kind, 2, spread([7]))


def test_data_after_a_single_object_is_mentioned(file_of):
    assert "note" not in summary_of(file_of("[ 1 2 ]\n\n"))
    assert summary_of(file_of("[ 1 2 ]\n[ 3 ]\n"))["note"].startswith("more data follow")
    assert "note" not in summary_of(f"{file_of(MATRICES)}:2")


def test_commands_in_a_script_run_only_when_asked(file_of, tmp_path):
    script = file_of("a touch ran; echo '[ 1 2 ]' |\n")
    assert summary_of(script).items() >= {"kind": "script file", "count": 1, "commands": 1}.items()
    assert "inspect scp:file" in complaint(script, "--key", "a")
    assert not (tmp_path / "ran").exists()
    assert summary_of(f"scp:{script}")["kind"] == "vectors"
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["touch ran |", "ark:touch ran |"])
def test_a_file_named_as_a_command_is_a_file(file_of, tmp_path, name):
    assert summary_of(file_of(MATRICES, name))["count"] == 2
    assert not (tmp_path / "ran").exists()


def test_ranges_in_a_script(file_of):
    found = summary_of(file_of(f"a {file_of(MATRICES, 'm.ark')}:2[1:1,0:1]\n"), "--key", "a")
    assert found["values"] == [[4, 5]]


def test_control_characters_do_not_reach_the_terminal(file_of):
    assert "a\\x1b[2Jb" in inspect(file_of(MATRICES, "a\x1b[2Jb"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["file", "--key", "c"], "file: has no key c"),
        (["file", "--key", ""], "--key is empty"),
        (["file", "--plot", "out.pdf"], "--plot needs the name of a .png file"),
        (["absent"], "absent: cannot be opened"),
        ([DEMO / "exp/denlats"], "is a directory; name a file in it, such as"),
        ([DEMO / "exp/nnet2/final.mdl", "--key", "a"], "is a model, so it has no keys"),
        ([DEMO / "exp/nnet2/final.mat", "--key", "a"], "is one matrix, so it has no keys"),
        ([DEMO / "exp/nnet2/final.mdl", "--plot", "out.png"], "model has no frames to draw"),
    ],
)
def test_requests_that_cannot_be_met(file_of, tmp_path, arguments, message):
    file_of(MATRICES)
    assert message in complaint(*arguments)
    assert not list(tmp_path.glob("out.*"))


def test_a_key_is_no_formula(file_of, tmp_path):
    inspect(file_of("$\\frac{$_語 [ 1 nan 3 ]\n"), "--plot", "out.png")
    assert imread(tmp_path / "out.png").std() > 0.05

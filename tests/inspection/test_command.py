"""`egsmith inspect` on tables that are written here, and its pictures."""

import json
import shutil

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from egsmith.examples.frames.example import FRAME_EXAMPLE, FrameExample
from egsmith.hmm.posteriors import Posteriors
from egsmith.inspection.files import inspect_file
from egsmith.io.table_writer import TableWriter
from egsmith.report.canvas import GREEN, ORANGE, Label, Raster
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


def frame_example(label, left_context=1):
    return FrameExample(Posteriors.from_labels([label]), np.eye(3, dtype="f"), left_context)


def coloured(path, colour):
    """For each column of a picture, how many pixels have this colour."""
    return (abs(imread(path)[..., :3] - to_rgb(colour)) < 0.01).all(axis=2).sum(axis=0)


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


@pytest.mark.kernels
def test_an_archive_of_many_buffers_is_counted_and_searched(tmp_path):
    path, count = tmp_path / "egs", 30_000
    encoded = [FRAME_EXAMPLE.encode(frame_example(label)) for label in range(7)]
    # Downwards, so that each short key first appears as the end of a longer one.
    path.write_bytes(b"".join(b"%d %b" % (n, encoded[n % 7]) for n in reversed(range(count))))
    found = summary_of(path)
    assert (found["count"], found["frames"]) == (count, count)
    assert found["labels"] == spread(np.arange(count) % 7)
    for key in (29_999, 29_998, 12_345, 345, 0):
        assert summary_of(path, "--key", key)["posteriors"] == [[[key % 7, 1]]]
    assert complaint(path, "--key", "00").endswith("has no key 00")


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


def test_a_discriminative_example_is_drawn_with_its_own_figures(demo_output, tmp_path):
    archive, picture = demo_output / "degs/degs.1.ark", tmp_path / "out.png"
    found = summary_of(archive, "--plot", picture)
    assert (found["model"], found["silence_phones"]) == (str(archive.parent / "final.mdl"), [1])
    for name, colour in (("depths", GREEN), ("derivative", ORANGE)):
        heights, values = coloured(picture, colour), np.trim_zeros(np.array(found[name]).round(1))
        drawn = np.trim_zeros(heights * (heights > 1))
        at_frames = drawn[((np.arange(len(values)) + 0.5) * len(drawn) / len(values)).astype(int)]
        assert np.corrcoef(at_frames, values)[0, 1] > 0.95
    shapes = inspect_file(str(archive), first=True).drawing.shapes
    titles = [shape.text for shape in shapes if isinstance(shape, Label) and shape.bold]
    assert titles == [found["key"], "Features", "Alignment", "Lattice depth", "Derivative"]


def test_without_a_model_the_rest_is_drawn(demo_output, tmp_path):
    archive, picture = shutil.copy(demo_output / "degs/degs.1.ark", tmp_path), tmp_path / "out.png"
    assert "give a transition model with --model" in summary_of(archive, "--plot", picture)["note"]
    assert coloured(picture, GREEN).any()
    assert not coloured(picture, ORANGE).any()


def test_a_key_is_no_formula(file_of, tmp_path):
    inspect(file_of("$\\frac{$_語 [ 1 nan 3 ]\n"), "--plot", "out.png")
    assert imread(tmp_path / "out.png").std() > 0.05


def test_an_unset_context_does_not_shrink_the_picture(tmp_path):
    with TableWriter(tmp_path / "egs", FRAME_EXAMPLE) as table:
        table.write("a", frame_example(5, left_context=2**30))
    found = inspect_file(str(tmp_path / "egs"), first=True)
    (features,) = (shape for shape in found.drawing.shapes if isinstance(shape, Raster))
    assert features.width > found.drawing.width / 2
    assert found.summary["unusable"] == "the left context does not fit the input frames"

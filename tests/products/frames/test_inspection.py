import numpy as np
import pytest

from egsmith.examples.frames.example import FRAME_EXAMPLE, FrameExample
from egsmith.hmm.posteriors import Posteriors
from egsmith.inspection.files import inspect_file
from egsmith.io.table_writer import TableWriter
from egsmith.products import formats
from egsmith.report.canvas import Raster
from report_support import complaint, spread, summary_of


def frame_example(label, left_context=1):
    return FrameExample(Posteriors.from_labels([label]), np.eye(3, dtype="f"), left_context)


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


def test_an_unset_context_does_not_shrink_the_picture(tmp_path):
    with TableWriter(tmp_path / "egs", FRAME_EXAMPLE) as table:
        table.write("a", frame_example(5, left_context=2**30))
    found = inspect_file(str(tmp_path / "egs"), formats(), first=True)
    (features,) = (shape for shape in found.drawing.shapes if isinstance(shape, Raster))
    assert features.width > found.drawing.width / 2
    assert found.summary["unusable"] == "the left context does not fit the input frames"

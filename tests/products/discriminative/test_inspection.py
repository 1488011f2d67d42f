import shutil

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from egsmith.inspection.files import inspect_file
from egsmith.products import formats
from egsmith.report.canvas import GREEN, ORANGE, Label
from report_support import summary_of


def coloured(path, colour):
    """For each column of a picture, how many pixels have this colour."""
    return (abs(imread(path)[..., :3] - to_rgb(colour)) < 0.01).all(axis=2).sum(axis=0)


def test_a_discriminative_example_is_drawn_with_its_own_figures(demo_output, tmp_path):
    archive, picture = demo_output / "degs/degs.1.ark", tmp_path / "out.png"
    found = summary_of(archive, "--plot", picture)
    assert (found["model"], found["silence_phones"]) == (str(archive.parent / "final.mdl"), [1])
    for name, colour in (("depths", GREEN), ("derivative", ORANGE)):
        heights, values = coloured(picture, colour), np.trim_zeros(np.array(found[name]).round(1))
        drawn = np.trim_zeros(heights * (heights > 1))
        at_frames = drawn[((np.arange(len(values)) + 0.5) * len(drawn) / len(values)).astype(int)]
        assert np.corrcoef(at_frames, values)[0, 1] > 0.95
    shapes = inspect_file(str(archive), formats(), first=True).drawing.shapes
    titles = [shape.text for shape in shapes if isinstance(shape, Label) and shape.bold]
    assert titles == [found["key"], "Features", "Alignment", "Lattice depth", "Derivative"]


def test_without_a_model_the_rest_is_drawn(demo_output, tmp_path):
    archive, picture = shutil.copy(demo_output / "degs/degs.1.ark", tmp_path), tmp_path / "out.png"
    assert "give a transition model with --model" in summary_of(archive, "--plot", picture)["note"]
    assert coloured(picture, GREEN).any()
    assert not coloured(picture, ORANGE).any()

"""Where Kaldi's recipes keep the parts of a model that are not in its own directory."""

import filecmp
import os
from pathlib import Path

from egsmith.errors import DataError
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.experiment.model_files import matching, needed

GRAPHS = ("HCLG.fst", "HCLr.fst")
"""In the order in which Vosk prefers them."""


def recipe_directory(directory: Path) -> Path:
    """Where the recipe that made `directory` was run: beside its `exp`, or else in the root."""
    above = (path.parent for path in directory.parents if path.name.partition("_")[0] == "exp")
    return next(above, Path())


def graphs_inside(root: Path, directory: Path) -> list[Path]:
    """The directories with a decoding graph: `directory` itself, and its `graph*`."""
    places = [directory, *matching(root, directory, "graph*")]
    return [p for p in places if any(os.path.lexists(root / p / name) for name in GRAPHS)]


def graph_directory(root: Path, directory: Path) -> Path:
    """The model's one graph. Recipes also build it in a neighbour that has the same tree."""
    found = graphs_inside(root, directory)
    if not found and os.path.isfile(tree := root / directory / "tree"):
        for other in matching(root, directory.parent, "*/tree"):
            if os.path.isfile(root / other) and filecmp.cmp(tree, root / other, shallow=False):
                found += graphs_inside(root, other.parent)
    return _only(found, directory, "decoding graph (HCLG.fst or HCLr.fst)", "base-graph")


def extractor_directory(root: Path, directory: Path) -> Path:
    """The extractor whose `final.ie.id` the model has, or else the only one that there is."""
    files = matching(root, directory, "*extractor*/final.ie", "ivector/final.ie") or matching(
        root, recipe_directory(directory), "exp*/extractor*/final.ie", "exp*/*/extractor*/final.ie"
    )
    found = [file.parent for file in files]
    if not (wanted := extractor_id(root, directory)):
        return _only(found, directory, "iVector extractor", "base-extractor")
    # Those with the same id are copies of one another.
    same = [place for place in found if extractor_id(root, place) == wanted][:1]
    return _only(same, directory, "iVector extractor with its final.ie.id", "base-extractor")


def extractor_id(root: Path, directory: Path) -> str:
    """That which a model was trained with, or which an extractor has. Empty if it is unknown."""
    for path in matching(root, directory, "final.ie", "final.ie.id"):
        needed(root, path, may_be_empty=path.suffix == ".id")
    return Experiment(Inputs(root=str(root))).extractor_id(directory)


def feature_config(root: Path, directory: Path) -> Path:
    """The model's own, or its recipe's. A recipe's `mfcc.conf` is for the GMMs, so is not taken."""
    kinds = ("mfcc", "fbank", "plp")
    own = [f"{folder}{kind}*.conf" for folder in ("", "conf/") for kind in kinds]
    usual = [f"conf/{kind}_hires.conf" for kind in kinds]
    found = matching(root, directory, *own) or matching(root, recipe_directory(directory), *usual)
    what = "feature config (such as conf/mfcc_hires.conf)"
    return _only(found, directory, what, "feature-config")


def _only(found: list[Path], directory: Path, what: str, key: str) -> Path:
    if not found:
        raise DataError(f"found no {what} for {directory}; give it as `{key}`")
    if len(found) > 1:
        names = ", ".join(map(str, found))
        raise DataError(f"found more than one {what} for {directory}: {names}; give one as `{key}`")
    return found[0]

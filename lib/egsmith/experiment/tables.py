"""The tables that an experiment may have. Ingestion, joining, `init` and `check` follow them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from egsmith.experiment.files import Experiment, TablePart

TableValues = Literal[
    "matrix", "statistics", "vector", "weights", "alignment", "posteriors", "targets", "lattice"
]


@dataclass(frozen=True)
class InputTable:
    name: str
    """That of its shards, and of its column in a catalog."""
    noun: str
    """One value, in the reasons for skipping an utterance."""
    find: Callable[[Experiment], list[TablePart]]
    """Its files, or none if the experiment goes without it."""
    key: str
    """The key of `inputs` that leads to it."""
    sign: str = ""
    """The files by which `init` takes a directory for that key."""
    values: TableValues = "matrix"
    group: str | None = "features"
    """The tables of a group are ingested together. One without a group is read in place."""
    by_speaker: bool = False
    """Whether it may be keyed by speaker. `selection.is_by_speaker` tells whether it is."""
    has_own_model: bool = False
    """Whether its transition-ids are those of the `final.mdl` beside it, and not of `model`."""

    @property
    def is_planned_from(self) -> bool:
        """Whether a plan takes a dimension from its first value."""
        return self.values in ("matrix", "vector", "targets")

    @property
    def is_labels(self) -> bool:
        """Whether a value's length follows its utterance's frames. These are stored packed."""
        return self.values in ("weights", "alignment", "posteriors", "targets", "lattice")


def _features(experiment: Experiment) -> list[TablePart]:
    return [experiment.script("data", "feats.scp")]


def _cmvn(experiment: Experiment) -> list[TablePart]:
    path = experiment.directory("data") / "cmvn.scp"
    return [experiment.script("data", path.name)] if experiment.has(path) else []


def _ivectors(experiment: Experiment) -> list[TablePart]:
    if not experiment.inputs.online_ivectors:
        return []
    return [experiment.script("online-ivectors", "ivector_online.scp")]


def _targets(experiment: Experiment) -> list[TablePart]:
    """Kaldi's scripts for speech detection join a directory's numbered files in `targets.scp`."""
    given = experiment.inputs.targets
    # A command may be too long for a file's name, which only `os.path` takes calmly.
    if given and os.path.isdir(experiment.root / given):
        is_joined = experiment.has(Path(given, "targets.scp"))
        if is_joined or not experiment.numbered(Path(given), "targets"):
            script = str(experiment.file("targets", "targets.scp"))
            experiment = Experiment(replace(experiment.inputs, targets=script))
    return experiment.named_table("targets", "targets")


def _transforms(experiment: Experiment, stem: str) -> list[TablePart]:
    directory = experiment.transform_directory
    return experiment.numbered(directory, stem) if directory else []


def _numbered(experiment: Experiment, key: str, stem: str) -> list[TablePart]:
    if not experiment.inputs.get(key):
        return []
    return experiment.numbered(experiment.directory(key), stem, needed=True)


def _tree_alignments(experiment: Experiment) -> list[TablePart]:
    if not experiment.inputs.chain_tree:
        return []
    directory = experiment.directory("chain-tree")
    needed = not (experiment.inputs.chain_graphs or experiment.has(directory / "phone_lm.fst"))
    return experiment.numbered(directory, "ali", needed=needed)


# A directory that has the signs of several tables is taken for the first.
_LISTED = (
    InputTable("features", "features", _features, "data", "feats.scp"),
    InputTable("cmvn", "CMVN statistics", _cmvn, "data", values="statistics", by_speaker=True),
    InputTable(
        "lattices",
        "lattice",
        lambda experiment: _numbered(experiment, "lattices", "lat"),
        key="lattices",
        sign="lat.[01]*",
        values="lattice",
        group="lattices",
    ),
    InputTable("ivectors", "iVectors", _ivectors, "online-ivectors", "ivector_online.scp"),
    InputTable(
        "speaker_vectors",
        "speaker vector",
        lambda experiment: experiment.named_table("spk-vecs", "vecs"),
        key="spk-vecs",
        values="vector",
        by_speaker=True,
    ),
    InputTable(
        "posteriors",
        "posteriors",
        lambda experiment: experiment.named_table("posteriors", "post"),
        key="posteriors",
        sign="post.[01]*",
        values="posteriors",
        group="labels",
    ),
    InputTable(
        "alignments",
        "alignment",
        lambda experiment: _numbered(experiment, "alignments", "ali"),
        key="alignments",
        sign="ali.[01]*",
        values="alignment",
        group="labels",
    ),
    InputTable(
        "targets", "targets", _targets, "targets", "targets.*", values="targets", group="targets"
    ),
    InputTable(
        "transforms",
        "transform",
        lambda experiment: _transforms(experiment, "trans"),
        "transforms",
        "*trans.[01]",
        by_speaker=True,
    ),
    InputTable(
        "raw_transforms",
        "transform",
        lambda experiment: _transforms(experiment, "raw_trans"),
        "transforms",
        by_speaker=True,
    ),
    InputTable(
        "numerator_lattices",
        "numerator lattice",
        lambda experiment: _numbered(experiment, "numerator-lattices", "lat"),
        key="numerator-lattices",
        values="lattice",
        group="numerator_lattices",
        has_own_model=True,
    ),
    InputTable(
        "deriv_weights",
        "derivative weights",
        lambda experiment: experiment.named_table("deriv-weights", "deriv_weights"),
        key="deriv-weights",
        values="weights",
        group="deriv_weights",
    ),
    # They are read once and in order, for the phone model. They may be of another corpus.
    InputTable(
        "tree_alignments",
        "alignment",
        _tree_alignments,
        key="chain-tree",
        values="alignment",
        group=None,
        has_own_model=True,
    ),
    # It is large, and seldom needed.
    InputTable(
        "log_likelihoods",
        "log-likelihoods",
        lambda experiment: experiment.named_table("log-likelihoods", "loglikes"),
        key="log-likelihoods",
        group=None,
    ),
)
TABLES = {table.name: table for table in _LISTED}

"""Declaring a table of an experiment, and the tables that several products read."""

from collections.abc import Callable
from typing import Any

from egsmith.errors import DataError, OptionError
from egsmith.experiment import values
from egsmith.experiment.files import (
    AnyExperiment,
    Experiment,
    ModelExperiment,
    Nnet2Experiment,
    TablePart,
)
from egsmith.experiment.inputs import FrameLabelInputs


class Table:
    """A decorator for the function that finds a table's files, or none if it is not given.

    The function's name becomes that of the table's shards, and of its column in a catalog.

    `key` is the key of `inputs` that leads to the table, and `noun` is one value in the reasons for
    skipping an utterance. The tables of a `group` are ingested together, and one without a group is
    read in place. `by_speaker` says that it may be keyed by speaker. `has_own_model` says that its
    transition-ids are those of the `final.mdl` beside it, and not of the product's model.
    """

    def __init__(
        self,
        key: str,
        noun: str,
        kind: values.ValueKind[Any],
        *,
        group: str | None,
        by_speaker: bool = False,
        has_own_model: bool = False,
    ) -> None:
        self.key, self.noun, self.kind, self.group = key, noun, kind, group
        self.by_speaker, self.has_own_model = by_speaker, has_own_model

    def __call__(self, find: Callable[[Experiment[Any]], list[TablePart]]) -> "Table":
        self.find, self.name = find, find.__name__
        # A call carries the table to its job as it does a function: by module and name.
        self.__module__, self.__qualname__ = find.__module__, find.__qualname__
        return self


FEATURES, LABELS = "features", "labels"
"""The groups of the tables here."""


@Table("data", "features", values.MATRIX, group=FEATURES)
def features(experiment: AnyExperiment) -> list[TablePart]:
    if not experiment.has(path := experiment.directory("data") / "feats.scp"):
        remedy = "to start from audio, give base-model or feature-config under inputs"
        raise DataError(f"{path}: is needed, but does not exist; {remedy}")
    return [experiment.script("data", path.name)]


@Table("data", "CMVN statistics", values.STATISTICS, group=FEATURES, by_speaker=True)
def cmvn(experiment: AnyExperiment) -> list[TablePart]:
    path = experiment.directory("data") / "cmvn.scp"
    return [experiment.script("data", path.name)] if experiment.has(path) else []


@Table("online-ivectors", "iVectors", values.MATRIX, group=FEATURES)
def ivectors(experiment: AnyExperiment) -> list[TablePart]:
    if not experiment.inputs.online_ivectors:
        return []
    return [experiment.script("online-ivectors", "ivector_online.scp")]


@Table("spk-vecs", "speaker vector", values.VECTOR, group=FEATURES, by_speaker=True)
def speaker_vectors(experiment: Nnet2Experiment) -> list[TablePart]:
    return experiment.named_table("spk-vecs", "vecs")


@Table("transforms", "transform", values.MATRIX, group=FEATURES, by_speaker=True)
def transforms(experiment: Nnet2Experiment) -> list[TablePart]:
    directory = experiment.transform_directory
    return experiment.numbered(directory, "trans") if directory else []


@Table("transforms", "transform", values.MATRIX, group=FEATURES, by_speaker=True)
def raw_transforms(experiment: Nnet2Experiment) -> list[TablePart]:
    directory = experiment.transform_directory
    return experiment.numbered(directory, "raw_trans") if directory else []


@Table("posteriors", "posteriors", values.PDF_POSTERIORS, group=LABELS)
def posteriors(experiment: Experiment[FrameLabelInputs]) -> list[TablePart]:
    return experiment.named_table("posteriors", "post")


@Table("alignments", "alignment", values.ALIGNMENT, group=LABELS)
def alignments(experiment: ModelExperiment) -> list[TablePart]:
    return experiment.parts("alignments", "ali")


OF_FEATURES = (features, cmvn, ivectors, speaker_vectors, transforms, raw_transforms)
SHARED = (*OF_FEATURES, posteriors, alignments)


def frame_labels(inputs: FrameLabelInputs) -> Table:
    """The table from which each frame gets its pdfs."""
    if not (inputs.posteriors or inputs.alignments):
        raise OptionError("inputs: alignments or posteriors are needed, but neither is given")
    return posteriors if inputs.posteriors else alignments

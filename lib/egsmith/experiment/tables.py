"""Declaring a table and the kind of its values, and the tables that several products read."""

import contextlib
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from egsmith.arrays import Floats, Int32s
from egsmith.errors import DataError, OptionError, UnusableUtteranceError
from egsmith.examples.lengths import LengthRule
from egsmith.experiment.files import (
    AnyExperiment,
    Experiment,
    ModelExperiment,
    Nnet2Experiment,
    TablePart,
)
from egsmith.experiment.inputs import FrameLabelInputs
from egsmith.hmm.paths import HmmPaths
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io import matrices
from egsmith.io.codec import Codec
from egsmith.io.compression import CompressedMatrix
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import Lattice
from egsmith.lattice.paths import check_paths
from egsmith.lattice.state_times import count_frames

T = TypeVar("T")

Shape = tuple[int, int]
"""A value's rows or frames, and its columns or else 0."""


@dataclass(frozen=True)
class ValueKind(Generic[T]):
    codec: Codec[T]
    measure: Callable[[T], Shape]
    """It raises DataError for a value that no product could use."""
    unit: str = ""
    """For labels, whose length must follow their utterance's frames: what the length counts."""
    subsampling: Callable[[LengthRule], int] | None = None
    """For labels with a frame rate of their own: how many of them there are for each output."""
    has_dimension: bool = False
    """Whether all values must have the same columns, which a plan takes from the first."""
    check_ids: Callable[[T, HmmPaths], None] | None = None
    """For values with transition-ids: it raises DataError unless they are a model's."""
    check_pdfs: Callable[[T, int], None] | None = None
    """For values with pdfs: it raises DataError unless they are below a number."""
    largest_over_mean: int = 100
    """How much larger one value in memory may be than the mean value in its file."""
    minutes_per_gb: int = 20
    """A generous time for ingesting the files."""
    is_text: bool = False
    """Whether its files are text as people save it, with a key and any value on each line."""

    @property
    def is_labels(self) -> bool:
        return bool(self.unit)


def measure_matrix(matrix: matrices.StoredMatrix) -> Shape:
    if isinstance(matrix, CompressedMatrix):
        minimum, span = struct.unpack_from("<ff", matrix.data)
        finite = math.isfinite(minimum + span)
    else:
        finite = bool(np.isfinite(matrix).all())
    if not finite:
        raise DataError("has NaN or infinite values")
    return matrix.shape[0], matrix.shape[1]


def measure_vector(vector: Floats) -> Shape:
    return measure_matrix(vector.reshape(min(1, len(vector)), len(vector)))


def _measure_posteriors(posteriors: Posteriors) -> Shape:
    posteriors.check_labels()
    return len(posteriors), 0


def _measure_lattice(lattice: Lattice) -> Shape:
    try:
        return count_frames(lattice), 0
    except UnusableUtteranceError:
        return 0, 0


def _check_lattice(lattice: Lattice, hmms: HmmPaths) -> None:
    with contextlib.suppress(UnusableUtteranceError):
        check_paths(lattice, hmms)


MATRIX = ValueKind(
    matrices.STORED_MATRIX,
    measure_matrix,
    has_dimension=True,
    largest_over_mean=8,
    minutes_per_gb=2,
)
STATISTICS = ValueKind(matrices.DOUBLE_MATRIX, measure_matrix)
VECTOR = ValueKind(matrices.VECTOR, measure_vector, has_dimension=True)
ALIGNMENT: ValueKind[Int32s] = ValueKind(
    matrices.INT_VECTOR,
    lambda alignment: (len(alignment), 0),
    unit="labels",
    check_ids=lambda alignment, hmms: hmms.check_alignment(alignment),
)
PDF_POSTERIORS = ValueKind(
    POSTERIORS, _measure_posteriors, unit="labels", check_pdfs=Posteriors.check_labels
)
LATTICE = ValueKind(
    COMPACT_LATTICE,
    _measure_lattice,
    unit="frames",
    subsampling=lambda rule: rule.lattice_subsampling,
    check_ids=_check_lattice,
)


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
        kind: ValueKind[Any],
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


@Table("data", "features", MATRIX, group=FEATURES)
def features(experiment: AnyExperiment) -> list[TablePart]:
    if not experiment.has(path := experiment.directory("data") / "feats.scp"):
        remedy = "to start from audio, give base-model or feature-config under inputs"
        raise DataError(f"{path}: is needed, but does not exist; {remedy}")
    return [experiment.script("data", path.name)]


@Table("data", "CMVN statistics", STATISTICS, group=FEATURES, by_speaker=True)
def cmvn(experiment: AnyExperiment) -> list[TablePart]:
    path = experiment.directory("data") / "cmvn.scp"
    return [experiment.script("data", path.name)] if experiment.has(path) else []


@Table("online-ivectors", "iVectors", MATRIX, group=FEATURES)
def ivectors(experiment: AnyExperiment) -> list[TablePart]:
    if not experiment.inputs.online_ivectors:
        return []
    return [experiment.script("online-ivectors", "ivector_online.scp")]


@Table("spk-vecs", "speaker vector", VECTOR, group=FEATURES, by_speaker=True)
def speaker_vectors(experiment: Nnet2Experiment) -> list[TablePart]:
    return experiment.named_table("spk-vecs", "vecs")


@Table("transforms", "transform", MATRIX, group=FEATURES, by_speaker=True)
def transforms(experiment: Nnet2Experiment) -> list[TablePart]:
    directory = experiment.transform_directory
    return experiment.numbered(directory, "trans") if directory else []


@Table("transforms", "transform", MATRIX, group=FEATURES, by_speaker=True)
def raw_transforms(experiment: Nnet2Experiment) -> list[TablePart]:
    directory = experiment.transform_directory
    return experiment.numbered(directory, "raw_trans") if directory else []


@Table("posteriors", "posteriors", PDF_POSTERIORS, group=LABELS)
def posteriors(experiment: Experiment[FrameLabelInputs]) -> list[TablePart]:
    return experiment.named_table("posteriors", "post")


@Table("alignments", "alignment", ALIGNMENT, group=LABELS)
def alignments(experiment: ModelExperiment) -> list[TablePart]:
    return experiment.parts("alignments", "ali")


OF_FEATURES = (features, cmvn, ivectors, speaker_vectors, transforms, raw_transforms)
SHARED = (*OF_FEATURES, posteriors, alignments)


def frame_labels(inputs: FrameLabelInputs) -> Table:
    """The table from which each frame gets its pdfs."""
    if not (inputs.posteriors or inputs.alignments):
        raise OptionError("inputs: alignments or posteriors are needed, but neither is given")
    return posteriors if inputs.posteriors else alignments

"""One value in full: its content, and the tracks that draw it."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from egsmith.arrays import Floats, Int32s, Int64s
from egsmith.errors import DataError
from egsmith.hmm.posteriors import Posteriors
from egsmith.hmm.transition_model import read_transition_model
from egsmith.inspection.measures import WithContext
from egsmith.inspection.statistics import Summary
from egsmith.io.matrices import StoredMatrix, dense
from egsmith.io.sparse import SparseMatrix
from egsmith.lattice.compact import LENGTH, SOURCE, TARGET, Lattice
from egsmith.lattice.options import PosteriorOptions
from egsmith.lattice.state_times import FRAMES_LEFT, assign_times
from egsmith.report.timeline import Track, alignment_track, curve, depth_track, heatmap, marks


@dataclass(frozen=True)
class View:
    content: Summary
    tracks: list[Track]
    axis: str = "frame"


@dataclass(frozen=True)
class Scoring:
    """What a derivative needs. `folder` is the archive's, if it is a file."""

    options: PosteriorOptions
    model: str | None
    folder: Path | None


def matrix(value: StoredMatrix, _: Scoring) -> View:
    values = value if isinstance(value, np.ndarray) else dense(value)
    return View({"values": values}, [heatmap("Matrix", values, unit="column", height=260)], "row")


def sparse_matrix(value: SparseMatrix, _: Scoring) -> View:
    entries = sparse_entries(value)
    return View({"entries": entries}, [label_marks("Entries", "column", entries)], "row")


def vector(value: Floats, _: Scoring) -> View:
    return View({"values": value}, [curve("Vector", "", value, height=160)], "element")


def integer_vector(value: Int32s, scoring: Scoring) -> View:
    """The labels could be pdfs or phones already, so only a model that is asked for is applied."""
    if scoring.model is None:
        return View({"alignment": value}, [alignment_track(value, "label")])
    transitions = read_transition_model(scoring.model)
    pdfs = transitions.to_pdfs(value)
    phones = transitions.phones[value]
    tracks = [alignment_track(pdfs, "pdf"), alignment_track(phones, "phone")]
    return View({"alignment": value, "pdfs": pdfs, "phones": phones}, tracks)


def posteriors(value: Posteriors, _: Scoring) -> View:
    return View({"posteriors": value}, [label_marks("Posteriors", "label", value)])


def lattice(value: Lattice, _: Scoring) -> View:
    try:
        depths = lattice_depths(value)
    except DataError:
        return View({}, [])
    return View({"depths": depths}, [dataclasses.replace(depth_track(depths), height=160)])


def lattice_depths(value: Lattice) -> Int64s:
    """The arcs on complete paths that cover each frame, without expanding any epsilons."""
    found = assign_times(value)
    arcs, costs = found.arcs, found.costs
    left = found.states[:, FRAMES_LEFT]
    is_live = (left[arcs[:, [SOURCE, TARGET]]] >= 0).all(axis=1) & np.isfinite(costs).all(axis=1)
    starts = found.num_frames - left[arcs[is_live, SOURCE]]
    opened, closed = (
        np.bincount(times, minlength=found.num_frames + 1)
        for times in (starts, starts + arcs[is_live, LENGTH])
    )
    return np.cumsum(opened - closed)[:-1]


def speaker_content(value: WithContext) -> Summary:
    return {"speaker_vector": value.speaker_vector} if len(value.speaker_vector) else {}


def sparse_entries(held: SparseMatrix) -> Posteriors:
    return Posteriors(held.bounds, held.columns, held.values)


def label_marks(title: str, unit: str, entries: Posteriors) -> Track:
    frames = np.repeat(np.arange(len(entries)), np.diff(entries.bounds))
    return marks(title, unit, frames, entries.labels, height=104)

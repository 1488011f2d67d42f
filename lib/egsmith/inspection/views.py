"""One value in full: its content, and the tracks that draw it."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from egsmith.arrays import Floats, Int32s, Int64s
from egsmith.errors import DataError, located
from egsmith.examples.discriminative.example import DiscriminativeExample
from egsmith.examples.frames.example import FrameExample
from egsmith.examples.nnet3.example import Nnet3Example, NnetIo
from egsmith.hmm.posteriors import Posteriors
from egsmith.hmm.transition_model import read_transition_model
from egsmith.inspection.measures import describe_io, has_valid_context, storage
from egsmith.inspection.tally import Summary
from egsmith.io.matrices import StoredMatrix, dense
from egsmith.io.reader import parse_ints
from egsmith.io.sparse import SparseMatrix
from egsmith.io.text import encode_text, read_text
from egsmith.lattice.compact import LENGTH, SOURCE, TARGET, Lattice
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.options import PosteriorOptions
from egsmith.lattice.state_times import FRAMES_LEFT, assign_times
from egsmith.report import timeline
from egsmith.report.figures import CRITERIA
from egsmith.report.timeline import Curve, Heatmap, Marks, Track

_MOST_PARTS_DRAWN = 12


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
    return View({"values": values}, [Heatmap("Matrix", values, unit="column", height=260)], "row")


def sparse_matrix(value: SparseMatrix, _: Scoring) -> View:
    entries = _entries(value)
    return View({"entries": entries}, [_marks("Entries", "column", entries)], "row")


def vector(value: Floats, _: Scoring) -> View:
    return View({"values": value}, [Curve("Vector", "", value, height=160)], "element")


def integer_vector(value: Int32s, scoring: Scoring) -> View:
    """The labels could be pdfs or phones already, so only a model that is asked for is applied."""
    if scoring.model is None:
        return View({"alignment": value}, [timeline.alignment_track(value, "label")])
    transitions = read_transition_model(scoring.model)
    pdfs, phones = transitions.to_pdfs(value), transitions.phones[value]
    tracks: list[Track] = [
        timeline.alignment_track(pdfs, "pdf"),
        timeline.alignment_track(phones, "phone"),
    ]
    return View({"alignment": value, "pdfs": pdfs, "phones": phones}, tracks)


def posteriors(value: Posteriors, _: Scoring) -> View:
    return View({"posteriors": value}, [_marks("Posteriors", "label", value)])


def lattice(value: Lattice, _: Scoring) -> View:
    try:
        depths = _depths(value)
    except DataError:
        return View({}, [])
    return View({"depths": depths}, [dataclasses.replace(timeline.depth_track(depths), height=160)])


def nnet2_example(value: FrameExample, _: Scoring) -> View:
    content = {"posteriors": value.labels, "features": value.features}
    start = -value.left_context if has_valid_context(value) else 0
    features = Heatmap("Features", value.features, start)
    return View(content | _speaker(value), [features, _marks("Labels", "pdf", value.labels)])


def nnet3_example(value: Nnet3Example, _: Scoring) -> View:
    parts = []
    for io in value.io:
        held = io.matrix
        values = _entries(held) if isinstance(held, SparseMatrix) else dense(held)
        parts.append(describe_io(io.structure) | {"storage": storage(held), "values": values})
    return View({"parts": parts}, list(map(_io_track, value.io[:_MOST_PARTS_DRAWN])))


def discriminative_example(value: DiscriminativeExample, scoring: Scoring) -> View:
    features, depths = dense(value.features), _depths(value.lattice)
    content: Summary = {"features": features, **_speaker(value), "alignment": value.alignment}
    content |= {"depths": depths} | _score(value, scoring)
    labels = (content["pdfs"], "pdf") if "pdfs" in content else (value.alignment, "transition-id")
    tracks: list[Track] = [
        Heatmap("Features", features, -value.left_context),
        timeline.alignment_track(*labels),
        timeline.depth_track(depths),
    ]
    if "derivative" in content:
        name = CRITERIA[scoring.options.criterion]
        tracks.append(timeline.derivative_track(content["derivative"], name))
    return View(content, tracks)


def _score(example: DiscriminativeExample, scoring: Scoring) -> Summary:
    """The derivative at the lattice's own scores, or a note of why there is none."""
    if scoring.model is not None:
        return _derivative(example, scoring.model, scoring)
    cause = "there is no final.mdl beside the archive"
    if scoring.folder is not None and (scoring.folder / "final.mdl").is_file():
        try:
            return _derivative(example, scoring.folder / "final.mdl", scoring)
        except DataError as error:
            cause = str(error)
    return {"note": f"no derivative: {cause}; give a transition model with --model"}


def _derivative(example: DiscriminativeExample, model: str | Path, scoring: Scoring) -> Summary:
    options, transitions = scoring.options, read_transition_model(model)
    listed = scoring.folder and scoring.folder / "info" / "silence.csl"
    if not options.silence_phones and listed and listed.is_file():
        with located(str(listed)):
            phones = parse_ints(encode_text(read_text(listed)).replace(b":", b" ").split())
            options = dataclasses.replace(options, silence_phones=tuple(phones.tolist()))
    with located(str(model)):
        derivative = Criterion(transitions, options).derivative(example.lattice, example.alignment)
    return {
        "model": str(model),
        "pdfs": transitions.pdfs[example.alignment],
        "criterion": options.criterion,
        "silence_phones": np.array(options.silence_phones, int),
        "derivative": derivative.sizes(),
    }


def _depths(value: Lattice) -> Int64s:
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


def _speaker(value: FrameExample | DiscriminativeExample) -> Summary:
    return {"speaker_vector": value.speaker_vector} if len(value.speaker_vector) else {}


def _entries(held: SparseMatrix) -> Posteriors:
    return Posteriors(held.bounds, held.columns, held.values)


def _marks(title: str, unit: str, entries: Posteriors) -> Marks:
    frames = np.repeat(np.arange(len(entries)), np.diff(entries.bounds))
    return Marks(title, unit, frames, entries.labels, height=104)


def _io_track(io: NnetIo) -> Track:
    """Of a merged minibatch, only the first sequence."""
    is_first = io.indexes[:, 0] == io.indexes[0, 0]
    times = io.indexes[:, 1].astype(np.int64)
    if isinstance(io.matrix, SparseMatrix):
        rows = np.repeat(np.arange(len(times)), np.diff(io.matrix.bounds))
        shown = is_first[rows]
        return Marks(io.name[:14], "column", times[rows[shown]], io.matrix.columns[shown])
    times = times[is_first]
    step = int(np.ptp(times)) // max(len(times) - 1, 1) or 1
    values = dense(io.matrix)[is_first][np.argsort(times, kind="stable")]
    return Heatmap(io.name[:14], values, int(times.min()), step)

"""How `inspect` measures and draws discriminative examples, nnet2's and nnet3's."""

import dataclasses
from pathlib import Path

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError, located
from egsmith.examples.discriminative.example import DiscriminativeExample, check_lengths
from egsmith.examples.nnet3.example import IoStructure
from egsmith.examples.nnet3_discriminative.example import (
    DiscriminativeOutput,
    Nnet3DiscriminativeExample,
)
from egsmith.hmm.transition_model import read_transition_model
from egsmith.inspection.measures import add_lattice_depth, add_lattice_size, add_window
from egsmith.inspection.statistics import Summary, TableStatistics
from egsmith.inspection.value_types import ValueType
from egsmith.inspection.views import Scoring, View, lattice_depths, speaker_content
from egsmith.io.matrices import dense
from egsmith.io.reader import parse_ints
from egsmith.io.text import encode_text, read_text
from egsmith.lattice.compact import Lattice
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.state_times import count_frames
from egsmith.products.chain.inspection import summarise_sequences, view_sequences
from egsmith.products.discriminative.format import FORMAT, NNET3_FORMAT
from egsmith.products.discriminative.options import CRITERIA
from egsmith.report import timeline


def _measure(stats: TableStatistics, example: DiscriminativeExample) -> None:
    check_lengths(example.num_frames, count_frames(example.lattice), "lattice")
    add_window(stats, example, example.num_frames, example.features.shape[1])
    stats.spread("weight", example.weight)
    add_lattice_size(stats, example.lattice)
    add_lattice_depth(stats, example.lattice, example.num_frames)


def _view(example: DiscriminativeExample, scoring: Scoring) -> View:
    features = dense(example.features)
    content = {"features": features, **speaker_content(example)}
    content |= _supervision_content(example.lattice, example.alignment, scoring)
    heatmap = timeline.heatmap("Features", features, -example.left_context)
    return View(content, [heatmap, *_supervision_tracks(content)])


def _measure_nnet3(stats: TableStatistics, example: Nnet3DiscriminativeExample) -> None:
    inputs = tuple(io.structure for io in example.inputs)
    stats.structures[inputs, tuple(map(_structure, example.outputs))] += 1
    for output in example.outputs:
        supervision = output.supervision
        stats.add("frames", supervision.num_frames)
        stats.spread("length", supervision.frames_per_sequence, supervision.num_sequences)
        stats.spread("sequences", supervision.num_sequences)
        stats.spread("weight", supervision.weight)
        add_lattice_size(stats, supervision.lattice)
        add_lattice_depth(stats, supervision.lattice, supervision.num_frames)


def _structure(output: DiscriminativeOutput) -> IoStructure:
    """A record does not say how many pdfs there are, so the dimension is 0."""
    return IoStructure(output.name, 0, output.indexes.tobytes())


def _view_nnet3(example: Nnet3DiscriminativeExample, scoring: Scoring) -> View:
    """Of a merged minibatch, only the first sequence is drawn."""
    outputs = []
    for output in example.outputs:
        supervision, start, step = output.supervision, output.first_time, output.frame_stride
        content = _supervision_content(supervision.lattice, supervision.alignment, scoring)
        tracks = _supervision_tracks(content, supervision.frames_per_sequence, start, step)
        outputs.append((output, _structure(output), View(content, tracks)))
    printed = [name for *_, view in outputs for name in view.content]
    return view_sequences(example.inputs, outputs, [*dict.fromkeys(printed), "deriv_weights"])


def _supervision_content(lattice: Lattice, alignment: Int32s, scoring: Scoring) -> Summary:
    content = {"alignment": alignment, "depths": lattice_depths(lattice)}
    return content | _score(lattice, alignment, scoring)


def _supervision_tracks(
    content: Summary, frames: int | None = None, start: int = 0, step: int = 1
) -> list[timeline.Track]:
    """The first `frames` frames, or all. Frame f is drawn at the times from `start + f * step`."""
    unit = "pdf" if "pdfs" in content else "transition-id"
    labels = content["pdfs" if "pdfs" in content else "alignment"]
    tracks = [
        timeline.alignment_track(labels[:frames], unit, start, step),
        timeline.depth_track(content["depths"][:frames], start, step),
    ]
    if "derivative" in content:
        name = CRITERIA[content["criterion"]]
        tracks.append(timeline.derivative_track(content["derivative"][:frames], name, start, step))
    return tracks


def _score(lattice: Lattice, alignment: Int32s, scoring: Scoring) -> Summary:
    """The derivative at the lattice's own scores, or a note of why there is none."""
    if scoring.model is not None:
        return _derivative(lattice, alignment, scoring.model, scoring)
    cause = "there is no final.mdl beside the archive"
    if scoring.folder is not None and (scoring.folder / "final.mdl").is_file():
        try:
            return _derivative(lattice, alignment, scoring.folder / "final.mdl", scoring)
        except DataError as error:
            cause = str(error)
    return {"note": f"no derivative: {cause}; give a transition model with --model"}


def _derivative(
    lattice: Lattice, alignment: Int32s, model: str | Path, scoring: Scoring
) -> Summary:
    transitions = read_transition_model(model)
    options = scoring.options
    listed = scoring.folder and scoring.folder / "info" / "silence.csl"
    if not options.silence_phones and listed and listed.is_file():
        with located(str(listed)):
            phones = parse_ints(encode_text(read_text(listed)).replace(b":", b" ").split())
            options = dataclasses.replace(options, silence_phones=tuple(phones.tolist()))
    with located(str(model)):
        derivative = Criterion(transitions, options).derivative(lattice, alignment)
    return {
        "model": str(model),
        "pdfs": transitions.pdfs[alignment],
        "criterion": options.criterion,
        "silence_phones": np.array(options.silence_phones, int),
        "derivative": derivative.sizes(),
    }


VALUE_TYPE = ValueType(FORMAT.name, FORMAT.plural, FORMAT.codec, _measure, _view)
NNET3_VALUE_TYPE = ValueType(
    NNET3_FORMAT.name,
    NNET3_FORMAT.plural,
    NNET3_FORMAT.codec,
    _measure_nnet3,
    _view_nnet3,
    summarise=summarise_sequences,
)

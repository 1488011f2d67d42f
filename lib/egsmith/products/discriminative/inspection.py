"""How `inspect` measures and draws discriminative examples."""

import dataclasses
from pathlib import Path

import numpy as np

from egsmith.errors import DataError, located
from egsmith.examples.discriminative.example import DiscriminativeExample, check_lengths
from egsmith.hmm.transition_model import read_transition_model
from egsmith.inspection.measures import add_lattice_depth, add_lattice_size, add_window
from egsmith.inspection.statistics import Summary, TableStatistics
from egsmith.inspection.value_types import ValueType
from egsmith.inspection.views import Scoring, View, lattice_depths, speaker_content
from egsmith.io.matrices import dense
from egsmith.io.reader import parse_ints
from egsmith.io.text import encode_text, read_text
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.state_times import count_frames
from egsmith.products.discriminative.format import FORMAT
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
    depths = lattice_depths(example.lattice)
    content = {"features": features, **speaker_content(example), "alignment": example.alignment}
    content |= {"depths": depths} | _score(example, scoring)
    unit = "pdf" if "pdfs" in content else "transition-id"
    tracks = [
        timeline.heatmap("Features", features, -example.left_context),
        timeline.alignment_track(content.get("pdfs", example.alignment), unit),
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
    transitions = read_transition_model(model)
    options = scoring.options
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


VALUE_TYPE = ValueType(FORMAT.name, FORMAT.plural, FORMAT.codec, _measure, _view)

"""What each kind of value adds to a table's summary."""

import numpy as np

from egsmith.arrays import Floats, Int32s
from egsmith.errors import DataError
from egsmith.examples.discriminative.example import DiscriminativeExample, check_lengths
from egsmith.examples.frames.example import FrameExample
from egsmith.examples.frames.records import ExampleRecords
from egsmith.examples.nnet3.codec import lay_out
from egsmith.examples.nnet3.example import GeneralMatrix, IoStructure, Nnet3Example, Structure
from egsmith.examples.nnet3.merging import group_by_structure
from egsmith.hmm.posteriors import Posteriors
from egsmith.inspection.tally import Summary, Tally
from egsmith.io.blocks import RecordBlock
from egsmith.io.compression import CompressedMatrix
from egsmith.io.sparse import SparseMatrix
from egsmith.lattice.compact import FINAL, TARGET, Lattice
from egsmith.lattice.state_times import count_frames

_BAD_CONTEXT = "the left context does not fit the input frames"


def has_valid_context(value: FrameExample | DiscriminativeExample) -> bool:
    """Kaldi's randomizer of 2014 left the context of its examples unset."""
    return value.left_context >= 0 and value.right_context >= 0


def storage(matrix: GeneralMatrix) -> str:
    if isinstance(matrix, CompressedMatrix):
        return "compressed"
    return "sparse" if isinstance(matrix, SparseMatrix) else matrix.dtype.name


def matrix(tally: Tally, value: GeneralMatrix) -> None:
    _add_frames(tally, len(value))
    if len(value):
        tally.spread("dimension", value.shape[1])
    tally.classify("storage", storage(value))


def vector(tally: Tally, value: Floats) -> None:
    tally.spread("dimension", len(value))
    tally.classify("storage", storage(value))


def integer_vector(tally: Tally, value: Int32s) -> None:
    _add_frames(tally, len(value))
    tally.spread_all("labels", value)


def posteriors(tally: Tally, value: Posteriors) -> None:
    _add_frames(tally, len(value))
    tally.spread_all("labels", value.labels)
    tally.spread_all("labels_per_frame", np.diff(value.bounds))
    with np.errstate(invalid="ignore"):
        tally.add("total_weight", float(value.weights.sum(dtype=float)))


def lattice(tally: Tally, value: Lattice) -> None:
    """A lattice without times, such as one of words only, is counted but not refused."""
    try:
        frames = count_frames(value)
    except DataError as error:
        _add_size(tally, value)
        is_timeless = len(value.arcs) and not len(value.transition_ids)
        tally.classify("unusable", "the lattice has no alignments" if is_timeless else str(error))
    else:
        _add_frames(tally, frames)
        _add_size(tally, value)
        _add_depth(tally, value, frames)


def discriminative_example(tally: Tally, value: DiscriminativeExample) -> None:
    check_lengths(value.num_frames, count_frames(value.lattice), "lattice")
    _add_window(tally, value, value.num_frames, value.features)
    tally.spread("weight", value.weight)
    _add_size(tally, value.lattice)
    _add_depth(tally, value.lattice, value.num_frames)


def nnet2_example(tally: Tally, value: FrameExample) -> None:
    _add_window(tally, value, len(value.labels), value.input_frames)
    tally.spread_all("labels", value.labels.labels)


def nnet2_block(tally: Tally, block: RecordBlock) -> None:
    records = ExampleRecords.of(block)
    layouts = records.layouts
    frames, left = layouts["frames"], layouts["left_context"]
    tally.add("frames", int(frames.sum()))
    tally.spread_all("length", frames)
    tally.spread_all("dimension", layouts["columns"])
    tally.spread_all("speaker_dimension", layouts["speaker_dim"])
    right = layouts["rows"].astype(np.int64) - left - frames
    fits = (left >= 0) & (right >= 0)
    tally.spread_all("left_context", left[fits])
    tally.spread_all("right_context", right[fits])
    if not fits.all():
        tally.classify("unusable", _BAD_CONTEXT, int(np.count_nonzero(~fits)))
    tally.spread_all("labels", records.labels().labels)


def nnet3_example(tally: Tally, value: Nnet3Example) -> None:
    tally.structures[value.structure] += 1


def nnet3_block(tally: Tally, block: RecordBlock) -> None:
    for structure, records in group_by_structure(lay_out(block)).items():
        tally.structures[structure] += len(records)


def summarise(tally: Tally) -> Summary:
    """All of a table's figures. Those of nnet3 examples follow from their structures."""
    listed = []
    for structure, count in tally.structures.most_common():
        parts = _add_structure(tally, structure, count)
        listed.append({"count": count, "parts": parts})
    return tally.summary() | ({"structures": listed} if listed else {})


def describe_io(io: IoStructure) -> Summary:
    numbers, times = io.indexes[:, 0], io.indexes[:, 1]
    return {
        "name": io.name,
        "rows": len(times),
        "dimension": io.dim,
        "first_time": int(times.min()),
        "last_time": int(times.max()),
        "sequences": int(numbers.max()) + 1,
    }


def _add_structure(tally: Tally, structure: Structure, count: int) -> list[Summary]:
    parts = list(map(describe_io, structure))
    given = next((part for part in parts if part["name"] == "input"), None)
    output = next((part for part in parts if part["name"].startswith("output")), None)
    if output:
        tally.add("frames", output["rows"] * count)
        tally.spread("length", output["rows"], count)
    if given:
        tally.spread("dimension", given["dimension"], count)
    if given and output:
        tally.spread("left_context", output["first_time"] - given["first_time"], count)
        tally.spread("right_context", given["last_time"] - output["last_time"], count)
    return parts


def _add_frames(tally: Tally, frames: int) -> None:
    tally.add("frames", frames)
    tally.spread("length", frames)


def _add_window(
    tally: Tally, value: FrameExample | DiscriminativeExample, frames: int, rows: GeneralMatrix
) -> None:
    _add_frames(tally, frames)
    tally.spread("dimension", rows.shape[1])
    tally.spread("speaker_dimension", len(value.speaker_vector))
    if has_valid_context(value):
        tally.spread("left_context", value.left_context)
        tally.spread("right_context", value.right_context)
    else:
        tally.classify("unusable", _BAD_CONTEXT)


def _add_size(tally: Tally, value: Lattice) -> None:
    tally.add("states", value.num_states)
    tally.add("arcs", int(np.count_nonzero(value.arcs[:, TARGET] != FINAL)))


def _add_depth(tally: Tally, value: Lattice, frames: int) -> None:
    """Arcs a frame. Weighted by frames, the mean is that of Kaldi's `lattice-depth`."""
    tally.spread("lattice_depth", len(value.transition_ids) / frames, frames)

"""How `inspect` measures and draws chain examples, and supervisions on their own."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.examples.chain import layout
from egsmith.examples.chain.codec import SUPERVISION, lay_out
from egsmith.examples.chain.example import ChainExample, ChainOutput, Supervision
from egsmith.examples.chain.label_shares import label_shares
from egsmith.examples.nnet3.example import IoStructure
from egsmith.examples.nnet3.layout import COLUMNS
from egsmith.examples.nnet3.merging import group_by_structure
from egsmith.fst.acceptor import Acceptor
from egsmith.inspection.printing import Listing, value_lines
from egsmith.inspection.statistics import Summary, TableStatistics
from egsmith.inspection.value_types import ValueType
from egsmith.inspection.views import Scoring, View
from egsmith.io.blocks import RecordBlock
from egsmith.products.chain.drawing import pdf_shares, share_tracks
from egsmith.products.chain.format import FORMAT
from egsmith.products.nnet3.inspection import (
    MOST_PARTS_DRAWN,
    describe_part,
    part_content,
    part_heading,
    part_lines,
    part_track,
    structure_lines,
)
from egsmith.report.canvas import ORANGE
from egsmith.report.timeline import curve
from egsmith.report.wording import counted

_MOST_GRAPHS_PRINTED = 4


class _Sizes(NamedTuple):
    """Of one supervision. `length` is of each sequence, and the graphs are counted together."""

    sequences: int
    length: int
    label_dim: int
    is_constrained: bool
    states: int
    arcs: int


def _add_sizes(stats: TableStatistics, sizes: _Sizes, weight: float) -> None:
    frames = sizes.sequences * sizes.length
    stats.add("frames", frames)
    stats.spread("length", sizes.length, sizes.sequences)
    stats.spread("sequences", sizes.sequences)
    stats.classify("form", "constrained" if sizes.is_constrained else "unconstrained")
    stats.spread("weight", weight)
    stats.add("states", sizes.states)
    stats.add("arcs", sizes.arcs)
    stats.spread("arcs_per_frame", sizes.arcs / frames, frames)
    stats.spread("output_dimension", sizes.label_dim)


def _measure_supervision(stats: TableStatistics, value: Supervision) -> None:
    sizes = _Sizes(
        value.num_sequences,
        value.frames_per_sequence,
        value.label_dim,
        value.is_constrained,
        states=sum(graph.num_states for graph in value.graphs),
        arcs=sum(graph.num_arcs for graph in value.graphs),
    )
    _add_sizes(stats, sizes, value.weight)


def _measure(stats: TableStatistics, example: ChainExample) -> None:
    inputs = tuple(io.structure for io in example.inputs)
    stats.structures[inputs, tuple(map(_structure, example.outputs))] += 1
    for output in example.outputs:
        _measure_supervision(stats, output.supervision)


def _structure(output: ChainOutput) -> IoStructure:
    return IoStructure(output.name, output.supervision.label_dim, output.indexes.tobytes())


def _measure_block(stats: TableStatistics, block: RecordBlock) -> None:
    laid = lay_out(block)
    num_inputs = np.bincount(laid.owners()[~laid.is_output()])
    for structure, records in group_by_structure(laid).items():
        for count, times in zip(*np.unique(num_inputs[records], return_counts=True), strict=True):
            stats.structures[structure[:count], structure[count:]] += int(times)
    outputs, graphs = laid.outputs(), laid.graph_table()
    firsts = np.searchsorted(graphs[:, layout.OUTPUT], outputs)
    columns = [layout.SEQUENCES, layout.FRAMES, COLUMNS, layout.IS_CONSTRAINED]
    totals = np.add.reduceat(graphs[:, [layout.STATES, layout.ARCS]], firsts)
    rows = np.hstack([laid.ios[outputs][:, columns], totals])
    for row, weight in zip(rows.tolist(), laid.weights(outputs).tolist(), strict=True):
        _add_sizes(stats, _Sizes(*row), weight)


def summarise_sequences(stats: TableStatistics) -> Summary:
    listed = []
    for (inputs, outputs), count in stats.structures.most_common():
        parts = list(map(describe_part, inputs + outputs))
        _add_frame_rate_and_context(stats, parts[: len(inputs)], parts[len(inputs)], count)
        listed.append({"count": count, "parts": parts})
    return stats.summary() | ({"structures": Listing(listed, structure_lines)} if listed else {})


def _add_frame_rate_and_context(
    stats: TableStatistics, inputs: list[Summary], output: Summary, count: int
) -> None:
    """A supervised frame covers the input frames up to the next, so those are not context."""
    length = output["rows"] // output["sequences"]
    stride = (output["last_time"] - output["first_time"]) // (length - 1)
    stats.spread("frame_subsampling_factor", stride, count)
    if given := next((part for part in inputs if part["name"] == "input"), None):
        stats.spread("dimension", given["dimension"], count)
        stats.spread("left_context", output["first_time"] - given["first_time"], count)
        stats.spread("right_context", given["last_time"] - output["last_time"] - stride + 1, count)


def _view(example: ChainExample, _: Scoring) -> View:
    parts = list(map(part_content, example.inputs))
    tracks = list(map(part_track, example.inputs))
    for output in example.outputs:
        start, step, weights = output.first_time, output.frame_stride, output.deriv_weights
        view = _view_graphs(output.supervision, "pdf", start, step)
        parts.append(describe_part(_structure(output)) | view.content | {"deriv_weights": weights})
        tracks += view.tracks
        if len(weights):
            first = weights[:: output.supervision.num_sequences]
            tracks.append(curve("Derivative", "weight", first, ORANGE, start=start, step=step))
    return View({"parts": Listing(parts, _part_lines)}, tracks[:MOST_PARTS_DRAWN])


def _view_supervision(value: Supervision, _: Scoring) -> View:
    """Its labels may be transition-ids, so they are shown as they are."""
    return _view_graphs(value, "label", 0, 1)


def _view_graphs(value: Supervision, unit: str, start: int, step: int) -> View:
    content: Summary = {"graphs": Listing(list(map(_graph_content, value.graphs)), _graph_lines)}
    if value.alignment_pdfs is not None:
        content["alignment_pdfs"] = value.alignment_pdfs
    try:
        shares = pdf_shares(value) if unit == "pdf" else label_shares(value)
    except UnusableUtteranceError as error:
        return View(content | {"note": f"its {unit}s are not listed by frame: {error}"}, [])
    except DataError as error:
        return View(content | {"unusable": str(error)}, [])
    content[f"{unit}_shares"] = Listing(shares.to_lists(), _share_lines)
    return View(content, share_tracks(shares, unit, start, step))


def _share_lines(frames: list[list[tuple[int, float]]]) -> Iterator[str]:
    """All the shares of an unconstrained chunk would fill screens."""
    yield "largest on each frame:"
    largest = [max(frame, key=lambda entry: entry[1])[0] for frame in frames]
    yield from _indented(value_lines(np.array(largest)))
    yield "number on each frame:"
    yield from _indented(value_lines(np.array(list(map(len, frames)))))


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _graph_content(graph: Acceptor) -> Summary:
    finals = np.flatnonzero(np.isfinite(graph.finals))
    return {
        "states": graph.num_states,
        "start": graph.start,
        "arcs": graph.to_arcs(),
        "finals": list(zip(finals.tolist(), graph.finals[finals].tolist(), strict=True)),
    }


def _graph_lines(graphs: list[Summary]) -> Iterator[str]:
    for graph in graphs[:_MOST_GRAPHS_PRINTED]:
        yield f"{counted(graph['states'], 'state')} and {counted(len(graph['arcs']), 'arc')}"
    if len(graphs) > _MOST_GRAPHS_PRINTED:
        yield f"and {len(graphs) - _MOST_GRAPHS_PRINTED:,} more, which --json lists"


def _part_lines(parts: list[Summary]) -> Iterator[str]:
    for part in parts:
        if "values" in part:
            yield from part_lines([part])
            continue
        yield part_heading(part)
        for name in ("graphs", "pdf_shares", "alignment_pdfs", "deriv_weights", "note", "unusable"):
            if name in part:
                yield f"  {name.replace('_', ' ')}:"
                yield from _indented(_indented(value_lines(part[name])))


VALUE_TYPE = ValueType(
    FORMAT.name, FORMAT.plural, FORMAT.codec, _measure, _view, _measure_block, summarise_sequences
)
RELATED_TYPES = {
    b"<Supervision>": ValueType(
        "chain supervision",
        "chain supervisions",
        SUPERVISION,
        _measure_supervision,
        _view_supervision,
    )
}

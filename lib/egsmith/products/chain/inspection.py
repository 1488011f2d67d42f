"""How `inspect` measures and draws chain examples, and supervisions on their own."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.examples.chain import layout
from egsmith.examples.chain.codec import SUPERVISION, lay_out
from egsmith.examples.chain.example import ChainExample, ChainOutput, Supervision
from egsmith.examples.chain.label_shares import label_shares
from egsmith.examples.nnet3.example import IoStructure, NnetIo
from egsmith.examples.nnet3.layout import COLUMNS
from egsmith.examples.nnet3.merging import group_by_structure
from egsmith.examples.nnet3_discriminative.example import DiscriminativeOutput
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
_PRINTED = ("graphs", "pdf_shares", "alignment_pdfs", "deriv_weights", "note", "unusable")


def _add_sizes(
    stats: TableStatistics, sizes: Sequence[int], is_constrained: bool, weight: float
) -> None:
    """Of one supervision. The length is of each sequence, and the graphs are counted together."""
    sequences, length, label_dim, states, arcs = sizes
    frames = sequences * length
    stats.add("frames", frames)
    stats.spread("length", length, sequences)
    stats.spread("sequences", sequences)
    stats.classify("form", "constrained" if is_constrained else "unconstrained")
    stats.spread("weight", weight)
    stats.add("states", states)
    stats.add("arcs", arcs)
    stats.spread("arcs_per_frame", arcs / frames, frames)
    stats.spread("output_dimension", label_dim)


def _measure_supervision(stats: TableStatistics, value: Supervision) -> None:
    states = sum(graph.num_states for graph in value.graphs)
    arcs = sum(graph.num_arcs for graph in value.graphs)
    sizes = (value.num_sequences, value.frames_per_sequence, value.label_dim, states, arcs)
    _add_sizes(stats, sizes, value.is_constrained, value.weight)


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
    columns = [layout.IS_CONSTRAINED, layout.SEQUENCES, layout.FRAMES, COLUMNS]
    totals = np.add.reduceat(graphs[:, [layout.STATES, layout.ARCS]], firsts)
    rows = np.hstack([laid.ios[outputs][:, columns], totals])
    for row, weight in zip(rows.tolist(), laid.weights(outputs).tolist(), strict=True):
        _add_sizes(stats, row[1:], row[0], weight)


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


def view_sequences(
    inputs: Sequence[NnetIo],
    outputs: Iterable[tuple[ChainOutput | DiscriminativeOutput, IoStructure, View]],
    printed: Sequence[str],
) -> View:
    """Each output comes with the view of its supervision, of whose content these are `printed`."""
    parts, tracks = list(map(part_content, inputs)), list(map(part_track, inputs))
    for output, structure, view in outputs:
        start, step, weights = output.first_time, output.frame_stride, output.deriv_weights
        parts.append(describe_part(structure) | view.content | {"deriv_weights": weights})
        tracks += view.tracks
        if len(weights):
            first = weights[:: output.supervision.num_sequences]
            tracks.append(curve("Derivative", "weight", first, ORANGE, start=start, step=step))

    def lines(parts: list[Summary]) -> Iterator[str]:
        yield from part_lines(parts[: len(inputs)])
        for part in parts[len(inputs) :]:
            yield part_heading(part)
            for name in (name for name in printed if name in part):
                yield f"  {name.replace('_', ' ')}:"
                yield from _indented(_indented(value_lines(part[name])))

    return View({"parts": Listing(parts, lines)}, tracks[:MOST_PARTS_DRAWN])


def _view(example: ChainExample, _: Scoring) -> View:
    outputs = []
    for output in example.outputs:
        view = _view_graphs(output.supervision, "pdf", output.first_time, output.frame_stride)
        outputs.append((output, _structure(output), view))
    return view_sequences(example.inputs, outputs, _PRINTED)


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

"""How `inspect` measures and draws nnet3 examples. All figures follow from their structures."""

from collections.abc import Iterator

import numpy as np

from egsmith.examples.nnet3.codec import lay_out
from egsmith.examples.nnet3.example import IoStructure, Nnet3Example, NnetIo
from egsmith.examples.nnet3.merging import group_by_structure
from egsmith.inspection.measures import storage
from egsmith.inspection.printing import Listing, value_lines
from egsmith.inspection.statistics import Summary, TableStatistics
from egsmith.inspection.value_types import ValueType
from egsmith.inspection.views import Scoring, View, sparse_entries
from egsmith.io.blocks import RecordBlock
from egsmith.io.matrices import dense
from egsmith.io.sparse import SparseMatrix
from egsmith.products.nnet3.format import FORMAT
from egsmith.report.timeline import Track, heatmap, marks
from egsmith.report.wording import counted

MOST_PARTS_DRAWN = 12
_MOST_STRUCTURES_PRINTED = 10


def _measure(stats: TableStatistics, example: Nnet3Example) -> None:
    stats.structures[example.structure] += 1


def _measure_block(stats: TableStatistics, block: RecordBlock) -> None:
    for structure, records in group_by_structure(lay_out(block)).items():
        stats.structures[structure] += len(records)


def _summarise(stats: TableStatistics) -> Summary:
    listed = []
    for structure, count in stats.structures.most_common():
        parts = list(map(describe_part, structure))
        _add_parts(stats, parts, count)
        listed.append({"count": count, "parts": parts})
    return stats.summary() | ({"structures": Listing(listed, structure_lines)} if listed else {})


def describe_part(io: IoStructure) -> Summary:
    times = io.indexes[:, 1]
    return {
        "name": io.name,
        "rows": len(times),
        "dimension": io.dim,
        "first_time": int(times.min()),
        "last_time": int(times.max()),
        "sequences": int(io.indexes[:, 0].max()) + 1,
    }


def _add_parts(stats: TableStatistics, parts: list[Summary], count: int) -> None:
    given = next((part for part in parts if part["name"] == "input"), None)
    output = next((part for part in parts if part["name"].startswith("output")), None)
    if output:
        stats.add("frames", output["rows"] * count)
        stats.spread("length", output["rows"], count)
    if given:
        stats.spread("dimension", given["dimension"], count)
    if given and output:
        stats.spread("left_context", output["first_time"] - given["first_time"], count)
        stats.spread("right_context", given["last_time"] - output["last_time"], count)


def _view(example: Nnet3Example, _: Scoring) -> View:
    parts = list(map(part_content, example.io))
    tracks = list(map(part_track, example.io[:MOST_PARTS_DRAWN]))
    return View({"parts": Listing(parts, part_lines)}, tracks)


def part_content(io: NnetIo) -> Summary:
    matrix = io.matrix
    values = sparse_entries(matrix) if isinstance(matrix, SparseMatrix) else dense(matrix)
    return describe_part(io.structure) | {"storage": storage(matrix), "values": values}


def part_track(io: NnetIo) -> Track:
    """Of a merged minibatch, only the first sequence."""
    is_first = io.indexes[:, 0] == io.indexes[0, 0]
    times = io.indexes[:, 1].astype(np.int64)
    if isinstance(io.matrix, SparseMatrix):
        rows = io.matrix.rows()
        shown = is_first[rows]
        return marks(io.name[:14], "column", times[rows[shown]], io.matrix.columns[shown])
    times = times[is_first]
    step = int(np.ptp(times)) // max(len(times) - 1, 1) or 1
    values = dense(io.matrix)[is_first][np.argsort(times, kind="stable")]
    return heatmap(io.name[:14], values, int(times.min()), step)


def structure_lines(structures: list[Summary]) -> Iterator[str]:
    for structure in structures[:_MOST_STRUCTURES_PRINTED]:
        yield f"{counted(structure['count'], 'example')}:"
        yield from (f"  {part_heading(part)}" for part in structure["parts"])
    if len(structures) > _MOST_STRUCTURES_PRINTED:
        yield f"and {len(structures) - _MOST_STRUCTURES_PRINTED:,} more, which --json lists"


def part_lines(parts: list[Summary]) -> Iterator[str]:
    for part in parts:
        yield part_heading(part)
        yield from value_lines(part["values"])


def part_heading(part: Summary) -> str:
    size = "{rows} x {dimension}" if part["dimension"] else "{rows} rows"
    text = ("{name}: " + size + ", t = {first_time} to {last_time}").format_map(part)
    return text + (f", {part['sequences']} sequences" if part["sequences"] > 1 else "")


VALUE_TYPE = ValueType(
    FORMAT.name, FORMAT.plural, FORMAT.codec, _measure, _view, _measure_block, _summarise
)

"""Cutting, normalizing and encoding all of an utterance's chunks in one kernel.

The stages are those of `ChunkCutter`. An utterance of which it would drop a chunk is left to it,
since it also tells why.
"""

import numpy as np

from egsmith.arrays import Bytes, Int32s, Int64s
from egsmith.examples.chain import wire
from egsmith.examples.chain.cutting import CuttingTables, chunk_graph
from egsmith.examples.chain.frames import TimedGraph, find_times, random_labels
from egsmith.examples.chain.normalization import all_paths, best_paths
from egsmith.examples.chain.unconstrained import SelfLoops, unconstrained
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.compact import most_bytes, pack_graph
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import put, put_field
from egsmith.jit.growing import grown
from egsmith.jit.unaligned import store_float32, store_int32

# Covers the tokens and numbers around a graph.
_FIXED_BYTES = 192
_USUAL_BYTES_PER_FRAME = 96


@kernel
def cut_constrained(
    graph: Acceptor, ranges: Int64s, tables: CuttingTables, bounds: Int64s
) -> Bytes:
    """The `data` of `EncodedSupervisions`, or none. `bounds` is (chunks + 1,), and is filled."""
    firsts, last = find_times(graph)
    data = np.empty(_USUAL_BYTES_PER_FRAME * max(last, 0), np.uint8)
    bounds[0] = 0
    for number in range(len(ranges)):
        first, frames = ranges[number, 0], ranges[number, 1]
        if not 0 <= first < first + frames <= last:
            return data[:0]
        chunk = chunk_graph(TimedGraph(graph, firsts), first, frames, np.bool_(False))  # type: ignore[arg-type]
        budget = np.full(1, tables.normalizing_steps, np.int64)
        chunk = best_paths(chunk, tables.normalization, budget)
        if budget[0] < 0 or not _has_sound_costs(chunk):
            return data[:0]
        needed = bounds[number] + _FIXED_BYTES + most_bytes(len(chunk.finals), len(chunk.labels))
        if needed > len(data):
            data = grown(data, needed)
        position = _put_heading(data, bounds[number], frames, tables.label_dim)
        position = put(data, position, wire.CONSTRAINED)
        position += pack_graph(chunk, data[position:])
        bounds[number + 1] = put(data, position, wire.SUPERVISION_END)
    return data[: bounds[len(ranges)]]


@kernel
def cut_unconstrained(
    graph: Acceptor,
    ranges: Int64s,
    tables: CuttingTables,
    loops: SelfLoops,
    path_keys: Int64s,
    bounds: Int64s,
) -> Bytes:
    """`cut_constrained` for a graph of transition-ids. `path_keys` choose the `alignment_pdfs`."""
    firsts, last = find_times(graph)
    data = np.empty(_USUAL_BYTES_PER_FRAME * max(last, 0), np.uint8)
    bounds[0] = 0
    for number in range(len(ranges)):
        first, frames = ranges[number, 0], ranges[number, 1]
        if not 0 <= first < first + frames <= last:
            return data[:0]
        chunk = chunk_graph(TimedGraph(graph, firsts), first, frames, np.bool_(False))  # type: ignore[arg-type]
        path = random_labels(chunk, frames, path_keys[number])
        budget = np.full(1, tables.freeing_steps, np.int64)
        chunk = unconstrained(chunk, loops, budget)
        if budget[0] < 0:
            return data[:0]
        budget[0] = tables.normalizing_steps
        chunk = all_paths(chunk, tables.normalization, budget)
        is_small = frames * len(chunk.finals) <= tables.most_cells
        if budget[0] < 0 or not is_small or not _has_sound_costs(chunk):
            return data[:0]
        needed = (
            bounds[number]
            + _FIXED_BYTES
            + most_bytes(len(chunk.finals), len(chunk.labels))
            + 4 * frames
        )
        if needed > len(data):
            data = grown(data, needed)
        position = _put_heading(data, bounds[number], frames, tables.label_dim)
        position = put(data, position, wire.UNCONSTRAINED)
        position += pack_graph(chunk, data[position:])
        position = put(data, position, wire.UNCONSTRAINED_END)
        position = _put_pdfs(data, position, path, loops.pdfs)
        bounds[number + 1] = put(data, position, wire.SUPERVISION_END)
    return data[: bounds[len(ranges)]]


@inline_kernel
def _has_sound_costs(graph: Acceptor) -> bool:
    """Whether it has states, and no sum has overflowed into a cost that `Supervision` refuses."""
    is_sound = len(graph.finals) > 0
    for cost in graph.costs:
        is_sound &= cost > -np.inf
    for cost in graph.finals:
        is_sound &= cost > -np.inf
    return is_sound


@inline_kernel
def _put_heading(data: Bytes, position: int, frames: int, label_dim: int) -> int:
    position = put(data, position, wire.BEFORE_WEIGHT)
    store_float32(data, position, 1.0)
    position = put_field(data, position + 4, wire.BEFORE_SEQUENCES, 1)
    position = put_field(data, position, wire.BEFORE_FRAMES, frames)
    return put_field(data, position, wire.BEFORE_LABEL_DIM, label_dim)


@inline_kernel
def _put_pdfs(data: Bytes, position: int, path: Int32s, pdfs: Int32s) -> int:
    position = put_field(data, position, wire.BEFORE_PDFS, len(path))
    for frame in range(len(path)):
        store_int32(data, position + 4 * frame, pdfs[path[frame]])
    return position + 4 * len(path)

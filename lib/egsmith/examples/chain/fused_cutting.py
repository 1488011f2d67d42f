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
from egsmith.jit.growing import grown

_USUAL_BYTES_PER_FRAME = 96


@kernel
def cut_constrained(
    graph: Acceptor, ranges: Int64s, tables: CuttingTables, bounds: Int64s
) -> Bytes:
    """Each chunk's binary `<Supervision>`, or no bytes if the utterance is left to `ChunkCutter`.

    `graph` is the utterance's supervision. `ranges` is chunks x 2: the first supervised frame, and
    the number of frames. `bounds` is (chunks + 1,), and is filled so that chunk i's bytes run from
    `bounds[i]` to `bounds[i + 1]`.
    """
    no_pdfs = np.empty(0, np.int32)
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
        shape = 1, frames, tables.label_dim
        data, bounds[number + 1] = _append(data, bounds[number], chunk, shape, no_pdfs)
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
        pdfs = random_labels(chunk, frames, path_keys[number])
        for frame in range(frames):
            pdfs[frame] = loops.pdfs[pdfs[frame]]
        budget = np.full(1, tables.freeing_steps, np.int64)
        chunk = unconstrained(chunk, loops, budget)
        if budget[0] < 0:
            return data[:0]
        budget[0] = tables.normalizing_steps
        chunk = all_paths(chunk, tables.normalization, budget)
        is_small = frames * len(chunk.finals) <= tables.most_cells
        if budget[0] < 0 or not is_small or not _has_sound_costs(chunk):
            return data[:0]
        shape = 1, frames, tables.label_dim
        data, bounds[number + 1] = _append(data, bounds[number], chunk, shape, pdfs)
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
def _append(
    data: Bytes, position: int, graph: Acceptor, shape: tuple[int, int, int], pdfs: Int32s
) -> tuple[Bytes, int]:
    """`data` or a larger copy, with one supervision written at `position`, and the end of that.

    `shape` is its sequences, frames and labels. Only an unconstrained chunk has `pdfs`.
    """
    needed = position + wire.MOST_FRAMING_BYTES + 4 * len(pdfs)
    needed += most_bytes(len(graph.finals), len(graph.labels))
    if needed > len(data):
        data = grown(data, needed)
    is_constrained = len(pdfs) == 0
    position = wire.put_heading(data, position, 1.0, shape, is_constrained)
    position += pack_graph(graph, data[position:])
    return data, wire.put_closing(data, position, is_constrained, pdfs)

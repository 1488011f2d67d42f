"""Cutting, normalizing and encoding the chunks of several utterances in one kernel.

The stages are those of `ChunkCutter`. An utterance of which it would drop a chunk is left to it,
since it also tells why.
"""

import numpy as np

from egsmith.arrays import Bytes, Int32s, Int64s
from egsmith.examples.chain import wire
from egsmith.examples.chain.cutting import CuttingTables, chunk_graph
from egsmith.examples.chain.frames import TimedGraph, find_times, random_labels
from egsmith.examples.chain.fused_supervision import UtteranceGraphs
from egsmith.examples.chain.normalization import all_paths, best_paths
from egsmith.examples.chain.unconstrained import SelfLoops, unconstrained
from egsmith.fst.acceptor import NO_STATE, Acceptor
from egsmith.fst.compact import most_bytes, pack_graph
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.growing import grown

_USUAL_BYTES_PER_STATE = 32


@kernel
def cut_constrained(
    graphs: UtteranceGraphs, owned: Int64s, ranges: Int64s, tables: CuttingTables, sizes: Int64s
) -> Bytes:
    """The binary `<Supervision>` of each chunk, one after another.

    Utterance u has the chunks `owned[u]` to `owned[u + 1] - 1`. `ranges` is chunks x 2: the first
    supervised frame, and the number of frames. `sizes` is (chunks,) zeros, and gets each chunk's
    bytes. An utterance with a chunk that has none is left to `ChunkCutter`.
    """
    no_pdfs = np.empty(0, np.int32)
    data = np.empty(_USUAL_BYTES_PER_STATE * graphs.firsts[-1], np.uint8)
    end = np.int64(0)
    for utterance in range(len(owned) - 1):
        graph, last = _timed_graph(graphs, utterance)
        for number in range(owned[utterance], owned[utterance + 1]):
            first, frames = ranges[number, 0], ranges[number, 1]
            if not 0 <= first < first + frames <= last:
                break
            chunk = chunk_graph(graph, first, frames, np.bool_(False))  # type: ignore[arg-type]
            budget = np.full(1, tables.normalizing_steps, np.int64)
            chunk = best_paths(chunk, tables.normalization, budget)
            if budget[0] < 0 or not _has_sound_costs(chunk):
                break
            shape = 1, frames, tables.label_dim
            data, sizes[number] = _append(data, end, chunk, shape, no_pdfs)  # type: ignore[arg-type]
            end += sizes[number]
    return data[:end]


@kernel
def cut_unconstrained(
    graphs: UtteranceGraphs,
    owned: Int64s,
    ranges: Int64s,
    tables: CuttingTables,
    loops: SelfLoops,
    path_keys: Int64s,
    sizes: Int64s,
) -> Bytes:
    """`cut_constrained` for graphs of transition-ids. `path_keys` choose the `alignment_pdfs`."""
    data = np.empty(_USUAL_BYTES_PER_STATE * graphs.firsts[-1], np.uint8)
    end = np.int64(0)
    for utterance in range(len(owned) - 1):
        graph, last = _timed_graph(graphs, utterance)
        for number in range(owned[utterance], owned[utterance + 1]):
            first, frames = ranges[number, 0], ranges[number, 1]
            if not 0 <= first < first + frames <= last:
                break
            chunk = chunk_graph(graph, first, frames, np.bool_(False))  # type: ignore[arg-type]
            pdfs = random_labels(chunk, frames, path_keys[number])
            for frame in range(frames):
                pdfs[frame] = loops.pdfs[pdfs[frame]]
            budget = np.full(1, tables.freeing_steps, np.int64)
            chunk = unconstrained(chunk, loops, budget)
            if budget[0] < 0:
                break
            budget[0] = tables.normalizing_steps
            chunk = all_paths(chunk, tables.normalization, budget)
            is_small = frames * len(chunk.finals) <= tables.most_cells
            if budget[0] < 0 or not is_small or not _has_sound_costs(chunk):
                break
            shape = 1, frames, tables.label_dim
            data, sizes[number] = _append(data, end, chunk, shape, pdfs)  # type: ignore[arg-type]
            end += sizes[number]
    return data[:end]


@inline_kernel
def _timed_graph(graphs: UtteranceGraphs, utterance: int) -> tuple[TimedGraph, int]:
    """An utterance's graph, and its frames. They are negative if it has no states."""
    _, bounds, labels, targets, costs, finals = graphs.joined
    first, end = graphs.firsts[utterance], graphs.firsts[utterance + 1]
    start = 0 if first < end else NO_STATE
    # The arcs of earlier graphs stay in front, so that the bounds still hold.
    graph = Acceptor(
        start, bounds[first : end + 1], labels[: bounds[end]], targets, costs, finals[first:end]
    )
    firsts, last = find_times(graph)
    return TimedGraph(graph, firsts), last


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
    """`data` or a larger copy, with one supervision written at `position`, and its size.

    `shape` is its sequences, frames and labels. Only an unconstrained chunk has `pdfs`.
    """
    needed = position + wire.MOST_FRAMING_BYTES + 4 * len(pdfs)
    needed += most_bytes(len(graph.finals), len(graph.labels))
    if needed > len(data):
        data = grown(data, needed)
    is_constrained = len(pdfs) == 0
    end = wire.put_heading(data, position, 1.0, shape, is_constrained)
    end += pack_graph(graph, data[end:])
    return data, wire.put_closing(data, end, is_constrained, pdfs) - position

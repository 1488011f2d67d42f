"""Cutting an utterance's supervision into those of its chunks."""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Int64s
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.frames import TimedGraph, random_labels, timed
from egsmith.examples.chain.normalization import CHUNK_BUDGET, TOO_LARGE, Normalizer, check_budget
from egsmith.examples.chain.options import MOST_CELLS
from egsmith.examples.chain.unconstrained import self_loops, unconstrained
from egsmith.fst.acceptor import EPSILON, Acceptor
from egsmith.fst.budget import new_budget
from egsmith.fst.buffers import new_buffer
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.casts import as_integers
from egsmith.jit import kernel
from egsmith.randomness import derive_key


class CuttingTables(NamedTuple):
    """All that a kernel needs to do as `ChunkCutter` does, but for any `SelfLoops`."""

    normalization: Acceptor
    label_dim: int
    normalizing_steps: int
    freeing_steps: int
    most_cells: int


class ChunkCutter:
    """Makes chunks, which are weighed by `normalizer` if there is one.

    With `transitions`, supervisions are labelled with transition-ids, and chunks are
    unconstrained. `budget` is the steps that freeing one may take: see fst/budget.py.
    """

    def __init__(
        self,
        normalizer: Normalizer | None,
        transitions: TransitionModel | None,
        *,
        budget: int = CHUNK_BUDGET,
    ) -> None:
        self._normalizer = normalizer
        self._transitions = transitions
        self.loops = None if transitions is None else self_loops(transitions)
        self._budget = budget

    def tables(self, label_dim: int) -> CuttingTables | None:
        """For supervisions with that many labels. None if chunks are not normalized."""
        if (normalizer := self._normalizer) is None:
            return None
        label_dim = self._chunk_label_dim(label_dim)
        return CuttingTables(
            normalizer.graph, label_dim, normalizer.budget, self._budget, MOST_CELLS
        )

    def cut(
        self, supervision: Supervision, ranges: Int64s, key: int
    ) -> list[Supervision | UnusableUtteranceError]:
        """The supervision of each chunk, or the reason why it has none.

        `ranges` is chunks x 2: the first supervised frame, and the number of frames. A chunk may
        start and end in any state of those times, at no cost. `key` and its first frame choose an
        unconstrained chunk's `alignment_pdfs`.
        """
        label_dim = self._chunk_label_dim(supervision.label_dim)
        utterance = _utterance_graph(supervision)
        chunks: list[Supervision | UnusableUtteranceError] = []
        for first, frames in _checked_ranges(ranges, supervision.frames_per_sequence):
            is_as_cut = self._normalizer is None and self.loops is None
            graph = chunk_graph(utterance, first, frames, is_as_cut)
            pdfs = None
            try:
                if self.loops is not None:
                    pdfs = self.loops.pdfs[random_labels(graph, frames, path_key(key, first))]
                    budget = new_budget(self._budget)
                    graph = unconstrained(graph, self.loops, budget)
                    check_budget(budget, self._budget)
                if self._normalizer is not None:
                    graph = self._normalizer.weighed(graph, is_constrained=pdfs is None)
                if pdfs is not None:
                    _check_cells(frames, graph.num_states)
            except UnusableUtteranceError as error:
                # The traceback would keep this frame's graphs alive.
                chunks.append(error.with_traceback(None))
                continue
            chunks.append(
                Supervision(
                    (graph,),
                    frames,
                    label_dim,
                    is_constrained=pdfs is None,
                    weight=supervision.weight,
                    alignment_pdfs=pdfs,
                )
            )
        return chunks

    def _chunk_label_dim(self, label_dim: int) -> int:
        if self._transitions is not None:
            if label_dim != self._transitions.num_transition_ids:
                raise DataError(
                    f"the supervision has {label_dim} labels, but unconstrained chunks need the "
                    f"model's {self._transitions.num_transition_ids} transition-ids: was it made "
                    "with --convert-to-pdfs=false, and from this model?"
                )
            label_dim = self._transitions.num_pdfs
        if self._normalizer is not None:
            self._normalizer.check_label_dim(label_dim)
        return label_dim


def path_key(key: int, first: int) -> int:
    """Chooses the `alignment_pdfs` of the chunk that starts at the supervised frame `first`."""
    return derive_key(key, "alignment pdfs", first)


def _check_cells(frames: int, states: int) -> None:
    if frames * states > MOST_CELLS:
        raise UnusableUtteranceError(
            f"the chunk has {frames:,} frames and {states:,} states, and training holds a number "
            f"for each pair, of which at most {MOST_CELLS:,} are allowed: use narrower chunks",
            TOO_LARGE,
        )


def _utterance_graph(supervision: Supervision) -> TimedGraph:
    if not supervision.is_constrained:
        raise DataError("an end-to-end or unconstrained supervision has no times to be cut at")
    if supervision.num_sequences != 1:
        raise DataError(
            f"only one sequence can be cut, but the supervision has {supervision.num_sequences}"
        )
    return timed(supervision.graphs[0], supervision.frames_per_sequence)


def _checked_ranges(ranges: Int64s, num_frames: int) -> list[list[int]]:
    ranges = as_integers(ranges, "the chunks' ranges", np.int64)
    if ranges.ndim != 2 or ranges.shape[1] != 2:
        raise DataError(f"the chunks' ranges must be chunks x 2, not of the shape {ranges.shape}")
    rows: list[list[int]] = ranges.tolist()
    for first, frames in rows:
        if not 0 <= first < first + frames <= num_frames:
            raise DataError(
                f"a chunk of {frames} frames from frame {first} does not fit the supervision's "
                f"{num_frames}"
            )
    return rows


@kernel
def chunk_graph(utterance: TimedGraph, first: int, frames: int, with_epsilons: bool) -> Acceptor:
    """The states of a range of times, and one final state.

    The start state has an epsilon to each state of the first time, as in Kaldi's examples before
    normalization, or else it takes the place of them all.
    """
    graph, firsts = utterance
    begin, second, end = firsts[first], firsts[first + 1], firsts[first + frames]
    epsilons = second - begin if with_epsilons else 0
    # The old states from `kept` on follow the start state.
    kept = begin if with_epsilons else second
    final = end - kept + 1
    shift = epsilons - graph.bounds[begin]
    chunk = new_buffer(final + 1, graph.bounds[end] + shift)
    for arc in range(epsilons):
        chunk.labels[arc] = EPSILON
        chunk.targets[arc] = arc + 1
        chunk.costs[arc] = 0.0
    for arc in range(graph.bounds[begin], graph.bounds[end]):
        chunk.labels[arc + shift] = graph.labels[arc]
        chunk.targets[arc + shift] = min(graph.targets[arc] - kept + 1, final)
        chunk.costs[arc + shift] = graph.costs[arc]
    for state in range(final):
        chunk.bounds[state + 1] = graph.bounds[kept + state] + shift
        chunk.finals[state] = np.inf
    chunk.bounds[final + 1] = chunk.bounds[final]
    chunk.finals[final] = 0.0
    return chunk

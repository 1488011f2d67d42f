"""Splitting the usual utterance in a few kernel calls, from stored bytes to encoded pieces.

With short utterances, `Splitter` spends most of its time between its kernels. This gives the same
bytes, and leaves to it whatever needs a cut, a warning or an error.
"""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bytes, Int32s
from egsmith.examples.discriminative.hashing import WholeGradient
from egsmith.examples.discriminative.needed_frames import find_segments, frame_relevance, kept_rows
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.hmm.paths import HmmPaths
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import as_array
from egsmith.jit.unaligned import store_float32, store_int32
from egsmith.lattice.binary import unpack_compact
from egsmith.lattice.compact import SOURCE
from egsmith.lattice.criteria import Criterion, CriterionTables
from egsmith.lattice.determinization import determinized
from egsmith.lattice.excision import excised
from egsmith.lattice.expansion import KEEP_BEST, expanded
from egsmith.lattice.frames import FrameLattice, all_between, collapse_arcs, compact_arrays
from egsmith.lattice.paths import NO_FAULT, first_fault
from egsmith.lattice.state_times import as_float64, timed_arrays

# A longer utterance gains nothing here, and would be split twice if it proved unusual.
_MOST_FRAMES = 4096


class EncodedPiece(NamedTuple):
    data: bytes
    """As from `Piece.encode`."""
    alignment: Int32s


class EncodedSplit(NamedTuple):
    pieces: list[EncodedPiece]
    statistics: SplitStatistics
    gradient: WholeGradient


class _Settings(NamedTuple):
    collapses: bool
    minimizes: bool
    budget: int
    splits: bool


class UsualSplitter:
    """`hashed` is the criterion of the results' gradients."""

    def __init__(self, splitter: Splitter, hmms: HmmPaths, hashed: Criterion) -> None:
        options = splitter.options
        self._steps = hmms.steps
        self._tables = splitter.criterion.tables
        self._hashed = hashed
        self._context = (splitter.left_context, splitter.right_context)
        self._excises = options.excise
        budget = min(options.determinize_budget, 2**62)
        self._settings = _Settings(splitter.collapses, options.minimize, budget, options.split)
        is_usual = options.determinize and (options.split or options.excise) and not options.test
        self.most_frames = min(options.max_length, _MOST_FRAMES) if is_usual else 0
        """No piece of an utterance this short needs a cut."""

    def split(self, stored: bytes, alignment: Int32s) -> EncodedSplit | None:
        """What `check_paths` and `Splitter` make of a binary lattice, or None if it is unusual."""
        if len(alignment) > self.most_frames:
            return None
        found = _prepare(as_array(stored), alignment, self._steps, self._tables, self._settings)
        if found is None:
            return None
        whole, relevance, table = found
        segments = table.tolist()
        pieces, spans = [], []
        for start, end, needed in segments:
            if needed:
                rows = kept_rows(relevance, start, end, *self._context, self._excises)
                data, labels = _piece(whole, alignment, (start, end), rows, self._context)
                if not len(data):
                    return None
                pieces.append(EncodedPiece(data.tobytes(), labels))
                spans.append(end - start)
        lengths = [len(piece.alignment) for piece in pieces]
        statistics = SplitStatistics(
            lattices=1,
            segments=len(segments),
            segments_kept=len(pieces),
            frames=len(alignment),
            frames_needed=sum([needed for _, _, needed in segments]),
            frames_after_split=sum(spans),
            frames_after_excise=sum(lengths),
            longest_lattice=len(alignment),
            longest_after_split=max(spans, default=0),
            longest_after_excise=max(lengths, default=0),
        )
        derivative = self._hashed.unchecked_derivative(whole, alignment)
        return EncodedSplit(pieces, statistics, WholeGradient(derivative, self._context))


@kernel
def _prepare(
    data: Bytes, alignment: Int32s, steps: Int32s, tables: CriterionTables, settings: _Settings
) -> tuple[FrameLattice, Bytes, Int32s] | None:
    """The determinized lattice, the relevance of its frames, and its segments."""
    num_ids = len(tables.pdfs) - 1
    states, start, arcs, costs, ids = unpack_compact(data)
    if states == 0 or not all_between(alignment, np.int64(1), num_ids):  # type: ignore[arg-type]
        return None
    timed = timed_arrays(states, start, arcs, as_float64(costs), ids)
    if not 0 < timed.num_frames == len(alignment) or timed.max_id > num_ids:
        return None
    fits_hmms = False
    for reordered in (True, False):
        fits_hmms = fits_hmms or first_fault(steps, timed, reordered)[0] == NO_FAULT
    if not fits_hmms:
        return None
    fits, whole = expanded(timed, KEEP_BEST)
    if not fits:
        return None
    if settings.collapses:
        collapse_arcs(whole.bounds, whole.arcs, alignment, tables.pdfs, tables.num_pdfs)
    fits, whole = determinized(whole, settings.minimizes, settings.budget)
    if not fits:
        return None
    relevance = frame_relevance(whole.bounds, whole.arcs, alignment, tables)
    return whole, relevance, find_segments(whole.widths, relevance, settings.splits)


@kernel
def _piece(
    whole: FrameLattice,
    alignment: Int32s,
    span: tuple[int, int],
    rows: Int32s,
    context: tuple[int, int],
) -> tuple[Bytes, Int32s]:
    """The bytes of `Piece.encode`, or none if the lattice is too large, and the alignment."""
    left, right = context
    frames = rows[left : len(rows) - right]
    labels = np.empty(len(frames), np.int32)
    for i in range(len(frames)):
        labels[i] = alignment[frames[i]]
    fits, part = excised(whole, span[0], span[1], frames)
    if not fits:
        return np.empty(0, np.uint8), labels
    arcs, costs, ids = compact_arrays(part.bounds, part.widths, part.arcs, part.costs)
    lists = (labels, rows, arcs.reshape(arcs.size), ids)
    width, count = _measure(lists)
    states = arcs[len(arcs) - 1, SOURCE] + 1
    header = (width, len(labels), len(rows), left, states, 0, len(arcs), len(ids))
    data = np.empty(4 * (len(header) + costs.size) + width * count + 2, np.uint8)
    at = 0
    for number in header:
        store_int32(data, at, number)
        at += 4
    for cost in costs.reshape(costs.size):
        store_float32(data, at, cost)
        at += 4
    for integers in lists:
        for integer in integers:
            # Where two bytes suffice, the next integer overwrites the upper two.
            store_int32(data, at, integer)
            at += width
    return data[:at], labels


@inline_kernel
def _measure(lists: tuple[Int32s, ...]) -> tuple[int, int]:
    """The bytes that each of their integers needs, and the number of those."""
    largest = count = 0
    for integers in lists:
        count += len(integers)
        for integer in integers:
            largest = max(largest, integer)
    return 2 if largest < 2**15 else 4, count

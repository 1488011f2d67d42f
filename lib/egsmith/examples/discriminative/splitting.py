"""Splitting an utterance's lattice where its paths meet, and excising the frames not needed."""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bytes, Floats, Int32s
from egsmith.examples.discriminative.example import (
    DiscriminativeExample,
    Piece,
    check_context,
    check_lengths,
)
from egsmith.examples.discriminative.needed_frames import (
    DERIVATIVE,
    find_segments,
    frame_relevance,
    kept_rows,
)
from egsmith.examples.discriminative.options import SplitOptions
from egsmith.examples.discriminative.segmentation import ForcedCuts, Segmentation
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.matrices import dense
from egsmith.lattice.compact import Lattice
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.cutting import Cutter
from egsmith.lattice.determinization import determinize
from egsmith.lattice.excision import excise
from egsmith.lattice.expansion import expand
from egsmith.lattice.frames import FrameLattice, collapse, rescore, to_compact
from egsmith.lattice.options import PosteriorOptions

_log = logging.getLogger(__name__)

LikelihoodSource = Callable[[], Floats | None]
"""Returns an utterance's (frames, pdfs) log-likelihoods, or None if there are none."""


class _Segment(NamedTuple):
    start: int
    end: int
    rows: Int32s


class Splitter:
    """Splits the utterances of one model."""

    def __init__(
        self,
        transitions: TransitionModel,
        options: SplitOptions,
        *,
        left_context: int,
        right_context: int,
    ) -> None:
        check_context(left_context, right_context)
        self.transitions = transitions
        self.options = options
        self.left_context, self.right_context = int(left_context), int(right_context)
        self._context = (self.left_context, self.right_context)
        self._most_rows = options.max_length + sum(self._context)
        self._keeps_everything = not (options.split or options.excise)
        self.collapses = options.collapse_transition_ids and options.criterion != "mpfe"
        self.criterion = Criterion(
            transitions,
            PosteriorOptions(criterion=options.criterion, drop_frames=options.drop_frames),
        )

    def split(
        self,
        lattice: Lattice,
        alignment: Int32s,
        log_likelihoods: LikelihoodSource | None = None,
        *,
        name: str = "an utterance",
    ) -> Segmentation:
        """`log_likelihoods` is called only if a cut must be forced. `name` starts any warning.

        An empty lattice or alignment, or lengths that differ, are UnusableUtteranceError.
        """
        options = self.options
        whole, alignment, gave_up = self._prepare(lattice, alignment, name)
        relevance = frame_relevance(whole.bounds, whole.arcs, alignment, self.criterion.tables)
        found = find_segments(whole.widths, relevance, options.split).tolist()
        segments: list[_Segment] = []
        made = len(found)
        cuts = None
        for start, end, needed in found:
            if needed or self._keeps_everything:
                segment = self._segment(relevance, start, end)
                if len(segment.rows) <= self._most_rows:
                    segments.append(segment)
                else:
                    times = self._exact_cuts(segment, whole.widths)
                    segments += self._divided(relevance, segment, times)
                    made += len(times)
        too_long = [segment for segment in segments if len(segment.rows) > self._most_rows]
        if too_long and log_likelihoods and (scores := log_likelihoods()) is not None:
            cuts = self._force_cuts(whole, too_long, scores)
            segments = [
                part for old in segments for part in self._divided(relevance, old, cuts.times)
            ]
            too_long = []
        for segment in too_long:
            _log.warning(
                "%s: keeping a piece of %d frames, over max-length, for want of an nnet2 model or "
                "log-likelihoods to cut it with",
                name,
                len(self._frames(segment)),
            )
        source = whole if cuts is None else cuts.lattice
        pieces = [self._piece(source, alignment, segment) for segment in segments]
        spans = [segment.end - segment.start for segment in segments]
        lengths = [len(piece.alignment) for piece in pieces]
        forced = 0 if cuts is None else len(cuts.times)
        statistics = SplitStatistics(
            lattices=1,
            undeterminized=int(gave_up),
            segments=made + forced,
            segments_kept=len(pieces),
            frames=len(alignment),
            frames_needed=sum([needed for _, _, needed in found]),
            frames_after_split=sum(spans),
            frames_after_excise=sum(lengths),
            forced_cuts=forced,
            kept_too_long=len(too_long),
            longest_lattice=len(alignment),
            longest_after_split=max(spans) if spans else 0,
            longest_after_excise=max(lengths) if lengths else 0,
        )
        split = Segmentation(pieces, statistics, alignment, whole, relevance, cuts, self._context)
        if options.test:
            split.check(self.criterion)
        return split

    def _prepare(
        self, lattice: Lattice, alignment: Int32s, name: str
    ) -> tuple[FrameLattice, Int32s, bool]:
        options = self.options
        transitions = self.transitions
        whole = expand(lattice, transitions, keep_best=options.determinize)
        check_lengths(len(alignment), whole.num_frames, "lattice")
        alignment = whole.checked_alignment(alignment, transitions)
        whole = self._collapsed(whole, alignment)
        if not options.determinize:
            return whole, alignment, False
        result = determinize(whole, minimize=options.minimize, budget=options.determinize_budget)
        if result is not None:
            return result, alignment, False
        _log.warning("%s: determinizing would pass its budget; keeping the lattice as it is", name)
        return self._collapsed(expand(lattice, transitions), alignment), alignment, True

    def _collapsed(self, lattice: FrameLattice, alignment: Int32s) -> FrameLattice:
        if self.collapses:
            return collapse(lattice, alignment, self.transitions)
        return lattice

    def _segment(self, relevance: Bytes, start: int, end: int) -> _Segment:
        left, right = self._context
        return _Segment(
            start, end, kept_rows(relevance, start, end, left, right, self.options.excise)
        )

    def _frames(self, segment: _Segment) -> Int32s:
        return segment.rows[self.left_context : len(segment.rows) - self.right_context]

    def _divided(self, relevance: Bytes, segment: _Segment, times: list[int]) -> list[_Segment]:
        """The parts of a segment between `times`, which rise."""
        inside = times[bisect_right(times, segment.start) : bisect_left(times, segment.end)]
        return [
            self._segment(relevance, start, end)
            for start, end in pairwise([segment.start, *inside, segment.end])
            if self._keeps_everything or DERIVATIVE in relevance[start:end]
        ]

    def _exact_cuts(self, segment: _Segment, widths: Int32s) -> list[int]:
        """Times with one state that divide a segment as far as `max_length` asks, or they can."""
        times = segment.start + np.flatnonzero(widths[segment.start : segment.end + 1] == 1)
        kept_before = np.searchsorted(self._frames(segment), times)
        chosen = []
        here = 0
        while here < len(times) - 1:
            limit = kept_before[here] + self.options.max_length
            here = max(here + 1, int(np.searchsorted(kept_before, limit, "right")) - 1)
            chosen.append(int(times[here]))
        return chosen[:-1]

    def _force_cuts(
        self, whole: FrameLattice, segments: list[_Segment], log_likelihoods: Floats
    ) -> ForcedCuts:
        rescored = rescore(whole, log_likelihoods, self.transitions).costs
        costs = whole.costs.copy()
        for segment in segments:
            arcs = slice(whole.bounds[segment.start], whole.bounds[segment.end])
            costs[arcs] = rescored[arcs]
        cutter = Cutter(whole._replace(costs=costs), self.options.acoustic_scale)
        limit = self.options.max_length
        times = [time for each in segments for time in cutter.choose(self._frames(each), limit)]
        return ForcedCuts(times, cutter.pinched(times), log_likelihoods)

    def _piece(self, lattice: FrameLattice, alignment: Int32s, segment: _Segment) -> Piece:
        frames = self._frames(segment)
        part = to_compact(excise(lattice, segment.start, segment.end, frames))
        return Piece(alignment.take(frames), part, segment.rows, self.left_context)


def split_example(
    example: DiscriminativeExample,
    transitions: TransitionModel,
    options: SplitOptions | None = None,
    *,
    log_likelihoods: LikelihoodSource | None = None,
) -> tuple[list[DiscriminativeExample], SplitStatistics]:
    """Split and excise an example. The results are not compressed.

    Its transition-ids must be those of `transitions`. `log_likelihoods` returns (frames, pdfs)
    scores for forced cuts: with a model, it is `lambda: model.log_likelihoods(example.inputs())`.
    """
    left, right = example.left_context, example.right_context
    options = options or SplitOptions()
    splitter = Splitter(transitions, options, left_context=left, right_context=right)
    split = splitter.split(example.lattice, example.alignment, log_likelihoods)
    features = dense(example.features)
    examples = []
    for piece in split.pieces:
        # An example brings its own context, which need not repeat its edge frames.
        frames = piece.frames
        before, after = frames[0] + np.arange(-left, 0), frames[-1] + np.arange(1, right + 1)
        rows = features[left + np.concatenate([before, frames, after])]
        examples.append(
            DiscriminativeExample(
                piece.alignment, piece.lattice, rows, left, example.weight, example.speaker_vector
            )
        )
    return examples, split.statistics

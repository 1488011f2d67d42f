"""An utterance's supervision, from a lattice or an alignment of its phones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from egsmith.arrays import Int32s, Int64s
from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.options import SupervisionOptions
from egsmith.examples.chain.unrolling import Budget, Permissions, unrolled
from egsmith.fst.acceptor import EPSILON, Acceptor
from egsmith.hmm.expansion import TOO_LARGE, ExpansionTables, HmmExpansion
from egsmith.hmm.transition_model import TransitionModel
from egsmith.hmm.tree import Tree
from egsmith.io.casts import as_integer_vector
from egsmith.jit import kernel
from egsmith.lattice.compact import FINAL, GRAPH, LENGTH, TARGET, WORD, Lattice
from egsmith.lattice.state_times import (
    DEAD,
    FIRST_ARC,
    FRAMES_LEFT,
    NEXT_ARC,
    TimedLattice,
    assign_times,
)

TOO_MANY_PHONES = "too many phones"
NO_PHONES = "no phones"
NOT_PHONE_ALIGNED = "lattice not divided into phones"

BUDGET = Budget(states=1 << 24, arcs=1 << 25, steps=1 << 28)
"""The work that one utterance may take."""

# Columns of the spans, which tell for each arc the lattice's frames that its phone covers.
_BEGIN, _END = range(2)
_UNUSED = -1
_ADVICE = "is it from lattice-align-phones --replace-output-symbols=true?"


class Timing(NamedTuple):
    """The options that decide which phones a supervised frame permits."""

    left_tolerance: int
    right_tolerance: int
    frame_subsampling_factor: int


class SupervisionTables(NamedTuple):
    """All that a kernel needs to do as `SupervisionBuilder` does."""

    expansion: ExpansionTables
    phones: Int32s
    labels: Int32s
    last_phone: int
    timing: Timing
    lm_scale: float
    budget: Budget


class SupervisionBuilder:
    """Makes supervisions as `chain-get-supervision` does.

    A frame permits each phone that some arc has within the tolerances of it. The supervision
    has every way to say a path's phones in which each frame has a permitted one. Its graph is
    trimmed, has no epsilons, starts at state 0, and has its states in order of time.
    """

    def __init__(
        self,
        tree: Tree,
        transitions: TransitionModel,
        options: SupervisionOptions,
        *,
        is_checked: bool = False,
    ) -> None:
        self.options = options
        self._expansion = HmmExpansion(tree, transitions, is_checked=is_checked)
        self._phones = transitions.phones
        self._last_phone = max(transitions.topology.entry_of_phone)
        factor = options.frame_subsampling_factor
        self._timing = Timing(options.left_tolerance, options.right_tolerance, factor)
        if options.convert_to_pdfs:
            self.label_dim = transitions.num_pdfs
            self._labels = transitions.pdfs + np.int32(1)
        else:
            self.label_dim = transitions.num_transition_ids
            self._labels = np.arange(self.label_dim + 1, dtype=np.int32)

    def tables(self) -> SupervisionTables:
        return SupervisionTables(
            expansion=self._expansion.tables(),
            phones=self._phones,
            labels=self._labels,
            last_phone=self._last_phone,
            timing=self._timing,
            lm_scale=float(self.options.lm_scale),
            budget=BUDGET,
        )

    def from_lattice(self, phone_lattice: Lattice) -> Supervision:
        """Each arc's word is a phone. Of its transition-ids, only their number matters.

        Graph costs are scaled by `lm_scale` and pushed towards the start, and the best path's
        cost is removed. So an arc costs what is lost by taking it, wherever a chunk is cut.
        """
        timed = assign_times(phone_lattice)
        phones, spans, unaligned = phone_graph(timed, self.options.lm_scale)
        if unaligned >= 0:
            _, target, _, length = phone_lattice.arcs[unaligned].tolist()
            where = "a final weight" if target == FINAL else "an arc without a phone"
            message = f"the lattice has {where} of {length} frames: {_ADVICE}"
            raise UnusableUtteranceError(message, NOT_PHONE_ALIGNED)
        try:
            self._expansion.check_phones(phones.labels)
        except DataError as error:
            raise DataError(f"the lattice {error}: {_ADVICE}") from None
        if self.options.lm_scale and not np.isfinite(phones.costs).all():
            raise DataError("the lattice's graph costs are too large to add up")
        return self._build(phones, spans, timed.num_frames)

    def from_phones(self, phones: ArrayLike, durations: ArrayLike) -> Supervision:
        """From (count,) phones and the frames of each, as `ali-to-phones --write-lengths` has."""
        labels = np.array(as_integer_vector(phones, "the phones"))
        lengths = as_integer_vector(durations, "the durations")
        count = len(labels)
        if len(lengths) != count:
            raise DataError(f"there are {count} phones, but {len(lengths)} durations")
        if count == 0:
            raise UnusableUtteranceError("the alignment has no phones", NO_PHONES)
        if lengths.min() < 1:
            raise DataError(f"the alignment has a phone of {lengths.min()} frames")
        with located("the alignment"):
            self._expansion.check_phones(labels)
        return self._build(*_linear_graph(labels, np.array(lengths)))

    def _build(self, phones: Acceptor, spans: Int64s, num_frames: int) -> Supervision:
        options = self.options
        frames = -(-num_frames // options.frame_subsampling_factor)
        if frames > BUDGET.states:
            raise _too_large(frames)
        permissions = permit(
            phones.labels, spans, num_frames, self._timing, self._last_phone, BUDGET.steps
        )
        if len(permissions.permitted) < frames:
            raise _too_large(frames)
        hmms = self._expansion.expand_checked(phones, weighted=False)
        graph, fits = unrolled(hmms, permissions, self._phones, self._labels, BUDGET)
        if not fits:
            raise _too_large(frames)
        if graph.num_states == 0:
            raise UnusableUtteranceError(
                f"its phones do not fit into {frames} supervised frames within the tolerances",
                TOO_MANY_PHONES,
            )
        return Supervision((graph,), frames, self.label_dim)


def _too_large(frames: int) -> UnusableUtteranceError:
    return UnusableUtteranceError(
        f"the supervision of its {frames} frames would pass the limits of {BUDGET.states} states, "
        f"{BUDGET.arcs} arcs or {BUDGET.steps} steps; prune the lattice or lower the tolerances",
        TOO_LARGE,
    )


@kernel
def phone_graph(lattice: TimedLattice, lm_scale: float) -> tuple[Acceptor, Int64s, int]:
    """The part on complete paths, its spans, and an arc that is not one phone or else -1."""
    arcs, states, count = lattice.arcs, lattice.states, len(lattice.order)
    # Like `states`, these have a last place for the end of all paths.
    numbers, to_end = np.empty(len(states), np.int32), np.zeros(len(states), np.float64)
    for rank in range(count):
        state = lattice.order[rank]
        numbers[state] = count - 1 - rank
        to_end[state] = np.inf
        arc = states[state, FIRST_ARC]
        while arc >= 0:
            if states[arcs[arc, TARGET], FRAMES_LEFT] != DEAD:
                total = lm_scale * lattice.costs[arc, GRAPH] + to_end[arcs[arc, TARGET]]
                to_end[state] = min(to_end[state], total)
            arc = lattice.links[arc, NEXT_ARC]
    bounds, finals = np.zeros(count + 1, np.int64), np.full(count, np.inf, np.float32)
    labels, targets = np.empty(len(arcs), np.int32), np.empty(len(arcs), np.int32)
    costs, spans = np.empty(len(arcs), np.float32), np.empty((len(arcs), 2), np.int64)
    kept, unaligned = 0, -1
    for number in range(count):
        state = lattice.order[count - 1 - number]
        arc = states[state, FIRST_ARC]
        while arc >= 0:
            target = arcs[arc, TARGET]
            lost = lm_scale * lattice.costs[arc, GRAPH] + to_end[target] - to_end[state]
            if target == FINAL:
                finals[number] = lost
                unaligned = arc if arcs[arc, LENGTH] else unaligned
            elif states[target, FRAMES_LEFT] != DEAD:
                unaligned = arc if arcs[arc, WORD] == EPSILON else unaligned
                labels[kept], targets[kept], costs[kept] = arcs[arc, WORD], numbers[target], lost
                spans[kept, _BEGIN] = lattice.num_frames - states[state, FRAMES_LEFT]
                spans[kept, _END] = spans[kept, _BEGIN] + arcs[arc, LENGTH]
                kept += 1
            arc = lattice.links[arc, NEXT_ARC]
        bounds[number + 1] = kept
    graph = Acceptor(0, bounds, labels[:kept], targets[:kept], costs[:kept], finals)
    return graph, spans[:kept], unaligned


@kernel
def _linear_graph(phones: Int32s, durations: Int32s) -> tuple[Acceptor, Int64s, int]:
    """The graph of one path, its spans and its frames."""
    count = len(phones)
    bounds, finals = np.full(count + 2, count, np.int64), np.full(count + 1, np.inf, np.float32)
    targets, spans = np.empty(count, np.int32), np.empty((count, 2), np.int64)
    time = 0
    for arc in range(count):
        bounds[arc], targets[arc] = arc, arc + 1
        spans[arc, _BEGIN] = time
        time += durations[arc]
        spans[arc, _END] = time
    finals[count] = 0
    return Acceptor(0, bounds, phones, targets, np.zeros(count, np.float32), finals), spans, time


@kernel
def permit(
    phones: Int32s,
    spans: Int64s,
    num_frames: int,
    timing: Timing,
    last_phone: int,
    most_steps: int,
) -> Permissions:
    """The phones of each frame after subsampling. Past `most_steps`, there are no frames."""
    left_tolerance, right_tolerance, factor = timing
    columns = np.full(last_phone + 1, _UNUSED, np.int32)
    used = 0
    for arc in range(len(phones)):
        if columns[phones[arc]] == _UNUSED:
            columns[phones[arc]] = used
            used += 1
    frames = (num_frames + factor - 1) // factor
    if frames * used > most_steps:
        return Permissions(np.zeros((0, used), np.bool_), columns)
    permitted = np.zeros((frames, used), np.bool_)
    steps = 0
    for arc in range(len(phones)):
        # Frames are kept where their time is a multiple of the factor, so both ends round up.
        begin = (max(spans[arc, _BEGIN] - left_tolerance, 0) + factor - 1) // factor
        end = min((spans[arc, _END] + right_tolerance + factor - 1) // factor, frames)
        steps += end - begin
        if steps > most_steps:
            return Permissions(permitted[:0], columns)
        for frame in range(begin, end):
            permitted[frame, columns[phones[arc]]] = True
    return Permissions(permitted, columns)

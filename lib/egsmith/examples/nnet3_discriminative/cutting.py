"""Cutting an utterance's alignment and denominator lattice into the supervisions of its chunks."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from egsmith.arrays import Bytes, Float32s, Int32s, Int64s
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.examples.chain.building import EncodedSupervisions
from egsmith.examples.chain.chunks import supervised_ranges
from egsmith.examples.discriminative.example import check_lengths
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.examples.nnet3_discriminative.building import ChunkSupervisions
from egsmith.examples.nnet3_discriminative.options import SplitterOptions
from egsmith.examples.nnet3_discriminative.wire import encode_supervision
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.casts import as_integer_vector
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import put
from egsmith.jit.growing import grown
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.lattice.determinization import determinized
from egsmith.lattice.expansion import KEEP_BEST, expanded
from egsmith.lattice.frames import all_between, check_alignment_ids, plain_arrays
from egsmith.lattice.state_times import TimedLattice, as_float64, assign_times, timed_arrays
from egsmith.lattice.stretch_labels import collapse_stretch, label_order
from egsmith.lattice.stretches import find_stretches, take_stretch

TOO_DEEP = "lattice too deep"
LUMPED = (
    "the lattices have their acoustic costs on whole words, so the scores at the cuts count some "
    "frames twice and others not at all; to keep a cost for each frame, decode with "
    "--determinize-lattice=false, followed by lattice-determinize-non-compact"
)

LatticeFields: TypeAlias = tuple[int, int, Int32s, Float32s, Int32s]
"""Those of a `Lattice`, in order. They must be consistent, as those of `unpack_compact` are."""

_DONE, _UNSOUND, _TOO_MANY_ARCS, _OVER_BUDGET, _OVERFLOW = range(5)
# The columns of `_Batch.sizes`.
_STATES, _START, _ARCS, _IDS, _FRAMES, _CHUNKS = range(6)
# The first guess at the room that supervisions take.
_BYTES_PER_ID, _MOST_BYTES_GUESSED = 64, 1 << 22


class _Batch(NamedTuple):
    """The arrays of a few utterances, joined. `sizes` has a row for each utterance."""

    sizes: Int64s
    arcs: Int32s
    costs: Float32s
    ids: Int32s
    alignments: Int32s
    ranges: Int64s


class _Settings(NamedTuple):
    acoustic_scale: float
    num_pdfs: int
    collapses: bool
    determinizes: bool
    minimizes: bool
    budget: int


class SupervisionCutter:
    """Cuts the utterances of one model."""

    def __init__(self, transitions: TransitionModel, options: SplitterOptions) -> None:
        self.transitions = transitions
        self.options = options
        self._settings = _Settings(
            float(options.acoustic_scale),
            transitions.num_pdfs,
            options.collapse_transition_ids,
            options.determinize,
            options.minimize,
            min(options.determinize_budget, 2**62),
        )

    def cut(self, alignment: Int32s, lattice: Lattice, plan: ChunkPlan) -> ChunkSupervisions:
        """The supervision of each chunk of `plan`.

        `alignment` is (frames,) transition-ids, and each path of `lattice` has as many. Of a
        chunk's paths that have the same labels, determinization keeps the best. As in Kaldi, every
        chunk but the first is divided by the lattice's total weight, which shows only in the value
        of the MMI objective.

        An empty lattice or alignment, lengths that differ, and a lattice that is too deep for the
        budget are UnusableUtteranceError.
        """
        alignment = as_integer_vector(alignment, "the alignment")
        arrays = lattice.arcs, lattice.costs, lattice.transition_ids
        made = self.cut_batch([alignment], [(lattice.num_states, lattice.start, *arrays)], [plan])
        return ChunkSupervisions(*made, supervised_ranges(plan)[:, 1].tolist())

    def cut_batch(
        self,
        alignments: Sequence[Int32s],
        lattices: Sequence[LatticeFields],
        plans: Sequence[ChunkPlan],
    ) -> EncodedSupervisions:
        """What `cut` gives for each of a few utterances in turn, in one call of its kernel.

        An error does not tell which utterance is at fault.
        """
        states, starts, arcs, costs, ids = zip(*lattices, strict=True)
        ranges = list(map(supervised_ranges, plans))
        lengths = (map(len, parts) for parts in (arcs, ids, alignments, ranges))
        sizes = np.array(list(zip(states, starts, *lengths, strict=True)), np.int64)
        batch = _Batch(sizes, *map(np.concatenate, (arcs, costs, ids, alignments, ranges)))
        status, last, data, bounds = _cut_batch(batch, self.transitions.pdfs, self._settings)
        if status == _DONE:
            return EncodedSupervisions(data, bounds)
        # For an utterance that is unsound, this raises the error that says how.
        checked_utterance(alignments[last], Lattice(*lattices[last]), plans[last], self.transitions)
        raise self._refusal(status, batch.ranges.item(len(bounds) - 1, 0))

    def _refusal(self, status: int, frame: int) -> DataError:
        chunk = f"the chunk at frame {frame} of the lattice"
        if status == _OVERFLOW:
            return DataError(f"{chunk} has costs too large for 32-bit floats")
        if status == _TOO_MANY_ARCS:
            return UnusableUtteranceError(f"{chunk} has too many arcs; prune it", TOO_DEEP)
        return UnusableUtteranceError(
            f"determinizing {chunk} takes over {self.options.determinize_budget} steps for each "
            "arc; prune it, or raise determinize-budget",
            TOO_DEEP,
        )


def checked_utterance(
    alignment: Int32s, lattice: Lattice, plan: ChunkPlan, transitions: TransitionModel
) -> tuple[TimedLattice, Int32s, Int64s]:
    """The lattice, the alignment and the plan's `supervised_ranges`, as kernels may use them."""
    timed = assign_times(lattice, transitions)
    alignment = np.array(as_integer_vector(alignment, "the alignment"))
    check_lengths(len(alignment), timed.num_frames, "lattice")
    check_alignment_ids(alignment, transitions)
    ranges = supervised_ranges(plan)
    previous = 0
    for start, frames in ranges.tolist():
        if not previous <= start < start + frames <= len(alignment):
            raise DataError(
                f"a chunk of {frames} frames at frame {start} is out of order, or does not fit in "
                f"the alignment's {len(alignment)}"
            )
        previous = start
    return timed, alignment, ranges


@kernel
def _cut_batch(batch: _Batch, pdfs: Int32s, settings: _Settings) -> tuple[int, int, Bytes, Int64s]:
    """How it ended, at which utterance, and the supervisions and bounds of the chunks before."""
    sizes, arcs, costs, ids, alignments, ranges = batch
    data = np.empty(min(_BYTES_PER_ID * len(ids), _MOST_BYTES_GUESSED), np.uint8)
    bounds = np.zeros(len(ranges) + 1, np.int64)
    status, count = _DONE, np.int64(0)
    arc = label = frame = utterance = 0
    for utterance in range(len(sizes)):
        own = sizes[utterance]
        own_arcs, own_costs = arcs[arc : arc + own[_ARCS]], costs[arc : arc + own[_ARCS]]
        own_ids = ids[label : label + own[_IDS]]
        lattice = timed_arrays(own[_STATES], own[_START], own_arcs, as_float64(own_costs), own_ids)
        alignment = alignments[frame : frame + own[_FRAMES]]
        own_ranges = ranges[count : count + own[_CHUNKS]]
        if not _is_sound(lattice, alignment, own_ranges, len(pdfs) - 1):
            status = _UNSOUND
            break
        status, done, data = _cut(
            lattice, alignment, own_ranges, pdfs, settings, data, bounds[count:]
        )
        count += done
        if status != _DONE:
            break
        arc, label, frame = arc + own[_ARCS], label + own[_IDS], frame + own[_FRAMES]
    return status, utterance, data[: bounds[count]], bounds[: count + 1]


@inline_kernel
def _is_sound(lattice: TimedLattice, alignment: Int32s, ranges: Int64s, num_ids: int) -> bool:
    """Whether `checked_utterance` accepts these."""
    is_sound = 0 < lattice.num_frames == len(alignment) and lattice.max_id <= num_ids
    previous = 0
    for number in range(len(ranges)):
        start = ranges[number, 0]
        is_sound &= previous <= start < start + ranges[number, 1] <= len(alignment)
        previous = start
    return is_sound and all_between(alignment, np.int64(1), num_ids)  # type: ignore[arg-type]


@inline_kernel
def _cut(
    lattice: TimedLattice,
    alignment: Int32s,
    ranges: Int64s,
    pdfs: Int32s,
    settings: _Settings,
    data: Bytes,
    bounds: Int64s,
) -> tuple[int, int, Bytes]:
    """Write supervisions from `bounds[0]` on, with their ends after it, until one fails.

    Returns how it ended, how many were written, and `data` or a longer copy.
    """
    stretches = find_stretches(lattice, ranges, settings.acoustic_scale)
    order, ids = label_order(lattice), lattice.ids.copy()
    status, count = _DONE, 0
    for number in range(len(ranges)):
        start, end = ranges[number, 0], ranges[number, 0] + ranges[number, 1]
        if settings.collapses:
            collapse_stretch(order, (start, end), lattice.ids, pdfs, settings.num_pdfs, ids)
        stretch, final_cost = take_stretch(stretches, number, ids)
        if stretch.num_frames != end - start:
            status = _OVERFLOW
            break
        fits, chunk = expanded(stretch, np.float64(KEEP_BEST))
        if not fits:
            status = _TOO_MANY_ARCS
            break
        if settings.determinizes:
            fits, chunk = determinized(chunk, settings.minimizes, settings.budget)
        if not fits:
            status = _OVER_BUDGET
            break
        if number > 0:
            final_cost += stretches.forward[FINAL]
        arcs, costs, labels = plain_arrays(chunk, 1 / settings.acoustic_scale, final_cost)
        for cost in costs.reshape(costs.size):
            status = status if abs(cost) < np.inf else _OVERFLOW
        if status != _DONE:
            break
        encoded = encode_supervision(alignment[start:end], arcs, costs, labels)
        if bounds[count] + len(encoded) > len(data):
            data = grown(data, bounds[count] + len(encoded))
        count += 1
        bounds[count] = put(data, bounds[count - 1], encoded)
    return status, count, data

"""Taking a stretch out of a lattice, and frames out of that."""

import numpy as np

from egsmith.arrays import Float64s, Int32s
from egsmith.errors import DataError
from egsmith.jit import inline_kernel, kernel
from egsmith.lattice.compact import ACOUSTIC, FINAL, GRAPH, LENGTH, SOURCE, TARGET, WORD
from egsmith.lattice.expansion import TOO_LARGE, expanded
from egsmith.lattice.frames import LABEL, FrameLattice
from egsmith.lattice.options import HASH_ACOUSTIC_SCALE
from egsmith.lattice.state_times import timed_arrays


def excise(lattice: FrameLattice, start: int, end: int, kept: Int32s) -> FrameLattice:
    """The lattice between two times that have one state each, with only the frames in `kept`.

    Paths keep their relative probabilities. `kept` rises, and is not empty.
    """
    widths = lattice.widths
    first, stop = kept.item(0), kept.item(-1) + 1
    if not (0 <= start <= first < stop <= end < len(widths) and widths[start] == widths[end] == 1):
        raise DataError(f"a lattice cannot be split exactly at the times {start} and {end}")
    fits, result = excised(lattice, int(start), int(end), np.array(kept, np.int32))
    if not fits:
        raise DataError(TOO_LARGE)
    return result


@kernel
def excised(lattice: FrameLattice, start: int, end: int, kept: Int32s) -> tuple[bool, FrameLattice]:
    """`excise` without its checks, and before that whether the result is small enough to make."""
    bounds, widths, arcs, costs, max_id = lattice
    first, stop = kept[0], kept[-1] + 1
    if stop - first == len(kept) and widths[first] == widths[stop] == 1:
        low, high = bounds[first], bounds[stop]
        shifted = np.empty(len(kept) + 1, np.int32)
        for time in range(len(shifted)):
            shifted[time] = bounds[first + time] - low
        part = FrameLattice(
            shifted, widths[first : stop + 1], arcs[low:high], costs[low:high], max_id
        )
        return True, part
    num_states, arcs, costs, ids = _unlabelled(lattice, start, end, kept)
    timed = timed_arrays(num_states, np.int64(0), arcs, costs, ids)  # type: ignore[arg-type]
    # A `FrameLattice` always has a path. Without one, `expanded` would read out of bounds.
    if timed.num_frames <= 0:
        return False, lattice
    return expanded(timed, HASH_ACOUSTIC_SCALE)


@inline_kernel
def _unlabelled(
    lattice: FrameLattice, start: int, end: int, kept: Int32s
) -> tuple[int, Int32s, Float64s, Int32s]:
    """The arrays of a `Lattice` in which the frames that are not kept are epsilons."""
    bounds, widths, arcs, costs, _ = lattice
    most = bounds[end] - bounds[start] + 1
    new_arcs, new_costs = np.empty((most, 4), np.int32), np.empty((most, 2), np.float64)
    ids = np.empty(most, np.int32)
    base = count = num_ids = passed = 0
    for frame in range(start, end):
        is_kept = passed < len(kept) and kept[passed] == frame
        passed += is_kept
        if not is_kept and widths[frame] == 1 and widths[frame + 1] == 1:
            continue
        for arc in range(bounds[frame], bounds[frame + 1]):
            new_arcs[count, SOURCE] = base + arcs[arc, SOURCE]
            new_arcs[count, TARGET] = base + widths[frame] + arcs[arc, TARGET]
            new_arcs[count, WORD], new_arcs[count, LENGTH] = 0, is_kept
            new_costs[count, GRAPH] = costs[arc, GRAPH]
            new_costs[count, ACOUSTIC] = costs[arc, ACOUSTIC]
            ids[num_ids] = arcs[arc, LABEL]
            count += 1
            num_ids += is_kept
        base += widths[frame]
    new_arcs[count, SOURCE], new_arcs[count, TARGET] = base, FINAL
    new_arcs[count, WORD] = new_arcs[count, LENGTH] = 0
    new_costs[count, GRAPH] = new_costs[count, ACOUSTIC] = 0.0
    return base + 1, new_arcs[: count + 1], new_costs[: count + 1], ids[:num_ids]

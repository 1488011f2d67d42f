"""Taking a stretch out of a lattice, and frames out of that."""

import numpy as np

from egsmith.arrays import Float64s, Int32s
from egsmith.errors import DataError
from egsmith.jit import kernel
from egsmith.lattice.compact import ACOUSTIC, FINAL, GRAPH, LENGTH, SOURCE, TARGET, WORD
from egsmith.lattice.expansion import expand_timed
from egsmith.lattice.frames import LABEL, FrameLattice
from egsmith.lattice.options import HASH_ACOUSTIC_SCALE
from egsmith.lattice.state_times import assign_times_to_arrays


def excise(lattice: FrameLattice, start: int, end: int, kept: Int32s) -> FrameLattice:
    """The lattice between two times that have one state each, with only the frames in `kept`.

    Paths keep their relative probabilities. `kept` rises, and is not empty.
    """
    bounds, widths = lattice.bounds, lattice.widths
    first, stop = kept.item(0), kept.item(-1) + 1
    if not (0 <= start <= first < stop <= end < len(widths) and widths[start] == widths[end] == 1):
        raise DataError(f"a lattice cannot be split exactly at the times {start} and {end}")
    if stop - first == len(kept) and widths.item(first) == widths.item(stop) == 1:
        times = slice(first, stop + 1)
        span = slice(bounds.item(first), bounds.item(stop))
        arcs, costs = lattice.arcs[span], lattice.costs[span]
        return FrameLattice(bounds[times] - span.start, widths[times], arcs, costs, lattice.max_id)
    num_states, arcs, costs, ids = _unlabelled(lattice, start, end, np.array(kept, np.int32))
    timed = assign_times_to_arrays(num_states, 0, arcs, costs, ids)
    return expand_timed(timed, HASH_ACOUSTIC_SCALE)


@kernel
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

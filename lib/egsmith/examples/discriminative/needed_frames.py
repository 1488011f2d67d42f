"""Which frames training needs, where a lattice splits, and which feature rows a piece keeps.

Nothing here looks at costs, so it holds however a trainer rescores the lattice.
"""

import numpy as np

from egsmith.arrays import Bytes, Int32s
from egsmith.jit import kernel
from egsmith.lattice.criteria import CriterionTables
from egsmith.lattice.frames import LABEL

NOTHING, LABELS, LIKELIHOODS, DERIVATIVE = range(4)
"""A frame's relevance: what training needs of it. Each level includes those before it.

LABELS: its arcs share a pdf but not a phone, which accuracy, silence and boosting can tell apart.
LIKELIHOODS: it has rival pdfs, so it needs its whole context window.
"""


@kernel
def frame_relevance(
    bounds: Int32s, arcs: Int32s, alignment: Int32s, tables: CriterionTables
) -> Bytes:
    """The relevance of each frame of a `FrameLattice`, given its `checked_alignment`."""
    pdfs, phones, _, is_mmi, drop_frames = tables
    relevance = np.empty(len(alignment), np.uint8)
    for frame in range(len(alignment)):
        first = arcs[bounds[frame], LABEL]
        if bounds[frame + 1] - bounds[frame] == 1 and not is_mmi:
            relevance[frame] = NOTHING
            continue
        rival_pdfs = rival_phones = overlap = False
        for arc in range(bounds[frame], bounds[frame + 1]):
            label = arcs[arc, LABEL]
            rival_pdfs |= pdfs[label] != pdfs[first]
            rival_phones |= phones[label] != phones[first]
            overlap |= pdfs[label] == pdfs[alignment[frame]]
        if is_mmi and not overlap and not drop_frames:
            relevance[frame] = DERIVATIVE
        elif rival_pdfs:
            relevance[frame] = LIKELIHOODS if is_mmi and not overlap else DERIVATIVE
        else:
            relevance[frame] = LABELS if rival_phones else NOTHING
    return relevance


@kernel
def find_segments(widths: Int32s, relevance: Bytes, split: bool) -> Int32s:
    """Rows of start, end and frames with a derivative. Segments end where paths have just met."""
    segments = np.empty((len(relevance), 3), np.int32)
    count = start = needed = 0
    for end in range(1, len(relevance) + 1):
        needed += relevance[end - 1] == DERIVATIVE
        if end == len(relevance) or (split and widths[end] == 1 and widths[end - 1] > 1):
            segments[count, 0], segments[count, 1], segments[count, 2] = start, end, needed
            count += 1
            start = end
            needed = 0
    return segments[:count]


@kernel
def kept_rows(
    relevance: Bytes, start: int, end: int, left: int, right: int, excise: bool
) -> Int32s:
    """A segment's frames that stay, between `left` and `right` rows of context.

    A frame whose likelihoods matter keeps the `left` frames before it and the `right` after it:
    as labelled frames inside the piece, and as context at its ends. Some frame must be needed.
    """
    while excise and relevance[start] == NOTHING:
        start += 1
    while excise and relevance[end - 1] == NOTHING:
        end -= 1
    rows = np.empty(left + end - start + right, np.int32)
    count = 0
    behind, ahead = start - left - right - 1, start
    for frame in range(start - left, end + right):
        if start <= frame < end and excise:
            while ahead < end and (ahead < frame or relevance[ahead] < LIKELIHOODS):
                ahead += 1
            if ahead == frame:
                behind = frame
            in_window = frame - behind <= right or (ahead < end and ahead - frame <= left)
            if relevance[frame] == NOTHING and not in_window:
                continue
        rows[count] = min(max(frame, 0), len(relevance) - 1)
        count += 1
    return rows[:count]

"""What `nnet3-discriminative-copy-egs` can change: an example's times."""

from collections.abc import Iterable, Iterator

import numpy as np

from egsmith.errors import located
from egsmith.examples.nnet3.layout import FIRST_TIME, LAST_TIME
from egsmith.examples.nnet3.selection import shifted
from egsmith.examples.nnet3.sequence_layout import ShiftOptions
from egsmith.examples.nnet3_discriminative.codec import lay_out
from egsmith.io.blocks import RecordBlock


def edited(
    blocks: Iterable[RecordBlock], options: ShiftOptions, name: str
) -> Iterator[RecordBlock]:
    """`name` is the input's, for errors."""
    for block in blocks:
        if options.frame_shift and len(block):
            with located(name):
                layout = lay_out(block)
                times = layout.ios[:, FIRST_TIME : LAST_TIME + 1].copy()
                shifts = layout.shifts(options.frame_shift)
                block = shifted(layout, np.arange(len(layout)), times, shifts)
        yield block

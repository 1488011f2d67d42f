"""What `nnet3-chain-copy-egs` can change: an example's context, times, weight and output name."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Float32s, Int64s
from egsmith.examples.chain.codec import lay_out
from egsmith.examples.chain.layout import ChainLayout
from egsmith.examples.nnet3.editing import Editor
from egsmith.examples.nnet3.layout import FIRST_TIME, LAST_TIME
from egsmith.examples.nnet3.selection import ContextLimit, main_ios, refuse_ios, shifted
from egsmith.examples.nnet3.sequence_layout import ShiftOptions
from egsmith.io.blocks import RecordBlock
from egsmith.options import option


@dataclass(frozen=True, kw_only=True)
class ChainEditOptions(ShiftOptions):
    left_context: int = option(
        -1, "Then trim the input to this many frames before the output.", at_least=-1, at_most=2**31
    )
    right_context: int = option(
        -1, "Then trim the input to this many frames after the output.", at_least=-1, at_most=2**31
    )
    weights: str = option("", "Table of a factor for the weight of each example's `output`.")
    outputs: str = option("", "Table of a new name for each example's `output`.")

    @property
    def trims(self) -> bool:
        return self.left_context >= 0 or self.right_context >= 0


def edited(
    blocks: Iterable[RecordBlock], options: ChainEditOptions, name: str = "examples"
) -> Iterator[RecordBlock]:
    """Weigh, shift, trim and rename, in that order. `name` is the input's, for errors.

    An example that is absent from a table of weights or names is skipped with a warning.
    """
    context = ContextLimit(options.left_context, options.right_context)

    def select(layout: ChainLayout) -> RecordBlock:
        times = layout.ios[:, FIRST_TIME : LAST_TIME + 1].copy()
        shifts = layout.shifts(options.frame_shift)
        if options.trims:
            inputs, outputs = main_ios(layout)
            # `times` are from before the shift, and context is counted after it.
            lag = shifts[outputs] - shifts[inputs]
            context.narrow(times, inputs, times[outputs] + lag[:, None])
        return shifted(layout, np.arange(len(layout)), times, shifts)

    editor = Editor(lay_out, _scaled, select if options.trims or options.frame_shift else None)
    return editor.edit(blocks, options.weights, options.outputs, name)


def _scaled(layout: ChainLayout, outputs: Int64s, factors: Float32s) -> RecordBlock:
    with np.errstate(over="ignore"):
        weights = layout.weights(outputs) * factors
    overflows = np.zeros(len(layout.ios), np.bool_)
    overflows[outputs] = np.isinf(weights)
    refuse_ios(layout, overflows, "would have an infinite weight")
    data = layout.data.copy()
    data[layout.weight_bytes(outputs)] = weights.view(np.uint8).reshape(-1, 4)
    return RecordBlock(data, layout.bounds)

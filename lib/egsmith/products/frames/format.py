"""The format of nnet2 examples."""

import functools

from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.io.blocks import read_blocks
from egsmith.io.formats import Format


def _value_type(token: bytes) -> object:
    from egsmith.products.frames.inspection import VALUE_TYPE

    return VALUE_TYPE


FORMAT = Format(
    name="nnet2 example",
    token=b"<NnetExample>",
    codec=FRAME_EXAMPLE,
    read_blocks=functools.partial(read_blocks, codec=FRAME_EXAMPLE),
    stem="egs",
    value_type=_value_type,
)

"""The format of nnet2 examples."""

import functools

from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.io.blocks import read_blocks
from egsmith.io.formats import Format

FORMAT = Format(
    name="nnet2 example",
    token=b"<NnetExample>",
    codec=FRAME_EXAMPLE,
    read_blocks=functools.partial(read_blocks, codec=FRAME_EXAMPLE),
    stem="egs",
    inspection="egsmith.products.frames.inspection",
)

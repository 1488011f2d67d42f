"""The format of discriminative examples."""

import functools

from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.io.blocks import read_blocks
from egsmith.io.formats import Format

FORMAT = Format(
    name="discriminative example",
    token=b"<DiscriminativeNnetExample>",
    codec=DISCRIMINATIVE_EXAMPLE,
    read_blocks=functools.partial(read_blocks, codec=DISCRIMINATIVE_EXAMPLE),
    stem="degs",
    inspection="egsmith.products.discriminative.inspection",
)

"""The format of discriminative examples."""

import functools

from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.io.blocks import read_blocks
from egsmith.io.formats import Format


def _value_type(token: bytes) -> object:
    from egsmith.products.discriminative.inspection import VALUE_TYPE

    return VALUE_TYPE


FORMAT = Format(
    name="discriminative example",
    token=b"<DiscriminativeNnetExample>",
    codec=DISCRIMINATIVE_EXAMPLE,
    read_blocks=functools.partial(read_blocks, codec=DISCRIMINATIVE_EXAMPLE),
    stem="degs",
    value_type=_value_type,
)

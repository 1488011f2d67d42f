"""The two formats of discriminative examples, nnet2's and nnet3's."""

import functools
from dataclasses import replace

from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE
from egsmith.io.blocks import read_blocks
from egsmith.io.contents import Content
from egsmith.io.formats import Format


def _value_type(token: bytes) -> object:
    from egsmith.products.discriminative.inspection import NNET3_VALUE_TYPE, VALUE_TYPE

    return NNET3_VALUE_TYPE if token == NNET3_FORMAT.token else VALUE_TYPE


FORMAT = Format(
    name="discriminative example",
    token=b"<DiscriminativeNnetExample>",
    codec=DISCRIMINATIVE_EXAMPLE,
    read_blocks=functools.partial(read_blocks, codec=DISCRIMINATIVE_EXAMPLE),
    stem="degs",
    value_type=_value_type,
)
NNET3_FORMAT = Format(
    name="nnet3 discriminative example",
    token=b"<Nnet3DiscriminativeEg>",
    codec=NNET3_DISCRIMINATIVE_EXAMPLE,
    read_blocks=functools.partial(read_blocks, codec=NNET3_DISCRIMINATIVE_EXAMPLE),
    stem="degs",
    value_type=_value_type,
)
FORMATS = (FORMAT, NNET3_FORMAT)


def advising(format: Format, command: str) -> Format:
    """One of the two, whose reader names `command` if it meets an example of the other."""
    advice = {
        Content.DISCRIMINATIVE_EXAMPLE: f"that is nnet2's kind, so use {command}",
        Content.NNET3_DISCRIMINATIVE_EXAMPLE: f"use {command}",
    }
    codec = replace(format.codec, advice={str(kind): text for kind, text in advice.items()})
    return replace(format, codec=codec, read_blocks=functools.partial(read_blocks, codec=codec))

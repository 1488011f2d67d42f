"""The format of chain examples."""

from egsmith.examples.chain.codec import CHAIN_EXAMPLE, read_records
from egsmith.io.formats import Format


def _value_type(token: bytes) -> object:
    from egsmith.products.chain.inspection import RELATED_TYPES, VALUE_TYPE

    return RELATED_TYPES.get(token, VALUE_TYPE)


FORMAT = Format(
    name="chain example",
    token=b"<Nnet3ChainEg>",
    codec=CHAIN_EXAMPLE,
    read_blocks=read_records,
    stem="cegs",
    value_type=_value_type,
    related_tokens=(b"<Supervision>",),
)

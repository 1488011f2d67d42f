"""The format of nnet3 examples."""

from egsmith.examples.nnet3.codec import NNET3_EXAMPLE, read_records
from egsmith.io.formats import Format


def _value_type(token: bytes) -> object:
    from egsmith.products.nnet3.inspection import VALUE_TYPE

    return VALUE_TYPE


FORMAT = Format(
    name="nnet3 example",
    token=b"<Nnet3Eg>",
    codec=NNET3_EXAMPLE,
    read_blocks=read_records,
    stem="egs",
    value_type=_value_type,
)

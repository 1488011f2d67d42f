"""The format of nnet3 examples."""

from egsmith.examples.nnet3.codec import NNET3_EXAMPLE, read_records
from egsmith.io.formats import Format

FORMAT = Format(
    name="nnet3 example",
    token=b"<Nnet3Eg>",
    codec=NNET3_EXAMPLE,
    read_blocks=read_records,
    stem="egs",
    inspection="egsmith.products.nnet3.inspection",
)

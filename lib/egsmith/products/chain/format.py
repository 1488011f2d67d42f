"""The format of chain examples."""

from egsmith.examples.chain.codec import CHAIN_EXAMPLE, read_records
from egsmith.io.formats import Format

FORMAT = Format(
    name="chain example",
    token=b"<Nnet3ChainEg>",
    codec=CHAIN_EXAMPLE,
    read_blocks=read_records,
    stem="cegs",
    inspection="egsmith.products.chain.inspection",
    related_tokens=(b"<Supervision>",),
)

"""How large a chain example is. Snakemake asks, so nothing here imports Numba."""

from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.features.plan import Plan
from egsmith.products.chain.options import in_own_keys
from egsmith.products.nnet3 import sizes as nnet3
from egsmith.recipe.sizes import ExampleSize

USUAL_GRAPH_BYTES = 45
"""For each supervised frame, from the lattice of a transcript. `check` measures the real figure."""
# nnet3's size counts a label for each supervised frame, where this one has a weight and an index.
_LABEL_BYTES, _WEIGHT_BYTES = 24, 5
_GRAPH_HEADER_BYTES = 120


def example_size(
    plan: Plan,
    frames: float,
    chunking: ChunkOptions,
    compress: bool,
    graph_bytes: float = USUAL_GRAPH_BYTES,
) -> ExampleSize:
    size = nnet3.example_size(plan, frames, chunking, compress)
    supervised = size.frames / chunking.frame_subsampling_factor
    more = _GRAPH_HEADER_BYTES + supervised * (graph_bytes + _WEIGHT_BYTES - _LABEL_BYTES)
    return size._replace(bytes=size.bytes + more, cause=in_own_keys(size.cause))

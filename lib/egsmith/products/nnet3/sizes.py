"""How large an nnet3 example is. Snakemake asks, so nothing here imports Numba."""

from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.features.plan import Plan
from egsmith.recipe.sizes import ExampleSize

_RECORD_BYTES = 200


def example_size(plan: Plan, frames: float, chunking: ChunkOptions, compress: bool) -> ExampleSize:
    chunk = stride = frames
    if chunking.num_frames != WHOLE_UTTERANCE:
        chunk = min(chunking.chunk_sizes[0], frames)
        stride = chunking.chunk_sizes[0] - chunking.num_frames_overlap
    rows = chunking.left_context + chunk + chunking.right_context
    values = (rows + (8 if compress else 0)) * plan.feature_dim + 2 * plan.ivector_dim
    outputs = chunk / chunking.frame_subsampling_factor
    labels = _target_bytes(outputs, plan.target_dim, compress) if plan.target_dim else 24 * outputs
    size = _RECORD_BYTES + values * (1 if compress else 4) + rows + labels
    return ExampleSize(chunk, stride, size, describe_shape(chunking))


def _target_bytes(rows: float, dim: int, compress: bool) -> float:
    """Compressed, up to 8 rows take 2 bytes a value. More take one, and 8 for each column."""
    return rows + dim * (min(2 * rows, rows + 8) if compress else 4 * rows)


def describe_shape(chunking: ChunkOptions) -> str:
    shape = f"frames-per-eg {','.join(map(str, chunking.num_frames))}"
    if chunking.num_frames_overlap:
        shape += f", num-frames-overlap {chunking.num_frames_overlap}"
    return (
        f"{shape}, left-context {chunking.left_context} and right-context {chunking.right_context}"
    )

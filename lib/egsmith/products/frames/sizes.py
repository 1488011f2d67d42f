"""How large an nnet2 example is. Snakemake asks, so nothing here imports Numba."""

from egsmith.features.plan import Plan
from egsmith.recipe.sizes import ExampleSize

_RECORD_BYTES = 110


def example_size(plan: Plan, frames: float, frames_per_eg: int = 1) -> ExampleSize:
    labelled = min(frames_per_eg, frames)
    rows = plan.left_context + labelled + plan.right_context
    matrix = plan.feature_dim * (rows + 8 if rows > 8 else 2 * rows)
    vector = 4 * (plan.ivector_dim + plan.speaker_dim)
    cause = f"left-context {plan.left_context} and right-context {plan.right_context}"
    return ExampleSize(labelled, labelled, _RECORD_BYTES + matrix + 5 * labelled + vector, cause)

"""Comparing the gradient hashes of two tables, and telling whether compression is the cause."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Float32s
from egsmith.errors import DataError
from egsmith.examples.discriminative.archives import hash_table
from egsmith.examples.discriminative.example import DiscriminativeExample
from egsmith.examples.discriminative.hashing import GradientHash
from egsmith.io.compression import CompressedMatrix, rounding_steps
from egsmith.lattice.criteria import Criterion

# Features may have been compressed more than once, and repeated edge rows share their errors.
_ROUNDING_MARGIN = 3.0
# Totals that no feature enters differ only by the rounding of costs.
_TOTALS_TOLERANCE = 1e-4


@dataclass(frozen=True)
class TableHash:
    """A table's hash, and the same sum over two other inputs."""

    gradient: GradientHash
    rounding: GradientHash
    """Over noise of the size that compression adds to each feature."""
    totals: GradientHash
    """Over a feature that is always 1."""

    @classmethod
    def of(cls, specifier: str, criterion: Criterion, lm_scale: float) -> "TableHash":
        random = np.random.default_rng(0)

        def widened(example: DiscriminativeExample) -> Float32s:
            inputs = example.inputs()
            noise = np.zeros_like(inputs)
            if isinstance(example.features, CompressedMatrix):
                steps = rounding_steps(example.features)
                noise[:, : steps.shape[1]] = steps * (random.random(steps.shape, np.float32) - 0.5)
            return np.hstack([inputs, noise, np.ones((len(inputs), 1), np.float32)])

        whole = hash_table(specifier, criterion, lm_scale=lm_scale, inputs=widened)
        dim = whole.matrix.shape[1] // 2
        parts = np.hsplit(whole.matrix, [dim, 2 * dim])
        return cls(*(dataclasses.replace(whole, matrix=part) for part in parts))


def compare_hashes(table: TableHash, reference: TableHash, threshold: float) -> float:
    """The relative difference. One over `threshold` is an error, whatever its cause."""
    difference = table.gradient.difference(reference.gradient)
    size = reference.gradient.norm()
    if difference <= threshold:
        if size == 0:
            raise DataError("neither has any gradient, so there is nothing to compare")
        return difference
    message = (
        f"their gradient hashes differ by {difference:.3g}, over the threshold of {threshold:g}"
    )
    if size > 0 and table.totals.difference(reference.totals) <= _TOTALS_TOLERANCE:
        expected = math.hypot(table.rounding.norm(), reference.rounding.norm()) / size
        if difference <= _ROUNDING_MARGIN * expected:
            message += (
                f"; compression of the features explains about {expected:.2g}, and each pdf's "
                "total derivative agrees; to be sure, compare examples made with --compress=false"
            )
    raise DataError(message)

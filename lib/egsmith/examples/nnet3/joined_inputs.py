"""Finding each utterance's iVectors beside a table of features, and checking that all fit."""

from egsmith.arrays import Float32s
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.examples.lengths import LengthRule
from egsmith.examples.nnet3.chunks import TOO_SHORT
from egsmith.examples.nnet3.options import ExtractionOptions
from egsmith.io.join import FailurePolicy, TableJoin, UtteranceCounts, fail_if_none_used
from egsmith.io.matrices import MATRIX, StoredMatrix


def fail_if_unlabelled(limit: float) -> FailurePolicy:
    """Utterances that are merely too short do not count toward `limit`."""

    def policy(counts: UtteranceCounts) -> str | None:
        unlabelled = counts.skipped.total() - counts.skipped[TOO_SHORT]
        if counts.used and unlabelled > limit * counts.total:
            return (
                f"{unlabelled} of its {counts.total} utterances lack usable labels or iVectors, "
                f"but max-skipped is {limit:g}{counts.reasons}"
            )
        return fail_if_none_used(counts)

    return policy


class JoinedInputs:
    """Lengths that do not fit make an utterance unusable. Dimensions that differ are errors."""

    def __init__(
        self,
        join: TableJoin,
        options: ExtractionOptions,
        *,
        label_tolerance: int,
        ivector_tolerance: int,
    ) -> None:
        ivectors = options.online_ivectors or options.ivectors
        self.has_ivectors = bool(ivectors)
        self._ivectors = join.attach(ivectors, MATRIX, "iVectors") if ivectors else None
        self._period = options.online_ivector_period
        self._lengths = LengthRule(
            subsampling=options.frame_subsampling_factor,
            tolerance=label_tolerance,
            ivector_tolerance=ivector_tolerance,
            allows_full_rate=False,
            allows_one_period=False,
        )
        self._first_dims: dict[str, tuple[str, int]] = {}

    def ivectors(self, utterance: str, frames: int) -> Float32s | None:
        if self._ivectors is None:
            return None
        ivectors = self._ivectors.require(utterance)
        if self._lengths.refuses_ivectors(frames, len(ivectors), self._period):
            raise UnusableUtteranceError(
                f"has {frames} frames, but {len(ivectors)} iVectors of period {self._period}",
                "wrong iVector length",
            )
        return ivectors

    def check_labels(self, frames: int, labels: int, noun: str) -> None:
        if self._lengths.refuses_labels(frames, labels):
            expected = self._lengths.expected_labels(frames)
            subsampled = "" if expected == frames else f" ({expected} after subsampling)"
            factor = round(frames / max(labels, 1))
            would_fit = factor > 0 and -(-frames // factor) == labels
            hint = f", which fits --frame-subsampling-factor={factor}" if would_fit else ""
            raise UnusableUtteranceError(
                f"has {labels} {noun}, but {frames} frames{subsampled}{hint}", "wrong length"
            )

    def check_dimensions(
        self, utterance: str, features: StoredMatrix, ivectors: Float32s | None
    ) -> None:
        self.check_dimension(utterance, "features", features.shape[1])
        if ivectors is not None:
            self.check_dimension(utterance, "iVectors", ivectors.shape[1])

    def check_dimension(self, utterance: str, what: str, dim: int) -> None:
        first, expected = self._first_dims.setdefault(what, (utterance, dim))
        if dim != expected:
            raise DataError(f"has {what} of dimension {dim}, but {first} has {expected}")

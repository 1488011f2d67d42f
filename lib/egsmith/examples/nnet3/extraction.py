"""Examples from whole tables of features and labels: the work of `nnet3-get-egs`."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from egsmith.arrays import Float32s
from egsmith.errors import DataError, EgsmithError, UnusableUtteranceError
from egsmith.examples.lengths import LengthRule
from egsmith.examples.nnet3.building import Utterance, build_group
from egsmith.examples.nnet3.chunks import TOO_SHORT, KaldiPlanner, plan_chunks
from egsmith.examples.nnet3.labels import PACKED_LABELS, PackedLabels, unpacked
from egsmith.examples.nnet3.options import Nnet3ExampleOptions
from egsmith.io.blocks import RecordBlock
from egsmith.io.matrices import MATRIX, STORED_MATRIX, StoredMatrix
from egsmith.io.random_access import RandomAccessTable
from egsmith.io.tables import read_table, table_name, unique_keys
from egsmith.progress import tracked
from egsmith.randomness import derive_key

_log = logging.getLogger(__name__)
# Enough to spread the cost of a kernel call, and few enough to stay in the CPU's cache.
_FRAMES_AT_A_TIME = 8000

_Usable = tuple[Utterance, PackedLabels]


def extract_nnet3_examples(
    features: str, posteriors: str, options: Nnet3ExampleOptions, *, root: Path | None = None
) -> Iterator[RecordBlock]:
    """Yield the examples of the usable utterances. The arguments are table specifiers."""
    name = table_name(features)
    with contextlib.ExitStack() as stack:
        labels = stack.enter_context(RandomAccessTable(posteriors, PACKED_LABELS, root=root))
        ivectors = None
        if specifier := options.online_ivectors or options.ivectors:
            ivectors = stack.enter_context(RandomAccessTable(specifier, MATRIX, root=root))
        table = read_table(features, STORED_MATRIX, root=root)
        stack.callback(table.close)
        cutter = _Cutter(name, labels, ivectors, options)
        for group in _groups(tracked(unique_keys(table, name), "utterances")):
            if usable := cutter.plan(group):
                yield cutter.build(usable)
    cutter.conclude()


def _groups(table: Iterable[tuple[str, StoredMatrix]]) -> Iterator[list[tuple[str, StoredMatrix]]]:
    group, frames = [], 0
    for record in table:
        group.append(record)
        frames += len(record[1])
        if frames >= _FRAMES_AT_A_TIME:
            yield group
            group, frames = [], 0
    yield group


class _Cutter:
    def __init__(
        self,
        name: str,
        posteriors: RandomAccessTable[PackedLabels],
        ivectors: RandomAccessTable[Float32s] | None,
        options: Nnet3ExampleOptions,
    ) -> None:
        self._name = name
        self._posteriors = posteriors
        self._ivectors = ivectors
        self._options = options
        self._lengths = LengthRule(
            subsampling=options.frame_subsampling_factor,
            tolerance=options.targets_length_tolerance,
            ivector_tolerance=options.length_tolerance,
            allows_full_rate=False,
            allows_one_period=False,
        )
        self._kaldi = KaldiPlanner(options, has_ivectors=ivectors is not None)
        self._first_dims: dict[str, tuple[str, int]] = {}
        self._skipped: Counter[str] = Counter()
        self._used = self._examples = self._label_frames = self._lost_frames = 0

    def plan(self, group: list[tuple[str, StoredMatrix]]) -> list[_Usable]:
        """Those of the utterances that can be used, with all that they are built from."""
        labels = [self._posteriors.get(key) for key, _ in group]
        vectors = [None if self._ivectors is None else self._ivectors.get(key) for key, _ in group]
        usable = []
        for (utterance, features), posteriors, ivectors in zip(group, labels, vectors, strict=True):
            try:
                usable.append(self._plan_one(utterance, features, posteriors, ivectors))
            except EgsmithError as error:
                error.locate(f"{self._name}: utterance {utterance}")
                if not isinstance(error, UnusableUtteranceError):
                    raise
                _log.warning("%s; skipping it", error)
                self._skipped[error.reason] += 1
        return usable

    def build(self, usable: list[_Usable]) -> RecordBlock:
        try:
            return build_group(
                [utterance for utterance, _ in usable],
                unpacked([labels for _, labels in usable]),
                self._options.num_pdfs,
                ivector_period=self._options.online_ivector_period,
                compress=self._options.compress,
            )
        except DataError as error:
            if len(usable) > 1:
                # Alone, the utterance at fault raises the error under its own name.
                for each in usable:
                    self.build([each])
            error.locate(f"{self._name}: utterance {usable[0][0].key}")
            raise

    def conclude(self) -> None:
        """Account for every utterance and frame, or fail if too few were used."""
        skipped, limit = self._skipped, self._options.max_skipped
        reasons = "".join(f"; {reason}: {count}" for reason, count in sorted(skipped.items()))
        total, unlabelled = self._used + skipped.total(), skipped.total() - skipped[TOO_SHORT]
        if not self._used:
            raise DataError(f"{self._name}: none of its {total} utterances can be used{reasons}")
        if unlabelled > limit * total:
            raise DataError(
                f"{self._name}: {unlabelled} of its {total} utterances lack usable labels or "
                f"iVectors, but max-skipped is {limit:g}{reasons}"
            )
        _log.info("made %d examples of %d utterances%s", self._examples, self._used, reasons)
        _log.info("%d of %d label frames fall in no chunk", self._lost_frames, self._label_frames)

    def _plan_one(
        self,
        utterance: str,
        features: StoredMatrix,
        posteriors: PackedLabels | None,
        ivectors: Float32s | None,
    ) -> _Usable:
        if posteriors is None:
            raise UnusableUtteranceError(f"is not in {self._posteriors.name}", "no posteriors")
        if self._ivectors is not None and ivectors is None:
            raise UnusableUtteranceError(f"is not in {self._ivectors.name}", "no iVectors")
        options, (length, dim) = self._options, features.shape
        self._check_lengths(length, posteriors.frames, ivectors)
        key = derive_key(options.srand or 0, "nnet3 chunks", utterance)
        is_seeded = options.srand is not None
        plan = plan_chunks(length, options, key) if is_seeded else self._kaldi.plan(length, key)
        self._check_dim("features", utterance, dim)
        if ivectors is not None:
            self._check_dim("iVectors", utterance, ivectors.shape[1])
        self._used += 1
        self._examples += len(plan)
        self._label_frames += plan.label_frames
        self._lost_frames += plan.lost_frames
        return Utterance(utterance, plan, features, posteriors.frames, ivectors), posteriors

    def _check_lengths(self, frames: int, labels: int, ivectors: Float32s | None) -> None:
        period = self._options.online_ivector_period
        if ivectors is not None and self._lengths.refuses_ivectors(frames, len(ivectors), period):
            raise UnusableUtteranceError(
                f"has {frames} frames, but {len(ivectors)} iVectors of period {period}",
                "wrong iVector length",
            )
        if self._lengths.refuses_labels(frames, labels):
            expected = self._lengths.expected_labels(frames)
            subsampled = "" if expected == frames else f" ({expected} after subsampling)"
            raise UnusableUtteranceError(
                f"has {labels} labels, but {frames} frames{subsampled}", "wrong length"
            )

    def _check_dim(self, what: str, utterance: str, dim: int) -> None:
        first, expected = self._first_dims.setdefault(what, (utterance, dim))
        if dim != expected:
            raise DataError(f"has {what} of dimension {dim}, but {first} has {expected}")

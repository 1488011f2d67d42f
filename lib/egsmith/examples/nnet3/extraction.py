"""Examples from whole tables of features and labels: the work of `nnet3-get-egs`."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.examples.nnet3.building import build_examples, check_lengths
from egsmith.examples.nnet3.chunks import TOO_SHORT, ChunkPlan, KaldiPlanner, plan_chunks
from egsmith.examples.nnet3.options import GetOptions
from egsmith.hmm.posteriors import POSTERIORS
from egsmith.io.blocks import RecordBlock
from egsmith.io.matrices import MATRIX, STORED_MATRIX, StoredMatrix
from egsmith.io.random_access import RandomAccessTable
from egsmith.io.tables import read_table, table_name, unique_keys
from egsmith.progress import tracked
from egsmith.randomness import derive_key

_log = logging.getLogger(__name__)


def extract_examples(
    features: str, posteriors: str, options: GetOptions, *, root: Path | None = None
) -> Iterator[RecordBlock]:
    """Yield the examples of each usable utterance. The arguments are table specifiers."""
    name = table_name(features)
    skipped: Counter[str] = Counter()
    with contextlib.ExitStack() as stack:
        cutter = _Cutter(stack, name, posteriors, options, root)
        table = stack.enter_context(
            contextlib.closing(read_table(features, STORED_MATRIX, root=root))
        )
        for utterance, matrix in tracked(unique_keys(table, name), "utterances"):
            try:
                block = cutter.cut(utterance, matrix)
            except UnusableUtteranceError as error:
                _log.warning("%s; skipping it", error)
                skipped[error.reason] += 1
            else:
                yield block
    reasons = "".join(f"; {reason}: {count}" for reason, count in sorted(skipped.items()))
    total, unlabelled = cutter.utterances + skipped.total(), skipped.total() - skipped[TOO_SHORT]
    if not cutter.utterances:
        raise DataError(f"{name}: none of its {total} utterances can be used{reasons}")
    if unlabelled > options.max_skipped * total:
        raise DataError(
            f"{name}: {unlabelled} of its {total} utterances lack usable labels or iVectors, "
            f"but max-skipped is {options.max_skipped:g}{reasons}"
        )
    _log.info("cut %d of %d utterances%s", cutter.utterances, total, reasons)
    _log.info(
        "made %d examples; %d of %d label frames fall in no chunk",
        cutter.examples,
        cutter.lost_frames,
        cutter.label_frames,
    )


class _Cutter:
    def __init__(
        self,
        stack: contextlib.ExitStack,
        name: str,
        posteriors: str,
        options: GetOptions,
        root: Path | None,
    ) -> None:
        self.utterances = self.examples = self.label_frames = self.lost_frames = 0
        self._name = name
        self._options = options
        self._posteriors = stack.enter_context(RandomAccessTable(posteriors, POSTERIORS, root=root))
        self._ivectors = None
        if ivectors := options.online_ivectors or options.ivectors:
            self._ivectors = stack.enter_context(RandomAccessTable(ivectors, MATRIX, root=root))
        self._kaldi = KaldiPlanner(options, has_ivectors=bool(ivectors))
        self._first: dict[str, tuple[str, int]] = {}

    def cut(self, utterance: str, features: StoredMatrix) -> RecordBlock:
        options = self._options
        posteriors = self._posteriors.get(utterance)
        ivectors = None if self._ivectors is None else self._ivectors.get(utterance)
        with located(f"{self._name}: utterance {utterance}"):
            if posteriors is None:
                raise UnusableUtteranceError(f"is not in {self._posteriors.name}", "no posteriors")
            if self._ivectors is not None and ivectors is None:
                raise UnusableUtteranceError(f"is not in {self._ivectors.name}", "no iVectors")
            length, dim = features.shape
            check_lengths(
                length,
                len(posteriors),
                options,
                frame_subsampling_factor=options.frame_subsampling_factor,
                num_ivectors=None if ivectors is None else len(ivectors),
                ivector_period=options.online_ivector_period,
            )
            plan = self._plan(utterance, length)
            self._check_dim("features", utterance, dim)
            if ivectors is not None:
                self._check_dim("iVectors", utterance, ivectors.shape[1])
            block = build_examples(
                utterance,
                plan,
                features,
                posteriors,
                options.num_pdfs,
                ivectors=ivectors,
                ivector_period=options.online_ivector_period,
                compress=options.compress,
            )
        self.utterances += 1
        self.examples += len(plan)
        self.label_frames += plan.label_frames
        self.lost_frames += plan.lost_frames
        return block

    def _plan(self, utterance: str, length: int) -> ChunkPlan:
        key = derive_key(self._options.srand or 0, "nnet3 chunks", utterance)
        if self._options.srand is None:
            return self._kaldi.plan(length, key)
        return plan_chunks(length, self._options, key)

    def _check_dim(self, what: str, utterance: str, dim: int) -> None:
        first, expected = self._first.setdefault(what, (utterance, dim))
        if dim != expected:
            raise DataError(f"has {what} of dimension {dim}, but {first} has {expected}")

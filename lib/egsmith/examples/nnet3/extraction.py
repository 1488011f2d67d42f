"""Examples from whole tables: the work of `nnet3-get-egs` and `nnet3-get-egs-dense-targets`."""

import logging
from collections.abc import Iterator
from pathlib import Path

from egsmith.errors import DataError, EgsmithError, UnusableUtteranceError, located
from egsmith.examples.nnet3.building import Utterance, build_group
from egsmith.examples.nnet3.chunks import ChunkPlan, KaldiPlanner, plan_chunks
from egsmith.examples.nnet3.dense_targets import build_dense_examples, fit_targets
from egsmith.examples.nnet3.joined_inputs import JoinedInputs, fail_if_unlabelled
from egsmith.examples.nnet3.labels import PACKED_LABELS, PackedLabels, unpacked
from egsmith.examples.nnet3.options import DenseExampleOptions, Nnet3ExampleOptions
from egsmith.io.blocks import RecordBlock
from egsmith.io.join import TableJoin
from egsmith.io.matrices import STORED_MATRIX, TARGET_MATRIX, StoredMatrix
from egsmith.randomness import derive_key

_log = logging.getLogger(__name__)
# Enough to spread the cost of a kernel call, and few enough to stay in the CPU's cache.
_FRAMES_AT_A_TIME = 8000

_Usable = tuple[Utterance, PackedLabels]


def extract_nnet3_examples(
    features: str, posteriors: str, options: Nnet3ExampleOptions, *, root: Path | None = None
) -> Iterator[RecordBlock]:
    """Yield the examples of the usable utterances. The arguments are table specifiers.

    `features` holds frames x dimension matrices, and `posteriors` the pdf labels of each frame
    after subsampling. An example has an `input` of (left context + chunk + right context) x
    dimension, an `ivector` of 1 x iVector dimension if there are iVectors, and a sparse `output`
    of (chunk / subsampling factor) x pdfs.
    """
    with TableJoin(features, fail_if_unlabelled(options.max_skipped), root=root) as join:
        builder = _SparseBuilder(join, posteriors, options)
        for usable in join.walk(STORED_MATRIX, builder.plan, _FRAMES_AT_A_TIME):
            yield builder.build(usable)
    builder.planner.log_totals()


def extract_dense_examples(
    features: str, targets: str, options: DenseExampleOptions, *, root: Path | None = None
) -> Iterator[RecordBlock]:
    """`extract_nnet3_examples`, where `targets` holds matrices and so each `output` is dense."""
    with TableJoin(features, fail_if_unlabelled(options.max_skipped), root=root) as join:
        builder = _DenseBuilder(join, targets, options)
        for blocks in join.walk(STORED_MATRIX, builder.build):
            yield from blocks
    builder.planner.log_totals()


class _UtterancePlanner:
    def __init__(self, join: TableJoin, options: Nnet3ExampleOptions | DenseExampleOptions) -> None:
        self._counts = join.counts
        self._options = options
        self.inputs = JoinedInputs(
            join,
            options,
            label_tolerance=options.targets_length_tolerance,
            ivector_tolerance=options.length_tolerance,
        )
        self._kaldi = KaldiPlanner(options, has_ivectors=self.inputs.has_ivectors)
        self._examples = self._label_frames = self._lost_frames = 0

    def plan(self, key: str, features: StoredMatrix, num_labels: int, noun: str) -> Utterance:
        """All that an utterance's examples are built from, but for their outputs."""
        length = features.shape[0]
        ivectors = self.inputs.ivectors(key, length)
        self.inputs.check_labels(length, num_labels, noun)
        plan = self._plan_chunks(key, length)
        self.inputs.check_dimensions(key, features, ivectors)
        self._examples += len(plan)
        self._label_frames += plan.label_frames
        self._lost_frames += plan.lost_frames
        return Utterance(key, plan, features, num_labels, ivectors)

    def log_totals(self) -> None:
        counts = self._counts
        _log.info(
            "made %d examples of %d utterances%s", self._examples, counts.used, counts.reasons
        )
        _log.info("%d of %d label frames fall in no chunk", self._lost_frames, self._label_frames)

    def _plan_chunks(self, utterance: str, length: int) -> ChunkPlan:
        key = derive_key(self._options.srand or 0, "nnet3 chunks", utterance)
        if self._options.srand is None:
            return self._kaldi.plan(length, key)
        return plan_chunks(length, self._options, key)


class _SparseBuilder:
    def __init__(self, join: TableJoin, posteriors: str, options: Nnet3ExampleOptions) -> None:
        self._name = join.name
        self._posteriors = join.attach(posteriors, PACKED_LABELS, "posteriors")
        self._options = options
        self.planner = _UtterancePlanner(join, options)

    def plan(self, utterance: str, features: StoredMatrix) -> _Usable:
        try:
            posteriors = self._posteriors.require(utterance)
            return self.planner.plan(utterance, features, posteriors.frames, "labels"), posteriors
        except EgsmithError as error:
            error.locate(f"{self._name}: utterance {utterance}")
            raise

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


class _DenseBuilder:
    def __init__(self, join: TableJoin, targets: str, options: DenseExampleOptions) -> None:
        self._name = join.name
        self._targets = join.attach(targets, TARGET_MATRIX, "targets")
        self._options = options
        self.planner = _UtterancePlanner(join, options)

    def build(self, key: str, features: StoredMatrix) -> RecordBlock:
        with located(f"{self._name}: utterance {key}"):
            targets = self._targets.require(key)
            if not len(targets):
                raise UnusableUtteranceError(f"is empty in {self._targets.name}", "empty targets")
            utterance = self.planner.plan(key, features, len(targets), "rows of targets")
            dim, wanted = targets.shape[1], self._options.num_targets
            if 0 <= wanted != dim:
                raise DataError(f"has targets of dimension {dim}, but num-targets is {wanted}")
            self.planner.inputs.check_dimension(key, "targets", dim)
            return build_dense_examples(
                key,
                utterance.plan,
                features,
                fit_targets(utterance.plan, targets),
                ivectors=utterance.ivectors,
                ivector_period=self._options.online_ivector_period,
                compress=self._options.compress,
            )

"""Examples from whole tables of features and labels: the work of `nnet3-get-egs`."""

import logging
from collections.abc import Iterator
from pathlib import Path

from egsmith.errors import DataError, EgsmithError
from egsmith.examples.nnet3.building import Utterance, build_group
from egsmith.examples.nnet3.chunks import ChunkPlan, KaldiPlanner, plan_chunks
from egsmith.examples.nnet3.joined_inputs import JoinedInputs, fail_if_unlabelled
from egsmith.examples.nnet3.labels import PACKED_LABELS, PackedLabels, unpacked
from egsmith.examples.nnet3.options import Nnet3ExampleOptions
from egsmith.io.blocks import RecordBlock
from egsmith.io.join import TableJoin
from egsmith.io.matrices import STORED_MATRIX, StoredMatrix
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
        planner = _UtterancePlanner(join, posteriors, options)
        for usable in join.walk(STORED_MATRIX, planner.plan, _FRAMES_AT_A_TIME):
            yield planner.build(usable)
    counts = join.counts
    _log.info("made %d examples of %d utterances%s", planner.examples, counts.used, counts.reasons)
    _log.info("%d of %d label frames fall in no chunk", planner.lost_frames, planner.label_frames)


class _UtterancePlanner:
    def __init__(self, join: TableJoin, posteriors: str, options: Nnet3ExampleOptions) -> None:
        self._name = join.name
        self._posteriors = join.attach(posteriors, PACKED_LABELS, "posteriors")
        self._options = options
        self._inputs = JoinedInputs(
            join,
            options,
            label_tolerance=options.targets_length_tolerance,
            ivector_tolerance=options.length_tolerance,
        )
        self._kaldi = KaldiPlanner(options, has_ivectors=self._inputs.has_ivectors)
        self.examples = self.label_frames = self.lost_frames = 0

    def plan(self, utterance: str, features: StoredMatrix) -> _Usable:
        """All that an utterance's examples are built from."""
        try:
            posteriors = self._posteriors.require(utterance)
            ivectors = self._inputs.ivectors(utterance, len(features))
            self._inputs.check_labels(len(features), posteriors.frames, "labels")
            plan = self._plan_chunks(utterance, len(features))
            self._inputs.check_dimensions(utterance, features, ivectors)
        except EgsmithError as error:
            error.locate(f"{self._name}: utterance {utterance}")
            raise
        self.examples += len(plan)
        self.label_frames += plan.label_frames
        self.lost_frames += plan.lost_frames
        return Utterance(utterance, plan, features, posteriors.frames, ivectors), posteriors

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

    def _plan_chunks(self, utterance: str, length: int) -> ChunkPlan:
        key = derive_key(self._options.srand or 0, "nnet3 chunks", utterance)
        if self._options.srand is None:
            return self._kaldi.plan(length, key)
        return plan_chunks(length, self._options, key)

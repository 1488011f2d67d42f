"""Examples from whole tables: the work of `nnet3-discriminative-get-egs`."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from egsmith.errors import OptionError, located
from egsmith.examples.chain.chunks import check_widths, plan_chain_chunks
from egsmith.examples.nnet3.joined_inputs import JoinedInputs, fail_if_unlabelled
from egsmith.examples.nnet3.options import ExtractionOptions, ToleranceOptions
from egsmith.examples.nnet3_discriminative.building import build_examples
from egsmith.examples.nnet3_discriminative.cutting import LUMPED, SupervisionCutter
from egsmith.examples.nnet3_discriminative.options import SplitterOptions
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.blocks import RecordBlock
from egsmith.io.join import TableJoin
from egsmith.io.matrices import INT_VECTOR, STORED_MATRIX, StoredMatrix
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import LENGTH
from egsmith.lattice.frames import check_alignment_ids
from egsmith.options import borrowed, option
from egsmith.randomness import derive_key

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DiscriminativeExampleOptions(SplitterOptions, ExtractionOptions):
    srand: int = option(0, "Seed, from which and its key alone each utterance's chunks follow.")
    length_tolerance: int = borrowed(ToleranceOptions, "length_tolerance")
    keep_short: bool = option(False, "Give an utterance too short for any chunk one of its own.")
    remove_output_symbols: bool = option(True, "Words are always removed, as in Kaldi.")
    remove_epsilons: bool = option(True, "Epsilons are always removed, as in Kaldi.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.remove_output_symbols and self.remove_epsilons):
            name = "remove-epsilons" if self.remove_output_symbols else "remove-output-symbols"
            raise OptionError(f"{name} cannot be false: a chunk keeps neither words nor epsilons")


def extract_discriminative_examples(
    model: str, features: str, lattices: str, alignments: str, options: DiscriminativeExampleOptions
) -> Iterator[RecordBlock]:
    """Yield the examples of the usable utterances.

    `model` names a file that starts with a transition model. The next three arguments are table
    specifiers, of frames x dimension matrices, denominator lattices and alignments.
    """
    check_widths(options)
    cutter = SupervisionCutter(read_transition_model(model), options)
    with TableJoin(features, fail_if_unlabelled(options.max_skipped)) as join:
        maker = _ExampleMaker(join, lattices, alignments, cutter, options)
        for blocks in join.walk(STORED_MATRIX, maker.make):
            yield from blocks
    counts = join.counts
    _log.info("made %d examples of %d utterances%s", maker.examples, counts.used, counts.reasons)
    _log.info("%d of their %d supervised frames fall in no chunk", maker.lost_frames, maker.frames)


class _ExampleMaker:
    def __init__(
        self,
        join: TableJoin,
        lattices: str,
        alignments: str,
        cutter: SupervisionCutter,
        options: DiscriminativeExampleOptions,
    ) -> None:
        self._name = join.name
        self._cutter = cutter
        self._options = options
        self._lattices = join.attach(lattices, COMPACT_LATTICE, "lattice")
        self._alignments = join.attach(alignments, INT_VECTOR, "alignment")
        self._inputs = JoinedInputs(
            join, options, label_tolerance=0, ivector_tolerance=options.length_tolerance
        )
        self.examples = self.frames = self.lost_frames = 0
        self._has_warned = False

    def make(self, utterance: str, features: StoredMatrix) -> RecordBlock:
        options = self._options
        with located(f"{self._name}: utterance {utterance}"):
            lattice = self._lattices.require(utterance)
            alignment = self._alignments.require(utterance)
            ivectors = self._inputs.ivectors(utterance, len(features))
            self._inputs.check_labels(len(features), len(alignment), "aligned frames")
            key = derive_key(options.srand, "discriminative chunks", utterance)
            plan = plan_chain_chunks(len(features), options, key, keep_short=options.keep_short)
            self._inputs.check_dimensions(utterance, features, ivectors)
        with located(f"{self._alignments.name}: utterance {utterance}"):
            check_alignment_ids(alignment, self._cutter.transitions)
        with located(f"{self._lattices.name}: utterance {utterance}"):
            supervisions = self._cutter.cut(alignment, lattice, plan)
        with located(f"{self._name}: utterance {utterance}"):
            block = build_examples(
                utterance,
                plan,
                features,
                supervisions,
                ivectors=ivectors,
                ivector_period=options.online_ivector_period,
                compress=options.compress,
            )
        if not self._has_warned and lattice.arcs[:, LENGTH].max() > 1:
            _log.warning("%s: %s", self._lattices.name, LUMPED)
            self._has_warned = True
        self.examples += len(block)
        self.frames += plan.label_frames
        self.lost_frames += plan.lost_frames
        return block

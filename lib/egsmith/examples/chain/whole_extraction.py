"""Examples from tables of features and training graphs: the work of `nnet3-chain-e2e-get-egs`."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from egsmith.errors import OptionError, UnusableUtteranceError, located
from egsmith.examples.chain.building import build_examples
from egsmith.examples.chain.chunks import check_widths
from egsmith.examples.chain.extraction import read_normalizer
from egsmith.examples.chain.normalization import CHUNK_BUDGET
from egsmith.examples.chain.padding import next_length, own_length, plan_padded
from egsmith.examples.chain.transcribed import pdf_graph, whole_supervision
from egsmith.examples.nnet3.joined_inputs import JoinedInputs
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ExtractionOptions, ToleranceOptions
from egsmith.fst.acceptor import Acceptor, trimmed
from egsmith.fst.budget import is_exceeded, new_budget
from egsmith.fst.codec import INPUT_SIDE
from egsmith.fst.epsilons import without_epsilons
from egsmith.hmm.expansion import TOO_LARGE
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.blocks import RecordBlock
from egsmith.io.join import FailurePolicy, TableJoin, UtteranceCounts, fail_if_none_used
from egsmith.io.matrices import STORED_MATRIX
from egsmith.options import borrowed, option
from egsmith.randomness import derive_key

_log = logging.getLogger(__name__)

# Kaldi takes the nearest length if it is this close, even a shorter one.
_MOST_FRAMES_CUT = 4
_LONGEST = 1_000_000
_NO_FEATURES = "no features"


@dataclass(frozen=True, kw_only=True)
class WholeExampleOptions(ExtractionOptions):
    num_frames: tuple[int, ...] = option(
        WHOLE_UTTERANCE,
        "The lengths that examples may have, as in `allowed_lengths.txt`. An utterance is padded "
        "to the next one. With -1, each keeps its own.",
    )
    num_frames_overlap: int = option(0, "Must be 0, since utterances stay whole.")
    srand: int = option(0, "Seed, from which and its key alone each utterance's iVector follows.")
    length_tolerance: int = borrowed(ToleranceOptions, "length_tolerance")
    max_skipped: float = option(
        0.5,
        "Fail if a larger share of the utterances that have features is skipped.",
        at_least=0,
        at_most=1,
    )

    def _check_sizes(self, name: str, sizes: tuple[int, ...]) -> None:
        """No utterance is split, so there may be any number of them."""
        if self.num_frames_overlap:
            raise OptionError("num-frames-overlap must be 0, since utterances stay whole")
        if sizes != WHOLE_UTTERANCE and not (sizes and 0 < min(sizes) <= max(sizes) <= _LONGEST):
            shown = ",".join(map(str, sizes)) or "empty"
            raise OptionError(f"{name} must be -1, or lengths from 1 to {_LONGEST}, not {shown}")


def extract_whole_examples(
    features: str,
    graphs: str,
    model: str | Path,
    options: WholeExampleOptions,
    *,
    normalization: str | Path | None = None,
) -> Iterator[RecordBlock]:
    """Yield an example for each usable utterance, in the order of the table `graphs`.

    `features` is a table of frames x dimension matrices, and `graphs` one of transducers from the
    transition-ids of `model`. Without `normalization`, which names the graph's file, the examples
    are not yet fit for training.
    """
    check_widths(options)
    with TableJoin(graphs, _fail_if_skipped(options.max_skipped)) as join:
        maker = _ExampleMaker(join, features, model, normalization, options)
        for blocks in join.walk(INPUT_SIDE, maker.make):
            yield from blocks
    _log.info("made %d examples%s", join.counts.used, join.counts.reasons)
    _log.info(
        "%d of their %d frames are padding, and %d frames were cut off",
        *(maker.added, maker.frames, maker.cut),
    )


def _fail_if_skipped(limit: float) -> FailurePolicy:
    """Kaldi's script holds utterances out by taking their features away, so those do not count."""

    def policy(counts: UtteranceCounts) -> str | None:
        skipped = counts.skipped.total() - counts.skipped[_NO_FEATURES]
        if counts.used and skipped > limit * (counts.used + skipped):
            return (
                f"{skipped} of its {counts.used + skipped} utterances with features are skipped, "
                f"but max-skipped is {limit:g}{counts.reasons}"
            )
        return fail_if_none_used(counts)

    return policy


class _ExampleMaker:
    def __init__(
        self,
        join: TableJoin,
        features: str,
        model: str | Path,
        normalization: str | Path | None,
        options: WholeExampleOptions,
    ) -> None:
        self._name = join.name
        self._options = options
        self._lengths = sorted(options.chunk_sizes)
        self._transitions = read_transition_model(model)
        self._normalizer = read_normalizer(normalization)
        if self._normalizer is not None:
            with located(f"{normalization} and {model}"):
                self._normalizer.check_label_dim(self._transitions.num_pdfs)
        self._features = join.attach(features, STORED_MATRIX, "features")
        tolerance = options.length_tolerance
        self._inputs = JoinedInputs(join, options, label_tolerance=0, ivector_tolerance=tolerance)
        self.frames = self.added = self.cut = 0

    def make(self, utterance: str, graph: Acceptor) -> RecordBlock:
        options = self._options
        with located(f"{self._name}: utterance {utterance}"):
            features = self._features.require(utterance)
            if not (frames := len(features)):
                raise UnusableUtteranceError("has no frames", "empty features")
            ivectors = self._inputs.ivectors(utterance, frames)
            self._inputs.check_dimensions(utterance, features, ivectors)
            length, key = self._length(frames), derive_key(options.srand, "chain chunks", utterance)
            plan = plan_padded(frames, length, options, key)
            pdfs = self._transitions.num_pdfs
            block = build_examples(
                utterance,
                plan,
                features,
                [whole_supervision(self._pdf_graph(graph), plan, pdfs, self._normalizer)],
                ivectors=ivectors,
                ivector_period=options.online_ivector_period,
                compress=options.compress,
                plain_key=True,
            )
        self.frames += length
        self.added += max(length - frames, 0)
        self.cut += max(frames - length, 0)
        return block

    def _length(self, frames: int) -> int:
        options = self._options
        if options.num_frames == WHOLE_UTTERANCE:
            return own_length(frames, options.frame_subsampling_factor)
        nearest = min(options.chunk_sizes, key=lambda length: abs(length - frames))
        if abs(nearest - frames) <= _MOST_FRAMES_CUT:
            return nearest
        if frames > self._lengths[-1]:
            raise UnusableUtteranceError(
                f"has {frames} frames, but the longest of num-frames is {self._lengths[-1]}",
                "longer than every length",
            )
        return next_length(self._lengths, frames)

    def _pdf_graph(self, graph: Acceptor) -> Acceptor:
        budget = new_budget(CHUNK_BUDGET)
        graph = without_epsilons(trimmed(graph), budget)
        if is_exceeded(budget):
            message = f"its graph takes more than {CHUNK_BUDGET:,} steps to free of epsilons"
            raise UnusableUtteranceError(message, TOO_LARGE)
        if graph.num_arcs == 0:
            raise UnusableUtteranceError("its graph has no path with a frame", "empty graph")
        return pdf_graph(graph, self._transitions)

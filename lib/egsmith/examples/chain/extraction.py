"""Examples from whole tables of features and supervisions: the work of `nnet3-chain-get-egs`."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from egsmith.arrays import Float32s
from egsmith.errors import UnusableUtteranceError, located
from egsmith.examples.chain.building import build_examples
from egsmith.examples.chain.chunks import check_widths, plan_chain_chunks, supervised_ranges
from egsmith.examples.chain.codec import SUPERVISION
from egsmith.examples.chain.cutting import ChunkCutter
from egsmith.examples.chain.drops import check_drops
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.normalization import Normalizer
from egsmith.examples.nnet3.chunks import SIZE, START, ChunkPlan
from egsmith.examples.nnet3.joined_inputs import JoinedInputs, fail_if_unlabelled
from egsmith.examples.nnet3.options import ExtractionOptions, ToleranceOptions
from egsmith.fst.codec import FST
from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.io.blocks import RecordBlock
from egsmith.io.codec import read_object
from egsmith.io.join import TableJoin
from egsmith.io.matrices import STORED_MATRIX, VECTOR, StoredMatrix
from egsmith.options import borrowed, option
from egsmith.randomness import derive_key

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ChainExampleOptions(ExtractionOptions):
    srand: int = option(0, "Seed, from which and its key alone each utterance's chunks follow.")
    length_tolerance: int = borrowed(ToleranceOptions, "length_tolerance")
    supervision_length_tolerance: int = option(
        1,
        "Most frames, after subsampling, by which a supervision may differ from the features or "
        "from the derivative weights.",
        at_least=0,
    )
    deriv_weights_rspecifier: str = option("", "Table of a weight for each supervised frame.")
    normalization_fst_scale: float = option(
        1.0, "Scale of the normalization graph's costs.", above=0
    )
    transition_model: str = option(
        "", "Makes unconstrained examples, of supervisions made with --convert-to-pdfs=false."
    )
    long_key: bool = option(False, "Add the contexts and the width to each key.")
    keep_short: bool = option(False, "Give an utterance too short for any chunk one of its own.")


def extract_chain_examples(
    features: str,
    supervisions: str,
    options: ChainExampleOptions,
    *,
    normalization: str | Path | None = None,
    root: Path | None = None,
) -> Iterator[RecordBlock]:
    """Yield the examples of the usable utterances. The first arguments are table specifiers.

    `features` holds frames x dimension matrices. Without `normalization`, which names the graph's
    file, the examples are not yet fit for training. With it, a chunk that it has no path for is
    dropped with a warning.
    """
    check_widths(options)
    cutter = _cutter(options, normalization, root)
    with TableJoin(features, fail_if_unlabelled(options.max_skipped), root=root) as join:
        maker = _ExampleMaker(join, supervisions, cutter, options)
        for blocks in join.walk(STORED_MATRIX, maker.make):
            yield from blocks
    counts = join.counts
    _log.info("made %d examples of %d utterances%s", maker.examples, counts.used, counts.reasons)
    _log.info("%d of %d supervised frames fall in no chunk", maker.lost_frames, maker.frames)
    with located(join.name):
        check_drops(maker.examples, maker.dropped, options.max_skipped)
    # Kaldi's chain2/get_raw_egs.sh counts chunks by these words, and needs the decimal point.
    _log.info(
        "Split %d utterances into %d chunks. Average chunk length was %.2f frames",
        *(counts.used, maker.examples, maker.chunk_frames / maker.examples),
    )


def read_normalizer(
    name: str | Path | None, scale: float = 1.0, root: Path | None = None
) -> Normalizer | None:
    """That of a file such as `normalization.fst`, if one is named."""
    if name is None:
        return None
    graph = read_object(name, FST, root=root)
    with located(str(name)):
        return Normalizer(graph, scale=scale)


def _cutter(
    options: ChainExampleOptions, normalization: str | Path | None, root: Path | None
) -> ChunkCutter:
    normalizer = read_normalizer(normalization, options.normalization_fst_scale, root)
    transitions = None
    if options.transition_model:
        transitions = read_object(options.transition_model, TRANSITION_MODEL, root=root)
    return ChunkCutter(normalizer, transitions)


class _ExampleMaker:
    def __init__(
        self, join: TableJoin, supervisions: str, cutter: ChunkCutter, options: ChainExampleOptions
    ) -> None:
        self._name = join.name
        self._cutter = cutter
        self._options = options
        self._supervisions = join.attach(supervisions, SUPERVISION, "supervision")
        self._inputs = JoinedInputs(
            join,
            options,
            label_tolerance=options.supervision_length_tolerance,
            ivector_tolerance=options.length_tolerance,
        )
        weights = options.deriv_weights_rspecifier
        self._weights = join.attach(weights, VECTOR, "derivative weights") if weights else None
        self.examples = self.frames = self.lost_frames = self.chunk_frames = 0
        self.dropped: Counter[str] = Counter()

    def make(self, utterance: str, features: StoredMatrix) -> RecordBlock:
        options = self._options
        with located(f"{self._name}: utterance {utterance}"):
            supervision = self._supervisions.require(utterance)
            supervised = supervision.frames_per_sequence
            ivectors = self._inputs.ivectors(utterance, len(features))
            weights = self._deriv_weights(utterance, supervised)
            self._inputs.check_labels(len(features), supervised, "supervised frames")
            frames = min(len(features), supervised * options.frame_subsampling_factor)
            key = derive_key(options.srand, "chain chunks", utterance)
            plan = plan_chain_chunks(frames, options, key, keep_short=options.keep_short)
            self._inputs.check_dimensions(utterance, features, ivectors)
            block = build_examples(
                utterance,
                plan,
                features,
                self._cut(utterance, supervision, plan, key),
                ivectors=ivectors,
                ivector_period=options.online_ivector_period,
                deriv_weights=weights,
                compress=options.compress,
                long_key=options.long_key,
            )
        self.examples += len(block)
        self.frames += plan.label_frames
        self.lost_frames += plan.lost_frames
        return block

    def _deriv_weights(self, utterance: str, supervised: int) -> Float32s | None:
        if self._weights is None:
            return None
        weights = self._weights.require(utterance)
        if abs(len(weights) - supervised) > self._options.supervision_length_tolerance:
            raise UnusableUtteranceError(
                f"has {len(weights)} derivative weights, but {supervised} supervised frames",
                "wrong number of derivative weights",
            )
        return weights

    def _cut(
        self, utterance: str, supervision: Supervision, plan: ChunkPlan, key: int
    ) -> list[Supervision | None]:
        pieces = self._cutter.cut(supervision, supervised_ranges(plan), key)
        for (start, size), piece in zip(
            plan.chunks[:, [START, SIZE]].tolist(), pieces, strict=True
        ):
            if isinstance(piece, UnusableUtteranceError):
                _log.warning("chunk %s-%d: %s; dropping it", utterance, start, piece)
                self.dropped[piece.reason] += 1
            else:
                self.chunk_frames += size
        return [piece if isinstance(piece, Supervision) else None for piece in pieces]

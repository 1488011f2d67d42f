"""Examples from tables of features, alignments and lattices."""

import logging
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Floats, Int32s
from egsmith.errors import DataError, OptionError, located
from egsmith.examples.discriminative.example import (
    DiscriminativeExample,
    Piece,
    check_lengths,
    pad_edges,
)
from egsmith.examples.discriminative.options import GetOptions, SplitOptions
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.hmm.paths import HmmPaths
from egsmith.io.compression import compress
from egsmith.io.join import TableJoin, fail_if_none_used
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import Lattice
from egsmith.lattice.frames import check_alignment_ids
from egsmith.lattice.paths import check_paths
from egsmith.nnet2.model import read_model

_log = logging.getLogger(__name__)
_BATCH_FRAMES = 8192


class _Split(NamedTuple):
    key: str
    features: Float32s
    pieces: list[Piece]


def extract_examples(
    model: str,
    features: str,
    alignments: str,
    lattices: str,
    splitting: SplitOptions,
    options: GetOptions,
) -> Generator[DiscriminativeExample, None, None]:
    """Yield the examples of each usable utterance, of which there must be one."""
    with TableJoin(features, fail_if_none_used) as join:
        extractor = _Extractor(join, model, alignments, lattices, splitting, options)
        for splits in join.walk(MATRIX, extractor.split, _BATCH_FRAMES):
            yield from extractor.examples(splits)
    for line in extractor.statistics.describe():
        _log.info("%s", line)
    used, skipped = join.counts.used, join.counts.skipped.total()
    _log.info("used %d utterances and skipped %d%s", used, skipped, join.counts.reasons)


class _Extractor:
    def __init__(
        self,
        join: TableJoin,
        model: str,
        alignments: str,
        lattices: str,
        splitting: SplitOptions,
        options: GetOptions,
    ) -> None:
        self._model_name = model
        self._features_name = join.name
        self._compress = options.compress
        self.statistics = SplitStatistics()
        transitions, self._model = read_model(model)
        left, right = options.left_context, options.right_context
        self._dim = 0
        if self._model is not None:
            network = self._model.network
            left = network.left_context if left is None else left
            right = network.right_context if right is None else right
            self._dim = network.input_dim
            if left < network.left_context or right < network.right_context:
                raise OptionError(
                    f"{model}: needs a context of {network.left_context} and "
                    f"{network.right_context} frames, not {left} and {right}"
                )
        if left is None or right is None:
            raise OptionError(
                f"{model}: is not an nnet2 model, so --left-context and --right-context are needed"
            )
        self._splitter = Splitter(transitions, splitting, left_context=left, right_context=right)
        self._hmms: HmmPaths | None = HmmPaths(transitions)
        self._alignments = join.attach(alignments, INT_VECTOR, "alignment")
        self._lattices = join.attach(lattices, COMPACT_LATTICE, "lattice")
        scores = options.log_likelihoods
        self._scores = join.open(scores, MATRIX) if scores else None

    def split(self, key: str, features: Float32s) -> _Split:
        with located(f"{self._features_name}: utterance {key}"):
            alignment = self._alignments.require(key)
            lattice = self._lattices.require(key)
            check_lengths(len(alignment), len(features), "features")
            self._check(features)
        with located(f"{self._alignments.name}: utterance {key}"):
            check_alignment_ids(alignment, self._splitter.transitions)
        name = f"{self._lattices.name}: utterance {key}"
        with located(name):
            split = self._splitter.split(
                lattice, alignment, lambda: self._log_likelihoods(key, features), name=name
            )
        self._warn_unless_paths(key, alignment, lattice)
        self.statistics += split.statistics
        return _Split(key, features, split.pieces)

    def examples(self, splits: list[_Split]) -> list[DiscriminativeExample]:
        """Making all of a batch at once keeps this stage in the CPU's caches."""
        return [
            self._example(key, piece, features)
            for key, features, pieces in splits
            for piece in pieces
        ]

    def _warn_unless_paths(self, key: str, alignment: Int32s, lattice: Lattice) -> None:
        """Kaldi's command takes cut or made-up labels, so this only warns, and only once."""
        if self._hmms is None:
            return
        source = self._alignments.name
        try:
            self._hmms.check_alignment(alignment)
            source = self._lattices.name
            check_paths(lattice, self._hmms)
        except DataError as error:
            _log.warning("%s: utterance %s: %s Later ones are not checked.", source, key, error)
            self._hmms = None

    def _example(self, key: str, piece: Piece, features: Float32s) -> DiscriminativeExample:
        rows = features.take(piece.rows, 0)
        with located(f"{self._features_name}: utterance {key}"):
            stored = compress(rows) if self._compress else rows
        return DiscriminativeExample(piece.alignment, piece.lattice, stored, piece.left_context)

    def _check(self, features: Float32s) -> None:
        self._dim = self._dim or features.shape[1]
        if features.shape[1] != self._dim:
            origin = "earlier ones have" if self._model is None else f"{self._model_name} takes"
            raise DataError(
                f"has features of dimension {features.shape[1]}, but {origin} {self._dim}"
            )
        if not np.isfinite(features).all():
            raise DataError("has a feature that is NaN or infinite")

    def _log_likelihoods(self, key: str, features: Float32s) -> Floats | None:
        if self._scores is not None and (scores := self._scores.get(key)) is not None:
            return scores
        if self._model is None:
            return None
        network = self._model.network
        with located(self._model_name):
            padded = pad_edges(features, network.left_context, network.right_context)
            return self._model.log_likelihoods(padded)

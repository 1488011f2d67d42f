"""Examples from tables of features, alignments and lattices."""

import contextlib
import logging
from collections import Counter
from collections.abc import Generator, Iterable, Iterator

import numpy as np

from egsmith.arrays import Float32s, Floats, Int32s
from egsmith.errors import DataError, OptionError, UnusableUtteranceError, located
from egsmith.examples.discriminative.example import (
    DiscriminativeExample,
    Piece,
    check_lengths,
    pad_edges,
)
from egsmith.examples.discriminative.options import GetOptions, SplitOptions
from egsmith.examples.discriminative.segmentation import Segmentation
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.hmm.paths import HmmPaths
from egsmith.io.compression import compress
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.random_access import RandomAccessTable
from egsmith.io.tables import read_table, table_name, unique_keys
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import Lattice
from egsmith.lattice.frames import check_alignment_ids
from egsmith.lattice.paths import check_paths
from egsmith.nnet.model import read_model
from egsmith.progress import tracked

_log = logging.getLogger(__name__)
_BATCH_FRAMES = 8192


def extract_examples(
    model: str,
    features: str,
    alignments: str,
    lattices: str,
    splitting: SplitOptions,
    options: GetOptions,
) -> Generator[DiscriminativeExample, None, None]:
    """Yield the examples of each usable utterance, of which there must be one."""
    name = table_name(features)
    with contextlib.ExitStack() as stack:
        extractor = _Extractor(stack, model, name, alignments, lattices, splitting, options)
        table = stack.enter_context(contextlib.closing(read_table(features, MATRIX)))
        for batch in _batches(tracked(unique_keys(table, name), "utterances")):
            yield from extractor.extract(batch)
    statistics, skipped = extractor.statistics, extractor.skipped
    reasons = "".join(f"; {reason}: {count}" for reason, count in sorted(skipped.items()))
    if statistics.lattices == 0:
        raise DataError(f"{name}: none of its {skipped.total()} utterances can be used{reasons}")
    for line in statistics.describe():
        _log.info("%s", line)
    _log.info("used %d utterances and skipped %d%s", statistics.lattices, skipped.total(), reasons)


def _batches(utterances: Iterable[tuple[str, Float32s]]) -> Iterator[dict[str, Float32s]]:
    batch: dict[str, Float32s] = {}
    frames = 0
    for key, features in utterances:
        batch[key] = features
        frames += len(features)
        if frames >= _BATCH_FRAMES:
            yield batch
            batch, frames = {}, 0
    yield batch


class _Extractor:
    def __init__(
        self,
        stack: contextlib.ExitStack,
        model: str,
        features_name: str,
        alignments: str,
        lattices: str,
        splitting: SplitOptions,
        options: GetOptions,
    ) -> None:
        self._model_name, self._features_name = model, features_name
        self._compress = options.compress
        self.statistics = SplitStatistics()
        self.skipped: Counter[str] = Counter()
        transitions, self._model = read_model(model)
        left, right, self._dim = options.left_context, options.right_context, 0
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
        self._alignments = stack.enter_context(RandomAccessTable(alignments, INT_VECTOR))
        self._lattices = stack.enter_context(RandomAccessTable(lattices, COMPACT_LATTICE))
        self._scores = None
        if options.log_likelihoods:
            self._scores = stack.enter_context(RandomAccessTable(options.log_likelihoods, MATRIX))

    def extract(self, batch: dict[str, Float32s]) -> list[DiscriminativeExample]:
        """Take a batch through each stage in turn, which keeps that stage in the CPU's caches."""
        alignments = [self._alignments.get(key) for key in batch]
        lattices = [self._lattices.get(key) for key in batch]
        pieces = []
        for (key, features), alignment, lattice in zip(
            batch.items(), alignments, lattices, strict=True
        ):
            try:
                split = self._split(key, features, alignment, lattice)
            except UnusableUtteranceError as error:
                _log.warning("%s; skipping it", error)
                self.skipped[error.reason] += 1
            else:
                self.statistics += split.statistics
                pieces += [(key, piece) for piece in split.pieces]
        return [self._example(key, piece, batch[key]) for key, piece in pieces]

    def _split(
        self, key: str, features: Float32s, alignment: Int32s | None, lattice: Lattice | None
    ) -> Segmentation:
        with located(f"{self._features_name}: utterance {key}"):
            if alignment is None:
                raise UnusableUtteranceError(f"is not in {self._alignments.name}", "no alignment")
            if lattice is None:
                raise UnusableUtteranceError(f"is not in {self._lattices.name}", "no lattice")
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
        return split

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

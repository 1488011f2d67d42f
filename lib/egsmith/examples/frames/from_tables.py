"""Making nnet2 examples from tables of features and posteriors."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from egsmith.arrays import Float32s
from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.examples.frames.building import build_frame_examples
from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.examples.frames.options import FrameExampleOptions, RandomizerOptions
from egsmith.examples.frames.randomizer import FrameRandomizer
from egsmith.examples.frames.store import check_dimension
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.matrices import STORED_MATRIX, VECTOR, StoredMatrix, dense
from egsmith.io.random_access import RandomAccessTable
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table, table_name, unique_keys
from egsmith.progress import tracked

T = TypeVar("T")

_log = logging.getLogger(__name__)


@dataclass
class Tally:
    """What became of the utterances. `skipped` counts them by reason."""

    used: int = 0
    examples: int = 0
    skipped: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        reasons = ", ".join(f"{count} with {reason}" for reason, count in self.skipped.items())
        summary = f"used {self.used} utterances and skipped {self.skipped.total()}"
        return f"{summary} ({reasons})" if reasons else summary


def write_examples(
    features: str, posteriors: str, examples: str, options: FrameExampleOptions
) -> Tally:
    """Write examples in input order. It fails if more utterances are skipped than used."""
    tally, columns = Tally(), None
    with TableWriter(examples, FRAME_EXAMPLE) as writer:
        for key, stored, labels, _ in _utterances(
            features, posteriors, None, options.num_pdfs, tally
        ):
            matrix = dense(stored)
            with located(f"{table_name(features)}: utterance {key}"):
                columns = columns or matrix.shape[1]
                check_dimension("features", matrix.shape[1], columns)
                for block in build_frame_examples(key, matrix, labels, options):
                    writer.write_block(block)
        if tally.skipped.total() > tally.used:
            raise DataError(f"{table_name(features)}: too few utterances are usable: {tally}")
    tally.examples = writer.count
    return tally


def write_randomized(
    features: str,
    posteriors: str,
    examples: str,
    options: RandomizerOptions,
    speaker_vectors: str | None = None,
) -> Tally:
    """Write examples in random order. `speaker_vectors` is keyed by utterance."""
    tally, randomizer = Tally(), FrameRandomizer(options)
    with TableWriter(examples, FRAME_EXAMPLE) as writer:
        for utterance in _utterances(
            features, posteriors, speaker_vectors, options.num_pdfs, tally
        ):
            with located(table_name(features)):
                randomizer.add(*utterance)
        for block in tracked(randomizer.blocks(), "blocks"):
            writer.write_block(block)
    tally.examples = writer.count
    return tally


def _utterances(
    features: str, posteriors: str, vectors: str | None, num_pdfs: int | None, tally: Tally
) -> Iterator[tuple[str, StoredMatrix, Posteriors, Float32s | None]]:
    """The usable utterances, of which there must be one. The others are warned of and counted."""
    name = table_name(features)
    with contextlib.ExitStack() as stack:
        label_table = stack.enter_context(RandomAccessTable(posteriors, POSTERIORS))
        vector_table = stack.enter_context(RandomAccessTable(vectors, VECTOR)) if vectors else None
        matrices = stack.enter_context(contextlib.closing(read_table(features, STORED_MATRIX)))
        for key, matrix in tracked(unique_keys(matrices, name), "utterances"):
            try:
                labels = _labels(label_table, key, len(matrix))
                vector = (
                    None if vector_table is None else _entry(vector_table, key, "speaker vector")
                )
            except UnusableUtteranceError as error:
                _log.warning("%s: utterance %s %s; skipping it", name, key, error)
                tally.skipped[error.reason] += 1
                continue
            with located(f"{label_table.name}: utterance {key}"):
                labels.check_labels(num_pdfs)
            tally.used += 1
            yield key, matrix, labels, vector
    if tally.used == 0:
        raise DataError(f"{name}: no utterance is usable: {tally}")


def _labels(table: RandomAccessTable[Posteriors], key: str, frames: int) -> Posteriors:
    labels = _entry(table, key, "posteriors")
    if len(labels) != frames:
        message = f"has {frames} frames, but {len(labels)} in {table.name}"
        raise UnusableUtteranceError(message, "the wrong length")
    if frames == 0:
        raise UnusableUtteranceError("has no frames", "no frames")
    return labels


def _entry(table: RandomAccessTable[T], key: str, what: str) -> T:
    if (value := table.get(key)) is None:
        raise UnusableUtteranceError(f"has no {what} in {table.name}", f"no {what}")
    return value

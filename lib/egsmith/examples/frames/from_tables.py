"""Making nnet2 examples from tables of features and posteriors."""

import logging
from collections.abc import Iterator
from typing import TypeAlias

from egsmith.arrays import Float32s
from egsmith.errors import UnusableUtteranceError, located
from egsmith.examples.frames.building import build_frame_examples
from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.examples.frames.options import FrameExampleOptions, RandomizerOptions
from egsmith.examples.frames.randomizer import FrameRandomizer
from egsmith.examples.frames.store import check_dimension
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.join import TableJoin, UtteranceCounts
from egsmith.io.matrices import STORED_MATRIX, VECTOR, StoredMatrix, dense
from egsmith.io.table_writer import TableWriter
from egsmith.progress import tracked

_Utterance: TypeAlias = tuple[str, StoredMatrix, Posteriors, Float32s | None]
_MISSING = "has no {noun} in {table}"

_log = logging.getLogger(__name__)


def write_examples(
    features: str, posteriors: str, examples: str, options: FrameExampleOptions
) -> None:
    """Write examples in input order. It fails if more utterances are skipped than used."""
    columns = None
    with (
        TableWriter(examples, FRAME_EXAMPLE) as writer,
        TableJoin(features, _fail_if_most_skipped) as join,
    ):
        for key, stored, labels, _ in _utterances(join, posteriors, None, options.num_pdfs):
            matrix = dense(stored)
            with located(f"{join.name}: utterance {key}"):
                columns = columns or matrix.shape[1]
                check_dimension("features", matrix.shape[1], columns)
                writer.write_blocks(build_frame_examples(key, matrix, labels, options))
    _log.info("wrote %d examples; %s", writer.count, _described(join.counts))


def write_randomized(
    features: str,
    posteriors: str,
    examples: str,
    options: RandomizerOptions,
    speaker_vectors: str | None = None,
) -> None:
    """Write examples in random order. `speaker_vectors` is keyed by utterance."""
    randomizer = FrameRandomizer(options)
    with TableWriter(examples, FRAME_EXAMPLE) as writer:
        with TableJoin(features, _fail_if_all_skipped) as join:
            for utterance in _utterances(join, posteriors, speaker_vectors, options.num_pdfs):
                with located(join.name):
                    randomizer.add(*utterance)
        writer.write_blocks(tracked(randomizer.blocks(), "blocks"))
    _log.info("wrote %d examples; %s", writer.count, _described(join.counts))


def _utterances(
    join: TableJoin, posteriors: str, vectors: str | None, num_pdfs: int | None
) -> Iterator[_Utterance]:
    label_table = join.attach(posteriors, POSTERIORS, "posteriors", _MISSING)
    vector_table = join.attach(vectors, VECTOR, "speaker vector", _MISSING) if vectors else None

    def look_up(key: str, matrix: StoredMatrix) -> _Utterance:
        try:
            labels = label_table.require(key)
            _check_length(len(matrix), len(labels), label_table.name)
            vector = None if vector_table is None else vector_table.require(key)
        except UnusableUtteranceError as error:
            message = f"{join.name}: utterance {key} {error}"
            raise UnusableUtteranceError(message, error.reason) from None
        with located(f"{label_table.name}: utterance {key}"):
            labels.check_labels(num_pdfs)
        return key, matrix, labels, vector

    for group in join.walk(STORED_MATRIX, look_up):
        yield from group


def _check_length(frames: int, labels: int, label_table: str) -> None:
    if labels != frames:
        message = f"has {frames} frames, but {labels} in {label_table}"
        raise UnusableUtteranceError(message, "the wrong length")
    if frames == 0:
        raise UnusableUtteranceError("has no frames", "no frames")


def _fail_if_all_skipped(counts: UtteranceCounts) -> str | None:
    return None if counts.used else f"no utterance is usable: {_described(counts)}"


def _fail_if_most_skipped(counts: UtteranceCounts) -> str | None:
    if 0 < counts.used < counts.skipped.total():
        return f"too few utterances are usable: {_described(counts)}"
    return _fail_if_all_skipped(counts)


def _described(counts: UtteranceCounts) -> str:
    reasons = ", ".join(f"{count} with {reason}" for reason, count in counts.skipped.items())
    summary = f"used {counts.used} utterances and skipped {counts.skipped.total()}"
    return f"{summary} ({reasons})" if reasons else summary

"""Building the examples of utterances from their plans."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Floats
from egsmith.errors import DataError, OptionError
from egsmith.examples.nnet3 import wire
from egsmith.examples.nnet3.assembly import LEAST_SLICED_ROWS, assemble
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.compression import QUANTILE_FORM, CompressedMatrix
from egsmith.io.matrices import StoredMatrix, dense
from egsmith.jit.buffers import as_array

_NO_MATRIX = np.empty((0, 0), np.float32)
_RANGE = struct.Struct("<ff")


class Utterance(NamedTuple):
    key: str
    plan: ChunkPlan
    features: StoredMatrix
    num_labels: int
    ivectors: Floats | None


def build_examples(
    utterance: str,
    plan: ChunkPlan,
    features: StoredMatrix,
    posteriors: Posteriors,
    num_pdfs: int,
    *,
    ivectors: Floats | None = None,
    ivector_period: int = 1,
    compress: bool = True,
) -> RecordBlock:
    """One record for each chunk, keyed `UTTERANCE-START`. Apply a `LengthRule` first.

    `posteriors` has a frame for each of the plan's label frames; any that it lacks stay unlabelled.
    If its length is nearer to that of the features, it is subsampled here. Compressed features
    are sliced, and so lose nothing more.
    """
    group = [Utterance(utterance, plan, features, len(posteriors), ivectors)]
    return build_group(
        group, posteriors, num_pdfs, ivector_period=ivector_period, compress=compress
    )


def build_group(
    group: Sequence[Utterance],
    posteriors: Posteriors,
    num_pdfs: int,
    *,
    ivector_period: int,
    compress: bool,
) -> RecordBlock:
    """`build_examples` for several utterances at once, whose `posteriors` follow one another."""
    if not 0 < num_pdfs < 2**31 or ivector_period < 1:
        raise OptionError(f"cannot use {num_pdfs} pdfs and the iVector period {ivector_period}")
    posteriors.check_labels(num_pdfs)
    pieces: list[bytes] = []
    table, matrices, vectors, widths = [], [], [], set()
    for key, plan, features, num_labels, ivectors in group:
        shape = features.shape
        if len(shape) != 2 or shape[0] != plan.num_frames or 0 in shape:
            raise DataError(f"has features of {shape}, but a plan for {plan.num_frames} frames")
        form, stored, values = _forms(features, plan.shortest_input)
        name = make_record(key, b"")[:-1]
        pieces += (name, stored)
        if len(values):
            matrices.append(values)
        if ivectors is not None:
            vectors.append(_finite(ivectors, "iVectors"))
        widths.add((shape[1], 0 if ivectors is None else ivectors.shape[1]))
        counts = (len(plan), num_labels, len(values), 0 if ivectors is None else len(ivectors))
        factor = plan.frame_subsampling_factor
        table.append((len(name), len(stored), *counts, shape[0], factor, form))
    if len(widths) != 1 or sum(each.num_labels for each in group) != len(posteriors):
        raise DataError("a group of utterances differs in dimensions, or lacks its posteriors")
    return assemble(
        np.array(table, np.int64),
        as_array(b"".join(pieces)),
        np.concatenate([each.plan.chunks for each in group]),
        _in_order(posteriors),
        _joined(matrices),
        _joined(vectors),
        (widths.pop()[0], int(num_pdfs), int(ivector_period), bool(compress)),
    )


def _forms(features: StoredMatrix, shortest_input: int) -> tuple[int, bytes, Float32s]:
    """The form of the features, and their compressed bytes and their values where needed."""
    if not isinstance(features, CompressedMatrix):
        return wire.PLAIN_FORM, b"", _finite(features, "features")
    if not math.isfinite(sum(_RANGE.unpack_from(features.data))):
        raise DataError("has features that are NaN or infinite")
    is_recoded = features.form == QUANTILE_FORM and shortest_input < LEAST_SLICED_ROWS
    return features.form, features.data, features.decompress() if is_recoded else _NO_MATRIX


def _finite(matrix: Floats, what: str) -> Float32s:
    values = dense(matrix)
    if values.ndim != 2 or values.size == 0:
        raise DataError(f"has {what} of shape {values.shape}")
    if not np.isfinite(values).all():
        raise DataError(f"has {what} that are NaN or infinite")
    return values


def _joined(matrices: list[Float32s]) -> Float32s:
    return np.ascontiguousarray(np.concatenate(matrices)) if matrices else _NO_MATRIX


def _in_order(posteriors: Posteriors) -> Posteriors:
    """The same, with the labels of each frame rising."""
    counts = np.diff(posteriors.bounds)
    if counts.max(initial=0) < 2:
        return posteriors
    cells = np.repeat(np.arange(len(counts)) << 31, counts) + posteriors.labels
    order = np.argsort(cells, kind="stable")
    return Posteriors(posteriors.bounds, posteriors.labels[order], posteriors.weights[order])

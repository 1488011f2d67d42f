"""Building the examples of utterances from their plans."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Floats
from egsmith.errors import DataError, OptionError
from egsmith.examples.nnet3.assembly import Group, assemble
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.examples.nnet3.inputs import NO_MATRIX, InputSettings, checked_inputs
from egsmith.examples.nnet3.windows import SortedLabels
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.matrices import StoredMatrix
from egsmith.jit.buffers import as_array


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

    `features` is frames x dimension, and `ivectors` has a row for every `ivector_period` frames.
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
    pieces: list[bytes | memoryview] = []
    table, matrices, vectors = [], [], []
    widths = set()
    for key, plan, features, num_labels, ivectors in group:
        (length, columns), form, stored, values, rows = checked_inputs(features, ivectors, plan)
        name = make_record(key, b"")[:-1]
        pieces += (name, stored.data)
        if len(values):
            matrices.append(values)
        if len(rows):
            vectors.append(rows)
        widths.add((columns, rows.shape[1]))
        counts = (len(name), len(stored), len(plan), num_labels, len(values), len(rows))
        table.append((*counts, length, plan.frame_subsampling_factor, form))
    if len(widths) != 1 or sum(each.num_labels for each in group) != len(posteriors):
        raise DataError("a group of utterances differs in dimensions, or lacks its posteriors")
    joined = Group(
        table=np.array(table, np.int64),
        stored=as_array(b"".join(pieces)),
        chunks=np.concatenate([each.plan.chunks for each in group]),
        values=_joined(matrices),
        ivectors=_joined(vectors),
        columns=widths.pop()[0],
        settings=InputSettings(int(ivector_period), bool(compress)),
    )
    return assemble(joined, _sorted_labels(posteriors, int(num_pdfs)))


def _joined(matrices: list[Float32s]) -> Float32s:
    return np.ascontiguousarray(np.concatenate(matrices)) if matrices else NO_MATRIX


def _sorted_labels(posteriors: Posteriors, num_pdfs: int) -> SortedLabels:
    bounds, labels, weights = posteriors.bounds, posteriors.labels, posteriors.weights
    counts = bounds[1:] - bounds[:-1]
    if counts.max(initial=0) < 2:
        return SortedLabels(bounds, labels, weights, num_pdfs)
    cells = np.repeat(np.arange(len(counts)) << 31, counts) + labels
    order = np.argsort(cells, kind="stable")
    return SortedLabels(bounds, labels[order], weights[order], num_pdfs)

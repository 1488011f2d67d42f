"""Packing short examples into longer ones, which are a trainer's minibatches."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from egsmith.arrays import Int64s
from egsmith.errors import DataError
from egsmith.examples.discriminative.example import DiscriminativeExample, Piece
from egsmith.examples.discriminative.options import CombineOptions
from egsmith.io.matrices import StoredMatrix
from egsmith.jit import kernel
from egsmith.lattice.compact import ACOUSTIC, FINAL, TARGET, Lattice, concatenate
from egsmith.lattice.expansion import expand
from egsmith.lattice.frames import to_compact

_log = logging.getLogger(__name__)

# Between segments, the alignment and all paths have this transition-id, so no derivative.
_FILLER_ID = 1


def pack(sizes: Sequence[int] | Int64s, options: CombineOptions) -> list[list[int]]:
    """Kaldi's groups for examples of these numbers of feature rows, as indexes into `sizes`.

    Within each batch, an example joins the first group that has room for it.
    """
    rows = np.array(sizes, np.int64)
    for size in rows[rows > options.hard_max_length].tolist():
        _log.warning(
            "keeping an example of %d feature rows, over hard-max-length (%d); Kaldi's training "
            "script will drop it",
            size,
            options.hard_max_length,
        )
    capacity = min(options.max_length, 2**62)
    batch_size = min(options.batch_size, len(rows) + 1)
    groups: list[list[int]] = []
    for index, group in enumerate(_first_fit(rows, capacity, batch_size).tolist()):
        if group == len(groups):
            groups.append([])
        groups[group].append(index)
    return groups


def join_pieces(pieces: Sequence[Piece], features: StoredMatrix) -> DiscriminativeExample:
    """One example of pieces with the same context. `features` has each one's `rows` in turn."""
    _require_equal("left contexts", [piece.left_context for piece in pieces])
    _require_equal("contexts", [len(piece.rows) - len(piece.alignment) for piece in pieces])
    if len(features) != (rows := sum([len(piece.rows) for piece in pieces])):
        raise DataError(f"the pieces have {rows} rows, but there are {len(features)} of features")
    return _joined(pieces, features, len(pieces[0].rows) - len(pieces[0].alignment), weight=1.0)


def append_examples(examples: Sequence[DiscriminativeExample]) -> DiscriminativeExample:
    """One example of several, with their speaker vectors moved into the features.

    They must agree in weight, contexts and the width of `inputs()`. A lone example without a
    speaker vector is returned as it is; other results are uncompressed.
    """
    if len(examples) == 1 and len(examples[0].speaker_vector) == 0:
        return examples[0]
    inputs = [example.inputs() for example in examples]
    _require_equal("weights", [example.weight for example in examples])
    _require_equal("dimensions", [rows.shape[1] for rows in inputs])
    _require_equal("left contexts", [example.left_context for example in examples])
    _require_equal("right contexts", [example.right_context for example in examples])
    context = examples[0].left_context + examples[0].right_context
    return _joined(examples, np.concatenate(inputs), context, examples[0].weight)


def combine_examples(
    examples: Iterable[DiscriminativeExample], options: CombineOptions | None = None
) -> Iterator[DiscriminativeExample]:
    """Group examples as Kaldi does, a batch at a time, and yield `append_examples` of each."""
    options = options or CombineOptions()
    remaining = iter(examples)
    while batch := list(itertools.islice(remaining, min(options.batch_size, 2**62))):
        for group in pack([len(example.features) for example in batch], options):
            yield append_examples([batch[index] for index in group])


def _require_equal(what: str, values: Sequence[object]) -> None:
    if not values:
        raise DataError("there are no examples to combine")
    if values.count(values[0]) != len(values):
        other = next(value for value in values if value != values[0])
        raise DataError(f"examples with the {what} {values[0]} and {other} cannot be combined")


def _joined(
    parts: Sequence[Piece | DiscriminativeExample],
    features: StoredMatrix,
    context: int,
    weight: float,
) -> DiscriminativeExample:
    alignment, lattice = parts[0].alignment, parts[0].lattice
    if len(parts) > 1:
        filler = np.full(context, _FILLER_ID, np.int32)
        labels = [each for part in parts for each in (filler, part.alignment)]
        alignment = np.concatenate(labels[1:], dtype=np.int32)
        lattices = [part.lattice if context else _ending_plainly(part.lattice) for part in parts]
        lattice = concatenate(lattices, filler)
    return DiscriminativeExample(alignment, lattice, features, parts[0].left_context, weight)


def _ending_plainly(lattice: Lattice) -> Lattice:
    """Without filler, final weights become epsilon arcs, whose acoustic costs a trainer keeps."""
    compact = to_compact(expand(lattice))
    costs = compact.costs.copy()
    costs[compact.arcs[:, TARGET] == FINAL, ACOUSTIC] = 0
    return dataclasses.replace(compact, costs=costs)


@kernel
def _first_fit(sizes: Int64s, capacity: int, batch_size: int) -> Int64s:
    """Each item's group. A binary tree holds the most room in any group under each node."""
    leaves = 1
    while leaves < batch_size:
        leaves *= 2
    room = np.empty(2 * leaves, np.int64)
    groups = np.empty(len(sizes), np.int64)
    earlier = opened = 0
    for item in range(len(sizes)):
        if item % batch_size == 0:
            earlier += opened
            opened = 0
            for node in range(2 * leaves):
                room[node] = capacity
        node = 1 if sizes[item] <= capacity else leaves + opened
        while node < leaves:
            node = 2 * node + (room[2 * node] < sizes[item])
        groups[item] = earlier + node - leaves
        opened = max(opened, node - leaves + 1)
        room[node] -= sizes[item]
        while node > 1:
            node //= 2
            room[node] = max(room[2 * node], room[2 * node + 1])
    return groups

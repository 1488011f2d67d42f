"""Copying, combining and hashing whole tables of discriminative examples."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from egsmith.arrays import Float32s
from egsmith.errors import DataError, located
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.discriminative.combining import combine_examples
from egsmith.examples.discriminative.example import (
    NO_SPEAKER_VECTOR,
    DiscriminativeExample,
    check_lengths,
)
from egsmith.examples.discriminative.hashing import GradientHash
from egsmith.examples.discriminative.options import CombineOptions
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.codec import Codec
from egsmith.io.tables import read_table, table_name
from egsmith.lattice.compact import GRAPH
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.state_times import count_frames
from egsmith.progress import tracked


def renumbered(blocks: Iterable[RecordBlock]) -> Iterator[RecordBlock]:
    """The records under the keys 0, 1, 2 and so on, which Kaldi gives discriminative examples."""
    count = 0
    for block in blocks:
        data = block.data.tobytes()
        sizes = [0]
        parts: list[bytes | memoryview] = []
        view = memoryview(data)
        for start, end in pairwise(block.bounds.tolist()):
            key, value = b"%d" % count, view[data.index(b" ", start) : end]
            parts += (key, value)
            sizes.append(len(key) + len(value))
            count += 1
        yield RecordBlock(np.frombuffer(b"".join(parts), np.uint8), np.cumsum(sizes))


def with_speaker_vectors(
    blocks: Iterable[RecordBlock], dim: int, name: str
) -> Iterator[RecordBlock]:
    """Apply `with_speaker_vector` to the records of the table called `name`."""
    for block in blocks:
        records = []
        for key, encoded in block.items():
            with located(f"{name}: example {key}"):
                example = DISCRIMINATIVE_EXAMPLE.decode(encoded).with_speaker_vector(dim)
            records.append(make_record(key, DISCRIMINATIVE_EXAMPLE.encode(example)))
        yield RecordBlock.join(records)


def combine_table(
    specifier: str,
    options: CombineOptions,
    codec: Codec[DiscriminativeExample] = DISCRIMINATIVE_EXAMPLE,
) -> Iterator[DiscriminativeExample]:
    """Yield a table's examples combined and compressed."""
    for example in combine_examples(_alike_examples(specifier, codec), options):
        with located(table_name(specifier)):
            written = example.compressed()
        yield written


def hash_table(
    specifier: str,
    criterion: Criterion,
    *,
    lm_scale: float = 1.0,
    root: Path | None = None,
    inputs: Callable[[DiscriminativeExample], Float32s] = DiscriminativeExample.inputs,
) -> GradientHash:
    """The gradient hash of a table that is not empty, over the `inputs` of each example."""
    name = table_name(specifier)
    total = dim = None
    with contextlib.closing(read_table(specifier, DISCRIMINATIVE_EXAMPLE, root=root)) as table:
        for key, example in tracked(table, "examples"):
            rows = inputs(example)
            if total is None:
                total = GradientHash.zeros(criterion.transitions.num_pdfs, rows.shape[1])
                dim = _dimension(example)
            with located(f"{name}: example {key}"):
                if _dimension(example) != dim:
                    raise DataError(
                        f"has features of dimension {_dimension(example)}, but {dim} is expected"
                    )
                hashed = dataclasses.replace(
                    example, features=rows, speaker_vector=NO_SPEAKER_VECTOR
                )
                total.add_example(_graph_scaled(hashed, lm_scale), criterion)
    if total is None:
        raise DataError(f"{name}: has no examples")
    return total


def _alike_examples(
    specifier: str, codec: Codec[DiscriminativeExample]
) -> Iterator[DiscriminativeExample]:
    """Refuse any that could not be combined, so that success does not depend on the packing."""
    name = table_name(specifier)
    first: tuple[str, dict[str, float]] | None = None
    with contextlib.closing(read_table(specifier, codec)) as table:
        for key, example in tracked(table, "examples"):
            facts = {
                "weight": example.weight,
                "dimension": _dimension(example),
                "left context": example.left_context,
                "right context": example.right_context,
            }
            first = first or (key, facts)
            with located(f"{name}: example {key}"):
                if facts != first[1]:
                    what = next(what for what in facts if facts[what] != first[1][what])
                    raise DataError(
                        f"has the {what} {facts[what]:.7g}, so it cannot be combined with example "
                        f"{first[0]}, which has {first[1][what]:.7g}"
                    )
                check_lengths(example.num_frames, count_frames(example.lattice), "lattice")
            yield example


def _dimension(example: DiscriminativeExample) -> int:
    return int(example.features.shape[1]) + len(example.speaker_vector)


def _graph_scaled(example: DiscriminativeExample, scale: float) -> DiscriminativeExample:
    if scale == 1:
        return example
    costs = example.lattice.costs.copy()
    costs[np.isfinite(costs[:, GRAPH]), GRAPH] *= scale
    return dataclasses.replace(example, lattice=dataclasses.replace(example.lattice, costs=costs))

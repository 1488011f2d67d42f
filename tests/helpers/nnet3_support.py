"""Inputs and shortcuts for the tests of nnet3 examples."""

import functools

import numpy as np

from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.examples.nnet3.example import Nnet3Example, NnetIo
from egsmith.examples.nnet3.extraction import extract_nnet3_examples
from egsmith.examples.nnet3.options import Nnet3ExampleOptions
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.compression import Compression, compress
from egsmith.io.matrices import MATRIX, STORED_MATRIX
from egsmith.io.table_writer import TableWriter

NUM_PDFS = 20


def options_of(kind, flags):
    return kind.from_mapping(dict(flag[2:].split("=", 1) for flag in flags.split()))


def write_table(path, codec, values, form="ark"):
    with TableWriter(f"{form}:{path}", codec) as table:
        for key, value in values.items():
            table.write(key, value)
    return f"ark:{path}"


def soft_labels(rng, frames):
    """Labels that may be absent, out of order, repeated or of weight 0."""
    bounds = np.cumsum([0, *rng.integers(5, size=frames)])
    weights = rng.choice([0, 0.1, 0.7, -0.25, 1], bounds[-1])
    return Posteriors(bounds, rng.integers(NUM_PDFS, size=bounds[-1]), weights)


def write_corpus(folder, lengths, method=None):
    """The specifiers of random features, labels, and iVectors of period 4."""
    rng = np.random.default_rng(0)
    named = {f"u{number:03}": length for number, length in enumerate(lengths)}
    features = {key: rng.normal(size=(n, 5)).astype(np.float32) for key, n in named.items()}
    if method is not None:
        features = {key: compress(matrix, method) for key, matrix in features.items()}
    return (
        write_table(folder / "feats", STORED_MATRIX, features),
        write_table(
            folder / "post", POSTERIORS, {k: soft_labels(rng, n) for k, n in named.items()}
        ),
        write_table(
            folder / "ivectors", MATRIX, {k: rng.random((n // 4 + 1, 3)) for k, n in named.items()}
        ),
    )


def extract(flags, features, posteriors, **settings):
    options = options_of(Nnet3ExampleOptions, flags)
    return list(extract_nnet3_examples(features, posteriors, options, **settings))


def as_bytes(blocks):
    return b"".join(block.data.tobytes() for block in blocks)


def as_block(examples):
    return RecordBlock.join(
        [make_record(f"e{i}", NNET3_EXAMPLE.encode(example)) for i, example in enumerate(examples)]
    )


def decoded(blocks):
    return [(key, NNET3_EXAMPLE.decode(data)) for block in blocks for key, data in block.items()]


@functools.cache
def every_form():
    """An example with each form of matrix, and with indexes at the edges of the short coding."""
    rng = np.random.default_rng(1)
    times = [-124, 0, 125, 1, -124, -124, 2**31 - 1, -(2**30), 7]
    indexes = np.array([[0, time, 0] for time in times] + [[0, 7, 1], [2, 7, 1]])
    indexes[7, 2] = 3
    values = rng.normal(size=(len(indexes), 2)).astype(np.float32)
    return Nnet3Example(
        (
            NnetIo("plain", indexes, values),
            NnetIo.from_features("input", compress(values), first_time=-125),
            NnetIo.from_features("two", compress(values[:2]), time_stride=124),
            NnetIo.from_features("oné", compress(values[:3], Compression.ONE_BYTE)),
            NnetIo.from_posteriors("output", soft_labels(rng, 4), NUM_PDFS, time_stride=3),
        )
    )

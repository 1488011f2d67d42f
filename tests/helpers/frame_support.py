"""What the tests of nnet2 frame examples share."""

import numpy as np

from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.matrices import MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table


def soft_posteriors(rng, frames, num_pdfs=12):
    """Mostly one label of weight 1; also weighted, soft and empty frames."""
    weights = [[1.0]] * 6 + [[0.5], [], [0.25, 0.75], [1.0, -0.5, 1.0]]
    return Posteriors.from_lists(
        [(int(rng.integers(num_pdfs)), weight) for weight in weights[rng.integers(len(weights))]]
        for _ in range(frames)
    )


def write_corpus(folder, lengths=(1, 2, 9, 40, 133), columns=13):
    """Write `feats.ark` and `post.ark`, and return their specifiers."""
    rng = np.random.default_rng(0)
    features, posteriors = f"ark:{folder}/feats.ark", f"ark:{folder}/post.ark"
    with TableWriter(features, MATRIX) as matrices, TableWriter(posteriors, POSTERIORS) as labels:
        for number, frames in enumerate(lengths):
            matrices.write(f"u{number}", rng.normal(size=(frames, columns)) * 5)
            labels.write(f"u{number}", soft_posteriors(rng, frames))
    return features, posteriors


def window(features, start, left, right, frames=1):
    """The rows that an example must hold."""
    rows = np.arange(start - left, start + frames + right)
    return features[rows.clip(0, len(features) - 1)]


def read_examples(path):
    return dict(read_table(f"ark:{path}", FRAME_EXAMPLE))


def decoded(block):
    return [(key, FRAME_EXAMPLE.decode(value)) for key, value in block.items()]


def assert_chi_square_fits(observed, expected, freedom):
    """Neither further from `expected` than chance allows, nor closer."""
    statistic = ((observed - expected) ** 2 / expected).sum()
    assert abs(statistic - freedom) < 4.5 * np.sqrt(2 * freedom)

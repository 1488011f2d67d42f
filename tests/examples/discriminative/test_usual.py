"""`UsualSplitter` gives what `Splitter` does, or nothing."""

import dataclasses

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.examples.discriminative import usual
from egsmith.examples.discriminative.example import Piece
from egsmith.examples.discriminative.hashing import UtteranceGradient, hash_criterion
from egsmith.examples.discriminative.options import SplitOptions
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.hmm.paths import HmmPaths
from egsmith.lattice.codec import COMPACT_LATTICE, LATTICE
from egsmith.lattice.expansion import expand
from egsmith.lattice.frames import LABEL, to_compact
from egsmith.lattice.options import PosteriorOptions
from egsmith.lattice.paths import check_paths
from hmm_lattices import mixed_model, random_hmm_lattice

pytestmark = pytest.mark.kernels


def utterances(count):
    rng = np.random.default_rng(0)
    for number in range(count):
        lattice = random_hmm_lattice(rng, reorder=number % 2 == 0)
        whole = expand(lattice)
        yield lattice, whole.arcs[rng.integers(whole.bounds[:-1], whole.bounds[1:]), LABEL]


class Both:
    def __init__(self, left=1, right=2, **settings):
        model, options = mixed_model(), SplitOptions(**settings)
        trainer = PosteriorOptions(criterion=options.criterion, drop_frames=options.drop_frames)
        self.hmms, self.hashed = HmmPaths(model), hash_criterion(model, trainer)
        self.full = Splitter(model, options, left_context=left, right_context=right)
        self.usual = usual.UsualSplitter(self.full, self.hmms, self.hashed)

    def compare(self, stored, alignment):
        """The number of pieces, or None if the utterance is unusual."""
        if (found := self.usual.split(stored, alignment)) is None:
            return None
        lattice = COMPACT_LATTICE.decode(stored)
        check_paths(lattice, self.hmms)
        split = self.full.split(lattice, alignment)
        assert found.statistics == split.statistics
        assert [(data, labels.tolist()) for data, labels in found.pieces] == [
            (piece.encode(), piece.alignment.tolist()) for piece in split.pieces
        ]
        gradient = UtteranceGradient(split, self.hashed)
        np.testing.assert_equal(vars(found.gradient.derivative), vars(gradient.derivative))
        np.testing.assert_equal(found.gradient.rows, gradient.rows)
        return len(found.pieces)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"left": 0, "right": 0},
        {"criterion": "mpfe"},
        {"criterion": "mmi", "drop_frames": True},
        {"minimize": False, "split": False},
        {"excise": False, "collapse_transition_ids": False},
    ],
    ids=str,
)
def test_the_bytes_are_the_same(settings):
    both = Both(**settings)
    counts = [both.compare(COMPACT_LATTICE.encode(each), ids) for each, ids in utterances(100)]
    assert None not in counts
    assert sum(counts) > 30


@pytest.mark.parametrize(
    "settings",
    [
        {"determinize": False},
        {"determinize_budget": 0},
        {"split": False, "excise": False},
        {"test": True},
        {"max_length": 4},
    ],
    ids=str,
)
def test_other_settings_are_left(settings):
    lattice, alignment = max(utterances(20), key=lambda pair: len(expand(pair[0]).arcs))
    assert Both(**settings).compare(COMPACT_LATTICE.encode(lattice), alignment) is None


def test_faults_are_left():
    both = Both()
    lattice, alignment = max(utterances(20), key=lambda pair: len(pair[1]))
    stored, ids = COMPACT_LATTICE.encode(lattice), lattice.transition_ids
    assert both.compare(stored, alignment)
    for labels in (alignment[1:], alignment[:0], alignment * 0, alignment + 1000):
        assert both.compare(stored, labels) is None
    for change in (
        {"transition_ids": ids + 1000},
        {"transition_ids": ids[::-1]},
        {"costs": lattice.costs * np.nan},
    ):
        faulty = dataclasses.replace(lattice, **change)
        with pytest.raises(DataError):
            check_paths(faulty, both.hmms)
        assert both.compare(COMPACT_LATTICE.encode(faulty), alignment) is None
    for data in (b"", stored[:-1], LATTICE.encode(lattice)):
        assert both.compare(data, alignment) is None


@pytest.mark.parametrize("largest", [2**15 - 1, 2**15])
def test_large_integers_take_four_bytes(largest):
    lattice, alignment = next(utterances(1))
    whole, rows = expand(lattice), np.arange(len(alignment), dtype=np.int32)
    alignment[0] = largest
    data, _ = usual._piece(whole, alignment, (0, len(rows)), rows, (0, 0))
    assert data.tobytes() == Piece(alignment, to_compact(whole), rows, 0).encode()

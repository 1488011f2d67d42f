"""Random walks are paths of the graph, and cover its words evenly."""

from collections import Counter

import numpy as np
import pytest

from decoding_graphs import LEXICON, SILENCE, SPOKEN, transducer
from egsmith.alignment.walks import WORDS_IN_A_WALK, random_walks
from egsmith.hmm.phones import phone_bounds, phone_sequence
from trees import RandomSystem

pytestmark = pytest.mark.kernels

MODEL = RandomSystem(0, "chain", (1, 0)).model
SAYINGS = {phones for word in SPOKEN for phones in LEXICON[word]}


def is_said_in(phones, words):
    """Whether the phones are that many words of the lexicon, with optional silences."""
    phones = phones[phones[:1] == (SILENCE,) :]
    starts = [saying for saying in SAYINGS if phones[: len(saying)] == saying]
    return any(is_said_in(phones[len(s) :], words - 1) for s in starts) if words else not phones


def test_a_walk_says_a_few_words_in_whole_phones(graph):
    model = graph.transitions
    walks = random_walks(graph.transducer, graph.disambiguation, model, 30, 5)
    sequences = [tuple(phone_sequence(model, walk).tolist()) for walk in walks]
    assert len(set(sequences)) > 25
    # In `HCLr.fst`, the backoff symbol is an output that says nothing.
    fewest = 0 if graph.disambiguation else WORDS_IN_A_WALK
    _, ends, loops = phone_bounds(model)
    for walk, phones in zip(walks, sequences, strict=True):
        assert any(is_said_in(phones, words) for words in range(fewest, WORDS_IN_A_WALK + 1))
        assert ends[walk[~loops[walk]][-1]]
    assert 0.3 < np.mean([phones[0] == SILENCE for phones in sequences]) < 0.7


def test_walks_depend_on_the_key_alone(graph):
    first, again, other = (
        [w.tolist() for w in random_walks(graph.transducer, graph.disambiguation, model, 5, key)]
        for model, key in zip([graph.transitions] * 3, (1, 1, 2), strict=True)
    )
    assert first == again != other


def test_long_words_are_as_frequent_as_short_ones():
    """Word n is phone 1 n times, and then phone 2. An even choice of arcs would halve each."""
    arcs = [(0, 1, 2, 0, 0)]
    for n in range(1, 11):
        arcs += [(n, n, 1, 0, 0), (n, n + 1, 2, 0, 0), (n, 0, 4, n, 0)]
    walks = random_walks(transducer(arcs, [0]), [], MODEL, 25, 0)
    lengths = np.diff(np.flatnonzero(np.concatenate(walks) == 4), prepend=-1) - 1
    assert Counter(lengths.tolist()) == dict.fromkeys(range(1, 11), 10)


@pytest.mark.parametrize("count", [1, 400])
def test_a_strict_grammar_is_walked_by_its_costs(count):
    """It has one word of phone 1 or, three times as often, one of four words of phone 2."""
    arcs = [(0, 1, 2, 1, np.log(4)), *((0, 2, 4, word, np.log(16 / 3)) for word in range(2, 6))]
    graph = transducer([*arcs, (1, 1, 1, 0, 0), (2, 2, 3, 0, 0)], [1, 2])
    walks = Counter(tuple(walk) for walk in random_walks(graph, [], MODEL, count, 0))
    assert walks[2,] + walks[4,] == count
    assert walks[2,] == pytest.approx(count / 4, abs=25)


def test_a_graph_without_an_end_has_no_walks():
    assert random_walks(transducer([(0, 1, 2, 1, 0), (1, 1, 1, 0, 0)], []), [], MODEL, 3, 0) == []

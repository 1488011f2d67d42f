"""The graphs of a corpus's words and of a transcript, against OpenFst and the lexicon."""

import contextlib
import itertools

import numpy as np
import pytest

from decoding_graphs import LEXICON, SILENCE, SPOKEN, costs_of_paths, transducer
from egsmith.alignment.transcript_graph import NOT_IN_GRAMMAR, transcript_graph
from egsmith.alignment.word_graph import WordGraph
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.hmm.expansion import TOO_LARGE
from support import damaged
from trees import RandomSystem

pytestmark = pytest.mark.kernels

MODEL = RandomSystem(0, "chain", (1, 0)).model
# One word, of phone 1, as often as one likes.
REPEATS = [(0, 1, 2, 7, 0), (1, 1, 1, 0, 0), (1, 0, 0, 0, 0)]


def paths_of(words, labels, frames):
    acceptor = transcript_graph(words, np.array(labels, np.int32)).acceptor
    return costs_of_paths(acceptor, acceptor.labels, frames)


@pytest.mark.parametrize("text", ["", "be", "a be a", "bee dad"])
def test_a_transcript_has_the_paths_and_costs_of_openfsts_composition(graph, text):
    expected, labels = graph.paths(text, 8), graph.labels(text)
    assert expected
    for words in (graph.words, graph.extract(labels)):
        assert paths_of(words, labels, 8) == pytest.approx(expected, abs=1e-4)


def test_a_transcript_has_every_pronunciation_and_optional_silence(graph):
    pause = [(), (SILENCE,)]
    sayings = itertools.product(pause, LEXICON["be"], pause, LEXICON["a"], pause)
    alignments = graph.system.random.alignments
    expected = {ids for parts in sayings for ids, _ in alignments(sum(parts, ()), 7)}
    found = paths_of(graph.words, graph.labels("be a"), 7)
    # The enumeration has self-loops in the usual order only.
    arranged = tuple if graph.system.reorder else lambda ids: tuple(sorted(ids))
    assert set(map(arranged, found)) == {arranged(ids) for ids in expected if len(ids) == 7}


def test_a_graph_has_only_the_words_that_were_asked_for_and_can_be_said(graph):
    assert graph.words.words == set(graph.labels(" ".join(SPOKEN)))
    some = graph.extract([*graph.labels("bee dad"), 1000])
    assert some.words == set(graph.labels("bee dad"))
    assert some.acceptor.num_arcs < graph.words.acceptor.num_arcs
    with pytest.raises(UnusableUtteranceError) as caught:
        transcript_graph(some, graph.labels("bee a"))
    assert caught.value.reason == NOT_IN_GRAMMAR


def test_looking_ahead_loses_no_word_of_a_large_vocabulary():
    """The words are the leaves of a binary tree, in random order, so all labels come late."""
    count = 1 << 13
    labels = 1 + np.random.default_rng(0).permutation(count)
    arcs = [(s, 2 * s + 1 + side, 2 + 2 * side, 0, 0) for s in range(count - 1) for side in (0, 1)]
    for leaf, label in enumerate(labels.tolist(), count - 1):
        arcs += [(leaf, leaf, 1, 0, 0), (leaf, 0, 0, label, 0)]
    words = WordGraph.extract(transducer(arcs, [0]), [], MODEL, labels.tolist())
    for leaves in np.random.default_rng(1).integers(count, size=(40, 3)):
        ids = tuple(2 + 2 * int(bit) for leaf in leaves for bit in f"{leaf:013b}")
        assert paths_of(words, labels[leaves], len(ids)) == {ids: 0}
    # Nearly all states lead to a few words only, and their bits show it.
    assert np.mean((words.next_words & words.signatures(labels[:1])[0]).all(axis=1)) < 0.1


def test_words_that_follow_a_long_way_back_through_the_graph_are_found():
    """State 0 reaches every state at once, and from each a path leads down to state 1."""
    arcs = [(0, state, 2, 0, 0) for state in range(1, 200)] + [(1, 200, 4, 7, 0)]
    arcs += [(state, state - 1, 6, 0, 0) for state in range(2, 200)] + [(200, 200, 3, 0, 0)]
    words = WordGraph.extract(transducer(arcs, [200]), [], MODEL, [7])
    assert (2, *[6] * 198, 4) in paths_of(words, [7], 200)


def test_a_cycle_of_epsilons_that_gains_is_given_up():
    words = WordGraph.extract(transducer([*REPEATS, (1, 1, 0, 0, -1)], [0]), [], MODEL, [7])
    with pytest.raises(UnusableUtteranceError) as caught:
        transcript_graph(words, np.array([7], np.int32))
    assert caught.value.reason == TOO_LARGE


@pytest.mark.parametrize(
    ("arcs", "disambiguation", "message"),
    [
        ([*REPEATS, (1, 0, 999, 0, 0)], [998], "another model: it has the input label 999"),
        (REPEATS, [3], "another model: its disambiguation symbols start at 3"),
        ([REPEATS[0], (1, 1, 2, 0, 0), REPEATS[2]], [], "its self-loops are not the model's"),
        ([REPEATS[0], REPEATS[2]], [], "has no self-loops"),
    ],
)
def test_a_graph_of_another_model_is_refused(arcs, disambiguation, message):
    with pytest.raises(DataError, match=message):
        WordGraph.extract(transducer(arcs, [0]), disambiguation, MODEL, [7])


@pytest.mark.parametrize("labels", [[7], []], ids=["a word", "no states"])
def test_a_saved_graph_loads_as_it_was(tmp_path, labels):
    words = WordGraph.extract(transducer(REPEATS, [1]), [], MODEL, labels)
    words.save(tmp_path / "first")
    loaded = WordGraph.load(tmp_path / "first")
    assert loaded.acceptor.equals(words.acceptor)
    assert loaded.words == set(labels)
    assert np.array_equal(loaded.outputs, words.outputs)
    assert np.array_equal(loaded.next_words, words.next_words)
    loaded.save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_a_damaged_file_is_refused_or_harmless(tmp_path):
    path = tmp_path / "words"
    WordGraph.extract(transducer(REPEATS, [0]), [], MODEL, [7]).save(path)
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    with pytest.raises(DataError, match="words: is not a whole graph of words"):
        WordGraph.load(path)
    for data in damaged(whole, rounds=150):
        path.unlink()
        path.write_bytes(data)
        with contextlib.suppress(DataError):
            transcript_graph(WordGraph.load(path), np.array([7, 7], np.int32))

"""Random paths through a decoding graph, which show the phone model what the decoder can say."""

import contextlib
from collections.abc import Sequence

import numpy as np

from egsmith.alignment.transcript_graph import transcript_graph
from egsmith.alignment.word_graph import WordGraph
from egsmith.arrays import Int32s
from egsmith.errors import UnusableUtteranceError
from egsmith.fst.acceptor import EPSILON, Acceptor
from egsmith.fst.transducer import Transducer
from egsmith.hmm.transition_model import TransitionModel
from egsmith.jit import kernel
from egsmith.randomness import derive_key, permutation, random_fraction

WORDS_IN_A_WALK = 4

_MOST_ARCS = 2000
_MOST_TRIES = 10


def random_walks(
    graph: Transducer,
    disambiguation: Sequence[int],
    transitions: TransitionModel,
    count: int,
    key: int,
) -> list[Int32s]:
    """Up to `count` alignments of WORDS_IN_A_WALK random words each, with few or no self-loops.

    No word is drawn again before every other has been, and pronunciations and silences are chosen
    evenly. Where a grammar forbids those words in that order, the walk follows its costs instead.
    """
    vocabulary = np.unique(graph.outputs[graph.outputs != EPSILON])
    if count == 0 or len(vocabulary) == 0:
        return []
    needed = count * WORDS_IN_A_WALK
    rounds = range(-(-needed // len(vocabulary)))
    orders = [permutation(derive_key(key, "words", number), len(vocabulary)) for number in rounds]
    drawn = vocabulary[np.concatenate(orders)[:needed]]
    words = WordGraph.extract(graph, disambiguation, transitions, np.unique(drawn).tolist())
    whole = words if needed >= len(vocabulary) else None
    walks = []
    for number, transcript in enumerate(drawn.reshape(count, WORDS_IN_A_WALK)):
        acceptor = None
        with contextlib.suppress(UnusableUtteranceError):
            acceptor = transcript_graph(words, transcript).acceptor
            acceptor.costs[:] = 0
            acceptor.finals[acceptor.finals < np.inf] = 0
        if acceptor is None:
            whole = whole or WordGraph.extract(graph, disambiguation, transitions, vocabulary)
            acceptor = whole.acceptor
        for attempt in range(_MOST_TRIES if acceptor.num_states else 0):
            if len(ids := _walk(acceptor, derive_key(key, "walk", number, attempt))):
                walks.append(ids)
                break
    return walks


@kernel
def _walk(graph: Acceptor, key: int) -> Int32s:
    """The labels of a path whose arcs are drawn by their costs, or no labels if it is too long."""
    labels, count = np.empty(_MOST_ARCS, np.int32), 0
    state = graph.start
    for step in range(_MOST_ARCS):
        # Of exponential waiting times, the shortest is each one in proportion to its rate.
        chosen, shortest = -1, np.inf
        for arc in range(graph.bounds[state] - 1, graph.bounds[state + 1]):
            is_end = arc < graph.bounds[state]
            if not is_end and graph.targets[arc] == state:
                continue
            chance = random_fraction(key, step * (len(graph.labels) + 1) + arc + 1)
            wait = np.log(-np.log1p(-chance)) + (
                graph.finals[state] if is_end else graph.costs[arc]
            )
            if wait < shortest:
                chosen, shortest = -1 if is_end else arc, wait
        if chosen < 0:
            return labels[:count].copy()
        if graph.labels[chosen] != EPSILON:
            labels[count] = graph.labels[chosen]
            count += 1
        state = graph.targets[chosen]
    return labels[:0].copy()

"""The part of a decoding graph that says a corpus's words, which is all that aligning it needs."""

import functools
import mmap
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int32s, Int64s
from egsmith.errors import DataError, located
from egsmith.fst.acceptor import EPSILON, Acceptor, checked, trimmed
from egsmith.fst.transducer import Transducer, map_file
from egsmith.hmm.phones import phone_bounds
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.sinks import Sink
from egsmith.jit import kernel

# A file has this, the numbers of states, arcs and words, and then the arrays in `save`'s order.
_MAGIC = b"egsmith words 1\n"
_BITS = 64
_MOST_SWEEPS = 64


@dataclass(frozen=True, eq=False)
class WordGraph:
    """A trimmed transducer from transition-ids to words. It starts at state 0, if it has states.

    The labels of `acceptor` are transition-ids or epsilons, and `outputs` (arcs,) has each arc's
    word or epsilon. `word_ids` (words,) lists those words in order.

    A graph tells a word only once its phones have set it apart from all others, so most arcs have
    none. `next_words` (states, 2) lets a search pass over those that cannot lead to the word that
    it wants: a state has all the `signatures` bits of each word that can come next.
    """

    acceptor: Acceptor
    outputs: Int32s
    word_ids: Int32s
    next_words: Int64s

    @classmethod
    def extract(
        cls,
        graph: Transducer,
        disambiguation: Sequence[int],
        transitions: TransitionModel,
        words: Collection[int],
    ) -> Self:
        """The paths of `HCLr.fst` or `HCLG.fst` that say nothing but `words`.

        `disambiguation` has the input labels that stand for no frame, from `disambig_tid.int`.
        A graph that is not of the model `transitions` is refused.
        """
        _check_labels(graph, disambiguation, transitions)
        part = _paths_of(graph, words)
        inputs, outputs = graph.inputs[part.labels], graph.outputs[part.labels]
        inputs[inputs > transitions.num_transition_ids] = EPSILON
        acceptor = part._replace(labels=inputs)
        _check_self_loops(acceptor, transitions)
        has_word = outputs != EPSILON
        word_ids = np.unique(outputs[has_word])
        said = _signatures(np.searchsorted(word_ids, outputs[has_word]), len(word_ids))
        next_words = np.zeros((acceptor.num_states, 2), np.int64)
        next_words[acceptor.finals < np.inf] = _signatures(np.array([len(word_ids)]), len(word_ids))
        np.bitwise_or.at(next_words, acceptor.sources()[has_word], said)
        if not any(_spread(acceptor, outputs, next_words) == 0 for _ in range(_MOST_SWEEPS)):
            next_words[:] = -1
        return cls(acceptor, outputs, word_ids, next_words)

    @functools.cached_property
    def words(self) -> frozenset[int]:
        """The words that some path says."""
        return frozenset(self.word_ids.tolist())

    def signatures(self, words: Int32s) -> Int64s:
        """(count + 1, 2): the bits of each of (count,) of the graph's words, and of the end."""
        ranks = np.append(np.searchsorted(self.word_ids, words), len(self.word_ids))
        return _signatures(ranks, len(self.word_ids))

    def save(self, path: Path) -> None:
        graph = self.acceptor
        sizes = np.array([graph.num_states, graph.num_arcs, len(self.word_ids)], np.int64)
        with Sink(path) as sink:
            sink.write(_MAGIC)
            for array in (sizes, self.next_words, *graph[1:], self.outputs, self.word_ids):
                sink.write(np.ravel(array).view(np.uint8).data)

    @classmethod
    def load(cls, path: Path) -> Self:
        """What `save` wrote. It is mapped into memory, so jobs on one machine share it."""
        with located(str(path)):
            data, position = map_file(path, mmap.ACCESS_COPY), len(_MAGIC)

            def take(dtype: type[np.generic], count: int) -> NDArray[Any]:
                nonlocal position
                first, position = position, position + count * np.dtype(dtype).itemsize
                if data[: len(_MAGIC)] != _MAGIC or not first <= position <= len(data):
                    raise DataError("is not a whole graph of words, as egsmith writes it")
                return np.frombuffer(data, dtype, count, first)

            states, arcs, words = take(np.int64, 3).tolist()
            next_words, bounds = take(np.int64, 2 * states), take(np.int64, states + 1)
            labels, targets = take(np.int32, arcs), take(np.int32, arcs)
            costs, finals = take(np.float32, arcs), take(np.float32, states)
            acceptor = checked(
                Acceptor(0 if states else -1, bounds, labels, targets, costs, finals)
            )
            outputs, word_ids = take(np.int32, arcs), take(np.int32, words)
            return cls(acceptor, outputs, word_ids, next_words.reshape(states, 2))


def _paths_of(graph: Transducer, words: Collection[int]) -> Acceptor:
    """The paths that say only `words`. An arc's label is its number in `graph`."""
    if len(graph.outputs) >= 2**31:
        raise DataError(f"the graph has {len(graph.outputs)} arcs, and the limit is {2**31 - 1}")
    kept = np.flatnonzero(np.isin(graph.outputs, np.array([EPSILON, *words], np.int32)))
    bounds, targets = np.searchsorted(kept, graph.bounds), graph.targets[kept]
    costs, finals = graph.costs[kept], np.array(graph.finals)
    numbers = kept.astype(np.int32)
    del kept
    return trimmed(Acceptor(graph.start, bounds, numbers, targets, costs, finals))


def _signatures(ranks: Int64s, count: int) -> Int64s:
    """Two bits for each rank up to `count`: one that its neighbours share, and one that they lack.

    Neighbours tend to begin with the same phones, so the first bit guides a search at the start of
    a word, and the second further on.
    """
    return np.int64(1) << np.stack([ranks * _BITS // (count + 1), ranks % _BITS], axis=1)


def _check_labels(
    graph: Transducer, disambiguation: Sequence[int], transitions: TransitionModel
) -> None:
    count = transitions.num_transition_ids
    if len(disambiguation) and min(disambiguation) <= count:
        raise DataError(
            f"the graph is of another model: its disambiguation symbols start at "
            f"{min(disambiguation)}, but the model's transition-ids run to {count}"
        )
    if odd := set(np.unique(graph.inputs[graph.inputs > count]).tolist()) - set(disambiguation):
        raise DataError(
            f"the graph is of another model: it has the input label {min(odd)}, which is no "
            f"disambiguation symbol, but the model's transition-ids run to {count}"
        )


def _check_self_loops(graph: Acceptor, transitions: TransitionModel) -> None:
    """A phone that may repeat also makes an arc return to its state, so this asks only for most."""
    looping = graph.labels[(graph.sources() == graph.targets) & (graph.labels != EPSILON)]
    if graph.labels.any() and not len(looping):
        raise DataError("the graph has no self-loops, so it is not a finished decoding graph")
    if 3 * np.count_nonzero(phone_bounds(transitions)[2][looping]) < 2 * len(looping):
        raise DataError("the graph is of another model: its self-loops are not the model's")


@kernel
def _spread(graph: Acceptor, outputs: Int32s, next_words: Int64s) -> int:
    """Pass bits back over the arcs that have no word, once. Returns how often a state gained."""
    gains = 0
    for state in range(len(graph.finals) - 1, -1, -1):
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            for half in range(2 if outputs[arc] == EPSILON else 0):
                bits = next_words[state, half] | next_words[graph.targets[arc], half]
                gains += bits != next_words[state, half]
                next_words[state, half] = bits
    return gains

"""One way to say each transcript, from which the phone model is estimated."""

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import UnusableUtteranceError
from egsmith.fst.acceptor import EPSILON, Acceptor
from egsmith.fst.budget import new_budget
from egsmith.fst.determinization import determinized
from egsmith.jit import kernel
from egsmith.products.chain.e2e.lexicon import Lexicon
from egsmith.randomness import derive_key, random_fraction

# The chances of the optional silence, as in Kaldi's `text_to_phones.py`.
_AT_AN_END, _BETWEEN_WORDS = 0.8, 0.2
_MOST_STEPS = 1 << 24


def sentence(
    lexicon: Lexicon, name: str, transcript: list[str], outputs: int, seed: int
) -> Int32s | None:
    """The (count,) phones of a random path for an utterance that has `outputs` output frames.

    Any pronunciation may be drawn, so the model knows them all. None if the words have no graph,
    or outnumber the frames.
    """
    if len(transcript) > outputs:
        return None
    try:
        graph = lexicon.phone_graph(transcript)
    except UnusableUtteranceError:
        return None
    # Once it is deterministic, each pause is decided in one state.
    finals = np.where(graph.finals < np.inf, np.float32(0), graph.finals)
    free = graph._replace(costs=np.zeros_like(graph.costs), finals=finals)
    graph = determinized(free, new_budget(_MOST_STEPS))
    if graph.num_states == 0:
        return None
    key = derive_key(seed, "phone sentence", name)
    phones = _walk(graph, lexicon.silence, _AT_AN_END, _BETWEEN_WORDS, key)
    # The model is sure to allow only this path, so that must not be one that is too long.
    return phones if len(phones) <= outputs else _walk(graph, lexicon.silence, 0.0, 0.0, key)


@kernel
def _walk(graph: Acceptor, silence: int, at_an_end: float, between: float, key: int) -> Int32s:
    """Beside a silence, all ways on are equally likely. A path through a cycle may be cut short."""
    phones = np.empty(2 * len(graph.finals), np.int32)
    state = graph.start
    for step in range(len(phones)):
        first, end = graph.bounds[state], graph.bounds[state + 1]
        is_final = graph.finals[state] < np.inf
        pause = -1
        for arc in range(first, end):
            if graph.labels[arc] == silence != EPSILON:
                pause = arc
        others = end - first + is_final - (pause >= 0)
        chance = at_an_end if step == 0 or is_final else between
        taken = pause
        if pause < 0 or (others > 0 and random_fraction(key, 2 * step) >= chance):
            taken = first + int(random_fraction(key, 2 * step + 1) * others)
            taken += 0 <= pause <= taken
        if taken == end:
            return phones[:step]
        phones[step] = graph.labels[taken]
        state = graph.targets[taken]
    return phones

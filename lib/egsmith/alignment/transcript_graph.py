"""The graph of one transcript: every way in which the decoding graph can say its words."""

from typing import NamedTuple

import numpy as np

from egsmith.alignment.word_graph import WordGraph
from egsmith.arrays import Int32s, Int64s
from egsmith.errors import UnusableUtteranceError
from egsmith.fst.acceptor import EPSILON, Acceptor, trimmed
from egsmith.fst.budget import STEPS_PER_STATE, is_exceeded, new_budget, spend
from egsmith.fst.buffers import filled, new_buffer, with_room
from egsmith.fst.epsilons import without_epsilons
from egsmith.hmm.expansion import TOO_LARGE
from egsmith.jit import kernel
from egsmith.jit.growing import ABSENT, KEY, VALUE, grown, grown_table, new_table, slot_of

NOT_IN_GRAMMAR = "transcript not in the model's grammar"

_MOST_STEPS = 1 << 24


class TranscriptGraph(NamedTuple):
    """`acceptor` has transition-ids and no epsilons. It is trimmed, and numbered breadth-first.

    `positions` (states,) tells how many of the transcript's words lie behind each state.
    """

    acceptor: Acceptor
    positions: Int32s


def transcript_graph(graph: WordGraph, words: Int32s) -> TranscriptGraph:
    """The paths of `graph` that say (count,) `words`. Without any, UnusableUtteranceError."""
    refusal = UnusableUtteranceError(
        "the model's graph has no path with these words in this order"
        if len(words)
        else "the transcript is empty, but the model's graph has no path without a word",
        NOT_IN_GRAMMAR,
    )
    if graph.acceptor.num_states == 0:
        raise refusal
    budget = new_budget(_MOST_STEPS)
    composed, ids, positions = _compose(
        graph.acceptor, graph.outputs, graph.next_words, words, graph.signatures(words), budget
    )
    acceptor = without_epsilons(trimmed(composed), budget)
    if is_exceeded(budget):
        message = f"the graph of its {len(words)} words takes more than {_MOST_STEPS} steps"
        raise UnusableUtteranceError(message, TOO_LARGE)
    if acceptor.num_arcs == 0:
        raise refusal
    arcs = acceptor.labels - 1
    new_positions = np.zeros(acceptor.num_states, np.int32)
    new_positions[acceptor.targets] = positions[composed.targets[arcs]]
    return TranscriptGraph(acceptor._replace(labels=ids[arcs]), new_positions)


@kernel
def _compose(
    graph: Acceptor,
    outputs: Int32s,
    next_words: Int64s,
    words: Int32s,
    signatures: Int64s,
    budget: Int64s,
) -> tuple[Acceptor, Int32s, Int32s]:
    """The product of graph and transcript, each arc's transition-id, and each state's position.

    An arc that has a transition-id is labelled with its own number plus one, so that it can still
    be told once states are numbered anew.
    """
    room = np.int64(64 * (len(words) + 1))
    result, ids = new_buffer(room, room), np.empty(room, np.int32)  # type: ignore[arg-type]
    origins, positions = np.zeros(room, np.int32), np.zeros(room, np.int32)
    numbers = new_table(room)  # type: ignore[arg-type]
    slot = slot_of(numbers, 0)
    numbers[slot, KEY] = numbers[slot, VALUE] = 0
    found, done, arcs = 1, 0, 0
    while done < found and budget[0] >= 0:
        state, position = origins[done], positions[done]
        first, end = graph.bounds[state], graph.bounds[state + 1]
        if found + end - first > len(origins):
            origins = grown(origins, found + end - first)
            positions = grown(positions, len(origins))
        if arcs + end - first > len(ids):
            ids = grown(ids, arcs + end - first)
        if len(origins) > len(result.finals) or len(ids) > len(result.labels):
            result = with_room(result, len(origins), len(ids))
        while 2 * (found + end - first) > len(numbers):
            numbers = grown_table(numbers)
        for arc in range(first, end):
            onward, target = position, graph.targets[arc]
            if outputs[arc] != EPSILON:
                if position == len(words) or outputs[arc] != words[position]:
                    continue
                onward += 1
            if not (
                next_words[target, 0] & signatures[onward, 0]
                and next_words[target, 1] & signatures[onward, 1]
            ):
                continue
            key = onward * len(graph.finals) + target
            slot = slot_of(numbers, key)
            if numbers[slot, VALUE] == ABSENT:
                numbers[slot, KEY], numbers[slot, VALUE] = key, found
                origins[found], positions[found] = target, onward
                found += 1
            ids[arcs] = graph.labels[arc]
            result.labels[arcs] = EPSILON if ids[arcs] == EPSILON else arcs + 1
            result.targets[arcs], result.costs[arcs] = numbers[slot, VALUE], graph.costs[arc]
            arcs += 1
        result.finals[done] = graph.finals[state] if position == len(words) else np.inf
        spend(budget, STEPS_PER_STATE + arcs - result.bounds[done])
        done += 1
        result.bounds[done] = arcs
    return filled(result, found if budget[0] >= 0 else 0), ids, positions

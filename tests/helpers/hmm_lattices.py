"""Small random lattices whose paths are paths of HMMs, and those paths arc by arc."""

import functools
from itertools import pairwise

import numpy as np

from egsmith.hmm.topology import NO_PDF, HmmState, Topology
from egsmith.hmm.transition_model import TransitionModel
from egsmith.lattice.compact import FINAL, Lattice

# For each phone, the states that each of its states leads to.
HMMS = {
    1: [(0, 1, 2, 3), (1, 2, 3, 4), (1, 2, 3, 4), (1, 2, 3, 4), (4, 5)],  # Kaldi's silence.
    2: [(0, 1), (1, 2), (2, 3)],
    3: [(0, 1)],  # The chain topology.
    4: [(1, 2), (1, 2)],  # Its older form.
    5: [(0, 1), (0, 2)],  # It can return to its first state.
}


@functools.cache
def mixed_model():
    """A transition model of `HMMS`, with two tuples for each state."""
    entries, tuples = [], []
    for phone, hmm in HMMS.items():
        states = [
            HmmState(2 * state, 2 * state + 1, tuple((to, 1 / len(targets)) for to in targets))
            for state, targets in enumerate(hmm)
        ]
        entries.append((*states, HmmState(NO_PDF, NO_PDF, ())))
        tuples += [(phone, state, pdf, pdf + 1) for state in range(len(hmm)) for pdf in (0, 2)]
    topology = Topology(tuple(entries), {phone: phone - 1 for phone in HMMS})
    log_probs = np.full(len(transitions()) + 1, -1, np.float32)
    return TransitionModel(topology, np.array(tuples, np.int32), log_probs)


@functools.cache
def transitions():
    """The transition-id of each phone, state, choice of tuple and next state."""
    listed = [
        (phone, state, choice, to)
        for phone, hmm in HMMS.items()
        for state, targets in enumerate(hmm)
        for choice in range(2)
        for to in targets
    ]
    return {transition: number for number, transition in enumerate(listed, 1)}


def random_phone(rng, reorder):
    """A phone and the transition-ids of one way through it."""
    phone = int(rng.integers(1, len(HMMS) + 1))
    ids, state = [], 0
    while state < len(HMMS[phone]):
        targets = HMMS[phone][state]
        choice = int(rng.random() < 0.2)
        to = int(rng.choice([to for to in targets if to != state]))
        loops = int(rng.integers(3)) if state in targets else 0
        stay = [transitions()[phone, state, choice, state] for _ in range(loops)]
        leave = [transitions()[phone, state, choice, to]]
        ids += leave + stay if reorder else stay + leave
        state = to
    return phone, ids


def phones_of(ids, reorder):
    """Each phone of an alignment, with its transition-ids."""
    meanings = {number: transition for transition, number in transitions().items()}
    found, has_ended = [], True
    for number in ids:
        phone, state, _, to = meanings[number]
        if has_ended and not (reorder and to == state):
            found.append((phone, ()))
            has_ended = False
        found[-1] = phone, (*found[-1][1], number)
        has_ended |= to == len(HMMS[phone])
    return found


def _random_alignment(rng, frames, reorder, whole, like):
    """It starts with some of the phones of the alignment that it is `like`."""
    while True:
        shared = phones_of(like, reorder)[:-1]
        ids = [number for _, part in shared[: rng.integers(len(shared) + 1)] for number in part]
        while len(ids) < frames:
            ids += random_phone(rng, reorder)[1]
        if len(ids) == frames or not whole:
            return ids[:frames]


def random_hmm_lattice(rng, *, reorder=True, whole=True):
    """Its arcs end anywhere in a phone, where paths may also part and meet. It has epsilons, runs
    of words, final strings, dead states, and states in random order."""
    frames = int(rng.integers(1, 13))
    meanings = {number: transition for transition, number in transitions().items()}
    cuts = [time for time in range(1, frames) if rng.random() < 0.4]
    numbers = {"start": 0}
    arcs, finals, ids = [], {}, []

    def number(name):
        return numbers.setdefault(name, len(numbers))

    def arc(source, target, string):
        word = 0 if target == FINAL else int(rng.choice([0, 0, 7, 8]))
        return source, target, word, rng.uniform(0, 2), rng.uniform(-15, 15), string

    for _ in range(rng.integers(1, 5)):
        ids = _random_alignment(rng, frames, reorder, whole, ids)
        times = [0, *(time for time in cuts if rng.random() < 0.8), frames]
        source = 0
        for start, end in pairwise(times):
            if end == frames and rng.random() < 0.3 and source not in finals:
                finals[source] = arc(source, FINAL, ids[start:])
                break
            # What may follow depends only on the last transition, less any trailing self-loops.
            last = [i for i in ids[:end] if not reorder or meanings[i][1] != meanings[i][3]][-1]
            target = number((end, last))
            arcs.append(arc(source, target, ids[start:end]))
            source = target
            for extra in range(rng.choice([0, 0, 0, 1, 3])):
                arcs.append(arc(source, source := number((end, last, extra)), []))
        else:
            finals.setdefault(source, arc(source, FINAL, []))
    arcs.append(arc(0, number("dead"), [1, 40, 2]))
    names = dict(enumerate(rng.permutation(len(numbers)).tolist())) | {FINAL: FINAL}
    renamed = [(names[s], names[t], *rest) for s, t, *rest in [*arcs, *finals.values()]]
    return Lattice.from_arcs(renamed, start=names[0])


def arc_paths(lattice):
    """Each complete path, as the word, transition-ids and two costs of each arc."""
    leaving = {}
    for source, *arc in lattice.to_arcs():
        leaving.setdefault(source, []).append(arc)

    @functools.cache
    def onwards(state):
        if state == FINAL:
            return [()]
        return [
            ((word, tuple(ids), graph, acoustic), *rest)
            for target, word, graph, acoustic, ids in leaving.get(state, [])
            for rest in onwards(target)
        ]

    return onwards(lattice.start)


def arcs_of(lattice):
    """The labels and the costs of all arcs, in an order that does not depend on state numbers."""
    ordered = sorted((word, tuple(ids), *costs) for _, _, word, *costs, ids in lattice.to_arcs())
    return [arc[:2] for arc in ordered], np.sort(lattice.costs, axis=0)


def assert_same_arcs(ours, theirs):
    """For lattices with too many paths to list."""
    (labels, costs), (expected_labels, expected_costs) = arcs_of(ours), arcs_of(theirs)
    assert (ours.num_states, labels) == (theirs.num_states, expected_labels)
    np.testing.assert_allclose(costs, expected_costs, rtol=1e-5, atol=1e-4)


def assert_same_paths(ours, theirs):
    """Each arc of each path must agree, except for those that have nothing on them."""

    def listed(lattice):
        found = [[arc for arc in path if any(arc)] for path in arc_paths(lattice)]
        return sorted(([arc[:2] for arc in path], [arc[2:] for arc in path]) for path in found)

    for (labels, costs), expected in zip(listed(ours), listed(theirs), strict=True):
        assert labels == expected[0]
        np.testing.assert_allclose(costs, expected[1], rtol=1e-5, atol=1e-4)


def is_sorted_and_connected(lattice):
    arcs = lattice.arcs[:, :2].tolist()
    states = set(range(lattice.num_states))
    return (
        lattice.start == 0
        and all(target == FINAL or target > source for source, target in arcs)
        and {source for source, _ in arcs} == states
        and {target for _, target in arcs} == states - {0} | {FINAL}
    )

"""Random trees and their models, and by brute force what phones expand into."""

import itertools
import math
import random

import numpy as np

from egsmith.hmm.topology import HmmState, Topology
from egsmith.hmm.transition_model import TransitionModel
from egsmith.hmm.tree import TREE
from egsmith.lattice.compact import Lattice

PHONES = (1, 2, 4)
_LAST = HmmState(-1, -1, ())


def _state(pdf_class, *destinations, self_loop_class=None):
    shares = [rank + 1 for rank in range(len(destinations))]
    transitions = tuple(zip(destinations, (share / sum(shares) for share in shares), strict=True))
    return HmmState(pdf_class, self_loop_class or pdf_class, transitions)


_CHAIN = (_state(0, 0, 1, self_loop_class=1), _LAST)
_OLD_CHAIN = (_state(0, 1, 2), _state(1, 1, 2), _LAST)
_THREE_STATES = (_state(0, 0, 1), _state(1, 1, 2), _state(2, 2, 3), _LAST)
_SILENCE = (
    _state(0, 0, 1, 2, 3),
    *(_state(pdf_class, 1, 2, 3, 4) for pdf_class in (1, 2, 3)),
    _state(4, 4, 5),
    _LAST,
)
_SILENT_START = (_state(-1, 1, 2), _state(0, 1, 3), _state(1, 3, 2), _LAST)
_SILENT_MIDDLE = (_state(0, 1, 0), _state(-1, 0, 2), _state(1, 2, 3), _LAST)

# The HMM of the first phone, and that of the others.
TOPOLOGIES = {
    "chain": (_CHAIN, _CHAIN),
    "no self-loop": (_OLD_CHAIN, _OLD_CHAIN),
    "three states": (_SILENCE, _THREE_STATES),
    "no pdf": (_SILENT_START, _SILENT_MIDDLE),
}
# Context width and central position.
CONTEXTS = [(1, 0), (2, 1), (2, 0), (3, 1), (3, 0), (4, 1), (5, 2)]


class RandomSystem:
    """A tree with its own way to look up a pdf and to write Kaldi's text.

    A node is a pdf, None, or (key, values asked for, children). A table asks for None.
    """

    def __init__(self, seed, topology, context):
        self.rng = random.Random(seed)
        self.width, self.central = context
        self.topology = Topology(TOPOLOGIES[topology], {p: int(p > 1) for p in PHONES})
        self.num_pdfs = 0
        windows = list(itertools.product((0, *PHONES), repeat=self.width))
        self.root = self.central, None, [self._root(phone, windows) for phone in range(5)]
        self.text = (
            f"ContextDependency {self.width} {self.central} ToPdf {_as_text(self.root)}"
            "EndContextDependency "
        )
        self.tree = TREE.decode(self.text.encode())
        self.tuples = sorted(
            {
                self._tuple(window, index)
                for window in windows
                for index, state in enumerate(self.hmm(window[self.central]))
                if state.forward_pdf_class >= 0
            }
        )
        self.ids = {}
        for row in self.tuples:
            for to, _ in self.hmm(row[0])[row[1]].transitions:
                self.ids[row, to] = len(self.ids) + 1
        log_probs = np.array([0, *(-self.rng.random() for _ in self.ids)], np.float32)
        self.model = TransitionModel(self.topology, np.array(self.tuples, np.int32), log_probs)

    def hmm(self, phone):
        return self.topology.entries[int(phone > 1)] if phone in PHONES else ()

    def _root(self, phone, windows):
        if phone not in PHONES:
            return None
        classes = range(1 + max(state.self_loop_pdf_class for state in self.hmm(phone)))
        # The key -1 finds the pdf class at the end of an event.
        events = [(*w, c) for w in windows if w[self.central] == phone for c in classes]
        return self._grow(events, 4)

    def _grow(self, events, depth):
        values_of = {key: sorted({event[key] for event in events}) for key in range(-1, self.width)}
        keys = [key for key, values in values_of.items() if len(values) > 1]
        if not keys or depth <= 0:
            self.num_pdfs += 1
            return self.num_pdfs - 1
        key = self.rng.choice(keys)
        values = values_of[key]
        if self.rng.random() < 0.3:
            groups = [[e for e in events if e[key] == value] for value in range(values[-1] + 1)]
            return key, None, [self._grow(g, depth - 2) if g else None for g in groups]
        asked = sorted(self.rng.sample(values, self.rng.randrange(1, len(values))))
        yes = self._grow([event for event in events if event[key] in asked], depth - 1)
        no = self._grow([event for event in events if event[key] not in asked], depth - 1)
        return key, asked, [yes, no]

    def pdf(self, window, pdf_class):
        event, node = (*window, pdf_class), self.root
        while isinstance(node, tuple):
            key, asked, children = node
            if asked is None:
                node = children[event[key]] if event[key] < len(children) else None
            else:
                node = children[event[key] not in asked]
        return -1 if node is None else node

    def _tuple(self, window, index):
        phone = window[self.central]
        state = self.hmm(phone)[index]
        classes = state.forward_pdf_class, state.self_loop_pdf_class
        return phone, index, *(self.pdf(window, pdf_class) for pdf_class in classes)

    def alignments(self, phones, longest):
        """Each way to say `phones` in at most `longest` frames, with its transitions' cost."""
        padded = (0,) * self.central + tuple(phones) + (0,) * self.width
        pending = [(0, 0, (), 0.0)]
        while pending:
            done, index, ids, cost = pending.pop()
            if done == len(phones):
                yield ids, cost - sum(float(self.model.log_probs[i]) for i in ids)
                continue
            hmm = self.hmm(phones[done])
            state = hmm[index]
            if index == len(hmm) - 1:
                pending.append((done + 1, 0, ids, cost))
            elif state.forward_pdf_class < 0:
                pending += [(done, to, ids, cost - math.log(p)) for to, p in state.transitions]
            else:
                row = self._tuple(padded[done : done + self.width], index)
                loop = self.ids.get((row, index))
                spare = longest - len(ids)
                pending += [
                    (done, to, (*ids, self.ids[row, to], *[loop] * repeats), cost)
                    for to, _ in state.transitions
                    for repeats in range(spare if loop else min(spare, 1))
                    if to != index
                ]


def _as_text(node):
    if not isinstance(node, tuple):
        return "NULL " if node is None else f"CE {node} "
    key, asked, children = node
    inside = "".join(map(_as_text, children))
    if asked is None:
        return f"TE {key} {len(children)} ( {inside})\n"
    return f"SE {key} [ {' '.join(map(str, asked))} ]\n{{ {inside}}}\n"


def phone_lattice(rng, frames, *, most_phones=4, shuffled=True):
    """A few paths, which cross wherever two change phones on one frame."""
    states = rng.sample(range(frames + 1), frames + 1) if shuffled else range(frames + 1)
    arcs = [(states[frames], -1, 0, rng.random(), rng.random(), [])]
    for _ in range(rng.randint(1, 3)):
        times = [0, *sorted(rng.sample(range(1, frames), rng.randrange(most_phones))), frames]
        for first, end in itertools.pairwise(times):
            costs = rng.uniform(-1, 3), rng.random()
            arcs.append(
                (states[first], states[end], rng.choice(PHONES), *costs, [1] * (end - first))
            )
    return Lattice.from_arcs(arcs, start=states[0])


def assert_same_costs(ours, expected):
    """Two maps from sequences of labels to costs agree."""
    assert ours.keys() == expected.keys()
    assert max((abs(ours[key] - expected[key]) for key in ours), default=0) < 1e-4

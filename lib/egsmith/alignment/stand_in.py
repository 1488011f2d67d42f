"""A tree and a transition model that stand in for those of a model that came without its tree."""

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError
from egsmith.hmm.topology import NO_PDF, HmmState, Topology
from egsmith.hmm.transition_model import TransitionModel
from egsmith.hmm.tree import Tree
from egsmith.hmm.tree_nodes import CONSTANT, NULL, PDF_CLASS, TABLE, Node
from egsmith.lattice.compact import Lattice

_END = HmmState(NO_PDF, NO_PDF, ())
_LOOPING = (HmmState(0, 1, ((0, 0.5), (1, 0.5))), _END)
_PASSING = (HmmState(0, 0, ((1, 1.0),)), _END)


class StandIn:
    """Each transition state of a model, as a phone of one state that has no context.

    Phone n is row n - 1 of the model's `tuples`, and has its pdfs. Which of them may follow which
    is then known only to the lattices and to the phone model.

    With the usual chain topology, of one state, the transition-ids keep their numbers. In others,
    the ways out of a state become one, so `alignment` and `lattice` must translate.
    """

    def __init__(self, transitions: TransitionModel) -> None:
        self._base = transitions
        entries: dict[tuple[HmmState, ...], int] = {}
        entry_of_phone: dict[int, int] = {}
        tuples, new_ids, count = [], [0], 0
        for number, (phone, index, forward, loop) in enumerate(transitions.tuples.tolist(), 1):
            loops = [to == index for to, _ in transitions.topology.state(phone, index).transitions]
            if all(loops):
                raise DataError(
                    f"state {index} of phone {phone} is never left, so the model cannot be used "
                    "without its tree"
                )
            has_loop = any(loops)
            entry = _LOOPING if has_loop else _PASSING
            entry_of_phone[number] = entries.setdefault(entry, len(entries))
            tuples.append((number, 0, forward, loop if has_loop else forward))
            count += 1 + has_loop
            new_ids += [count - is_loop for is_loop in loops]
        self._new_ids = np.array(new_ids, np.int32)
        log_probs = np.full(count + 1, -np.inf, np.float32)
        np.logaddexp.at(log_probs, self._new_ids, transitions.log_probs)
        topology = Topology(tuple(entries), entry_of_phone)
        self.transitions = TransitionModel(topology, np.array(tuples, np.int32), log_probs)
        if self.transitions.num_pdfs != transitions.num_pdfs:
            raise DataError(
                f"no transition has the pdf {transitions.num_pdfs - 1}, so the model cannot be "
                "used without its tree"
            )
        self.tree = _tree_of(self.transitions.tuples)

    def phone_names(self) -> str:
        """A `phones.txt`. A name has the real phone's number, its HMM state and its two pdfs."""
        names = ["p{}_s{}_{}_{}".format(*row) for row in self._base.tuples.tolist()]
        return "".join(f"{name} {number}\n" for number, name in enumerate(["<eps>", *names]))

    def alignment(self, ids: Int32s) -> Int32s:
        """The stand-in's transition-id for each of (frames,) of the model's."""
        self._base.check_ids(ids)
        return self._new_ids[ids]

    def lattice(self, lattice: Lattice) -> Lattice:
        """The same lattice, with the stand-in's transition-ids for the model's."""
        ids = self.alignment(lattice.transition_ids)
        return Lattice(lattice.num_states, lattice.start, lattice.arcs, lattice.costs, ids)


def _tree_of(tuples: Int32s) -> Tree:
    """It asks for the phone, and then for the pdf class."""
    nodes = [Node(TABLE, 0, [NULL, *range(1, 3 * len(tuples), 3)])]
    for forward, loop in tuples[:, 2:].tolist():
        children = [len(nodes) + 1, len(nodes) + 2]
        nodes += [Node(TABLE, PDF_CLASS, children), Node(CONSTANT, forward), Node(CONSTANT, loop)]
    return Tree(1, 0, nodes)

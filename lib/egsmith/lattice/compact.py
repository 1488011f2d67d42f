"""Lattices as Kaldi stores them: each arc has a word, two costs and a string of transition-ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Float32s, Int32s
from egsmith.errors import DataError
from egsmith.io.casts import as_integers, as_reals
from egsmith.jit import kernel

SOURCE, TARGET, WORD, LENGTH = range(4)
GRAPH, ACOUSTIC = range(2)
FINAL = -1
"""The target of an arc that stands for its source's final weight."""

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)

Arc: TypeAlias = tuple[int, int, int, float, float, Sequence[int]]
"""Source, target, word, graph cost, acoustic cost and transition-ids."""


@dataclass(frozen=True, eq=False)
class Lattice:
    """A compact lattice. A non-compact one is the case of at most one transition-id an arc.

    `arcs` is (arcs, 4), with the columns SOURCE, TARGET, WORD and LENGTH, and `costs` is (arcs, 2),
    with GRAPH and ACOUSTIC. Arcs are ordered by source, a state's FINAL arc first, and take their
    LENGTH `transition_ids` in turn. States may have any order. `start` is -1 if there is none.
    """

    num_states: int
    start: int
    arcs: Int32s
    costs: Float32s
    transition_ids: Int32s
    header: bytes = field(default=b"", init=False, repr=False)
    """OpenFst's header as it was read. Its property bits would be stale in a changed copy."""

    def __post_init__(self) -> None:
        arcs = self._conform("arcs", _INT32)
        costs = self._conform("costs", _FLOAT32)
        ids = self._conform("transition_ids", _INT32)
        if not (
            arcs.shape[1:] == (4,)
            and costs.shape == (len(arcs), 2)
            and ids.ndim == 1
            and -1 <= self.start < self.num_states < 2**31 - 1
            and _is_consistent(arcs, self.num_states, len(ids))
        ):
            raise DataError("corrupt: a lattice's states, arcs and transition-ids do not match")

    def _conform(self, name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
        array: NDArray[Any] = getattr(self, name)
        if not (isinstance(array, np.ndarray) and array.dtype == dtype and array.flags.carray):
            cast = as_integers if dtype == _INT32 else as_reals
            array = np.array(cast(array, f"a lattice's {name}"), order="C")
            object.__setattr__(self, name, array)
        return array

    @classmethod
    def from_arcs(cls, arcs: Iterable[Arc], *, start: int = 0, num_states: int = 0) -> "Lattice":
        """Build from (source, target, word, graph cost, acoustic cost, transition-ids) tuples.

        They may have any order. The target -1 stands for a final weight: at most one a state.
        """
        ordered = sorted(arcs, key=lambda arc: (arc[SOURCE], arc[TARGET] != FINAL))
        rows = [(*arc[:3], len(arc[5])) for arc in ordered]
        table = as_integers(rows, "states and words").reshape(-1, 4)
        with np.errstate(over="ignore"):
            costs = np.array([arc[3:5] for arc in ordered], np.float32).reshape(-1, 2)
        ids = as_integers([label for arc in ordered for label in arc[5]], "transition-ids")
        num_states = max(num_states, int(table[:, :WORD].max(initial=-1)) + 1)
        return cls(num_states, start if num_states else -1, table, costs, ids)

    def to_arcs(self) -> list[Arc]:
        """The tuples that `from_arcs` takes, ordered by source."""
        ids = self.transition_ids.tolist()
        ends = np.cumsum(self.arcs[:, LENGTH]).tolist()
        return [
            (source, target, word, graph, acoustic, ids[end - length : end])
            for (source, target, word, length), (graph, acoustic), end in zip(
                self.arcs.tolist(), self.costs.tolist(), ends, strict=True
            )
        ]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lattice) and all(
            np.array_equal(getattr(self, name), getattr(other, name))
            for name in ("num_states", "start", "arcs", "costs", "transition_ids")
        )


def to_noncompact(lattice: Lattice) -> Lattice:
    """Turn each string into a linear path through new states, numbered as Kaldi does."""
    arcs, lengths = lattice.arcs, lattice.arcs[:, LENGTH]
    # A final weight with a string needs one more arc, to be the path's own final weight.
    counts = np.where(arcs[:, TARGET] == FINAL, lengths + 1, np.maximum(lengths, 1))
    if (counts == 1).all():
        return lattice
    parent = np.repeat(np.arange(len(arcs)), counts)
    step = np.arange(len(parent)) - (np.cumsum(counts) - counts)[parent]
    is_first, is_last = step == 0, step == counts[parent] - 1
    newest = lattice.num_states - 1 + np.cumsum(~is_first)
    new_arcs = arcs[parent]
    new_arcs[~is_first, SOURCE] = newest[~is_first]
    new_arcs[~is_last, TARGET] = newest[~is_last] + 1
    new_arcs[~is_first, WORD] = 0
    new_arcs[:, LENGTH] = step < lengths[parent]
    costs = np.where(is_first[:, None], lattice.costs[parent], np.float32(0))
    labels = np.zeros(len(new_arcs), np.int32)
    labels[new_arcs[:, LENGTH] == 1] = lattice.transition_ids
    order = np.argsort(new_arcs[:, SOURCE], kind="stable")
    ids = labels[order][new_arcs[order, LENGTH] == 1]
    return Lattice(int(newest[-1]) + 1, lattice.start, new_arcs[order], costs[order], ids)


def without_acoustic_costs(lattice: Lattice) -> Lattice:
    """What is left when Kaldi's trainer has taken out the acoustic costs, to put in its own.

    It overlooks those of epsilon arcs, which then count unscaled, as graph costs do.
    """
    overlooked = (lattice.arcs[:, LENGTH] == 0) & (lattice.arcs[:, TARGET] != FINAL)
    costs = lattice.costs.copy()
    costs[overlooked, GRAPH] += costs[overlooked, ACOUSTIC]
    costs[:, ACOUSTIC] = 0
    return Lattice(lattice.num_states, lattice.start, lattice.arcs, costs, lattice.transition_ids)


def concatenate(lattices: Sequence[Lattice], filler: Int32s) -> Lattice:
    """Join lattices that are not empty end to end, with the transition-ids `filler` between."""
    if any(lattice.start < 0 for lattice in lattices):
        raise DataError("an empty lattice cannot be joined to another")
    arcs = np.concatenate([lattice.arcs for lattice in lattices])
    parts = np.array([(len(part.arcs), part.num_states, part.start) for part in lattices], np.int64)
    ids = np.concatenate([lattice.transition_ids for lattice in lattices])
    ids, num_states = _link(arcs, ids, parts, np.array(filler, np.int32))
    costs = np.concatenate([lattice.costs for lattice in lattices])
    return Lattice(num_states, lattices[0].start, arcs, costs, ids)


@kernel
def _is_consistent(arcs: Int32s, num_states: int, num_ids: int) -> bool:
    previous = -1
    for arc in range(len(arcs)):
        source, target = arcs[arc, SOURCE], arcs[arc, TARGET]
        if not (max(previous, 0) <= source < num_states and FINAL <= target < num_states):
            return False
        if arcs[arc, LENGTH] < 0 or (target == FINAL and source == previous):
            return False
        num_ids -= arcs[arc, LENGTH]
        previous = source
    return num_ids == 0


@kernel
def _link(arcs: Int32s, ids: Int32s, parts: NDArray[Any], filler: Int32s) -> tuple[Int32s, int]:
    """Renumber `arcs` in place, and turn each part's final weights into arcs to the next."""
    finals = 0
    for arc in range(len(arcs)):
        finals += arcs[arc, TARGET] == FINAL
    linked = np.empty(len(ids) + finals * len(filler), np.int32)
    first = offset = read = written = 0
    for part in range(len(parts)):
        count, states = parts[part, 0], parts[part, 1]
        for arc in range(first, first + count):
            for _ in range(arcs[arc, LENGTH]):
                linked[written] = ids[read]
                read, written = read + 1, written + 1
            arcs[arc, SOURCE] += offset
            if arcs[arc, TARGET] != FINAL:
                arcs[arc, TARGET] += offset
            elif part + 1 < len(parts):
                arcs[arc, TARGET] = offset + states + parts[part + 1, 2]
                arcs[arc, LENGTH] += len(filler)
                for i in range(len(filler)):
                    linked[written] = filler[i]
                    written += 1
        first += count
        offset += states
    return linked[:written], offset

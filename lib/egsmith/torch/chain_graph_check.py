"""Whether the graph given to `ChainLoss` is the denominator of the examples.

Examples do not name their graph. But they were composed with it, so it has their sequences of
pdfs, which the graph of another tree and a phone model lack.
"""

import sys
from collections import Counter
from collections.abc import Iterator

import numpy as np

from egsmith.errors import DataError
from egsmith.examples.chain.denominator import make_normalization
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.frames import timed
from egsmith.examples.chain.normalization import all_paths
from egsmith.fst.acceptor import Acceptor, trimmed
from egsmith.fst.budget import new_budget
from egsmith.fst.compaction import simplified

_EXAMPLES_TRIED = 8
# An example without costs was never normalized, and may be one that normalizing would have dropped.
_LEAST_MISFITS_WITHOUT_COSTS = 4


class GraphCheck:
    """It tries the first few examples of each archive, and then costs a look-up a minibatch."""

    def __init__(self, graph: Acceptor) -> None:
        if _is_normalization(graph):
            raise DataError(
                "is a normalization graph, which a path may enter and leave anywhere; give the "
                "den.fst that it was made from"
            )
        # A chunk may begin and end in any state.
        self._entered = make_normalization(graph)
        self._fits: Counter[tuple[str, str]] = Counter()
        self._misfits: dict[tuple[str, str], set[str]] = {}

    def check(self, supervisions: list[Supervision], names: list[str], output: str) -> None:
        """Refuse the graph if most examples have no path in it. `names` are the minibatch's."""
        source = (names[0].rpartition(": example ")[0], output)
        wanted = _EXAMPLES_TRIED - self._fits[source]
        culprit, least_misfits = None, _LEAST_MISFITS_WITHOUT_COSTS
        for _, (example, graph) in zip(range(wanted), _sequences(supervisions), strict=False):
            if all_paths(graph, self._entered, new_budget(sys.maxsize)).num_states:
                self._fits[source] += 1
                continue
            culprit = names[example]
            self._misfits.setdefault(source, set()).add(culprit)
            if graph.costs.any():
                least_misfits = 1
        if culprit and len(self._misfits[source]) >= max(self._fits[source] + 1, least_misfits):
            raise DataError(
                f"is not the denominator graph of these examples: it has no path for most that "
                f"were tried, such as {culprit}; give the den.fst of their tree and phone model"
            )


def _is_normalization(graph: Acceptor) -> bool:
    """All its states are final at no cost, but for a start state that no arc enters."""
    others = np.delete(graph.finals, graph.start)
    has_own_start = 0 < graph.finals[graph.start] < np.inf and graph.start not in graph.targets
    return has_own_start and not others.any()


def _sequences(supervisions: list[Supervision]) -> Iterator[tuple[int, Acceptor]]:
    """The number of each graph's first example, and that example's graph without epsilons."""
    example = 0
    for supervision in supervisions:
        sequences = supervision.num_sequences // len(supervision.graphs)
        for given in supervision.graphs:
            graph = simplified(given)
            if sequences > 1:
                graph = _first_sequence(graph, supervision.frames_per_sequence, sequences)
            yield example, graph
            example += sequences


def _first_sequence(merged: Acceptor, frames: int, sequences: int) -> Acceptor:
    graph, firsts = timed(merged, frames * sequences)
    finals = np.full_like(graph.finals, np.inf)
    finals[firsts[frames] : firsts[frames + 1]] = 0
    return trimmed(graph._replace(finals=finals))

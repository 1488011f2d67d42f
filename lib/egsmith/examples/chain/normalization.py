"""Weighing a chunk's label sequences as the denominator graph does, so no objective passes 0."""

import math
from dataclasses import replace

import numpy as np

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import DataError, OptionError, UnusableUtteranceError
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.frames import timed
from egsmith.fst.acceptor import EPSILON, Acceptor, checked, trimmed
from egsmith.fst.acyclic import minimized_acyclic
from egsmith.fst.budget import is_exceeded, new_budget
from egsmith.fst.composition import composed, sorted_by_label
from egsmith.fst.determinization import determinized
from egsmith.fst.epsilons import without_epsilons
from egsmith.io.casts import as_reals
from egsmith.jit import kernel

NO_PATH = "no path in the normalization graph"
TOO_LARGE = "chunk's graph too large"

# A chunk of 9 s from a deep decoding lattice takes up to 7 million. A step holds up to 35 bytes.
CHUNK_BUDGET = 10_000_000
# Shrinking a graph before any other work on it saves time only if it has more.
FEW_STATES = 200


class Normalizer:
    """Adds the costs of `normalization.fst`, times `scale`, to supervisions.

    `budget` is the steps that one sequence may take: see fst/budget.py.
    """

    def __init__(
        self, normalization: Acceptor, *, scale: float = 1.0, budget: int = CHUNK_BUDGET
    ) -> None:
        if not 0 <= scale < math.inf:
            raise OptionError(f"normalization-fst-scale must be at least 0 and finite, not {scale}")
        graph = checked(normalization)
        if graph.num_arcs == 0:
            raise DataError("the normalization graph has no arcs")
        epsilons = np.count_nonzero(graph.labels == EPSILON)
        if epsilons:
            raise DataError(
                f"the normalization graph must have no epsilons, but has {epsilons} among its "
                f"{graph.num_arcs} arcs"
            )
        costs, finals = _scaled(graph.costs, scale), _scaled(graph.finals, scale)
        self.graph = sorted_by_label(graph._replace(costs=costs, finals=finals))
        self._highest_label = int(graph.labels.max())
        self.budget = budget

    def check_label_dim(self, label_dim: int) -> None:
        """Refuse supervisions that lack some of the graph's pdfs."""
        if self._highest_label > label_dim:
            raise DataError(
                f"the normalization graph has labels up to {self._highest_label}, but the "
                f"supervision has {label_dim} pdfs: are they from different trees?"
            )

    def normalized(self, supervision: Supervision) -> Supervision:
        """Keep the label sequences that the normalization graph has, and add its costs.

        A constrained supervision gets the cost of the best path for each sequence. Its graph
        is then deterministic and minimal, with states in order of time. Any other is composed
        only, so it has each of those paths. Raises UnusableUtteranceError with the reason NO_PATH
        or TOO_LARGE.
        """
        self.check_label_dim(supervision.label_dim)
        is_constrained = supervision.is_constrained
        if is_constrained and supervision.num_sequences != 1:
            raise DataError(
                f"has {supervision.num_sequences} constrained sequences in one graph: normalize "
                "examples before merging them"
            )
        graphs = []
        for given in supervision.graphs:
            budget = new_budget(self.budget)
            graph = without_epsilons(given, budget)
            check_budget(budget, self.budget)
            if is_constrained:
                graph = timed(graph, supervision.frames_per_sequence).graph
            graphs.append(self.weighed(graph, is_constrained=is_constrained))
        return replace(supervision, graphs=tuple(graphs))

    def weighed(self, graph: Acceptor, *, is_constrained: bool) -> Acceptor:
        """`normalized` for a checked graph with no epsilons, and no cycles if constrained."""
        budget = new_budget(self.budget)
        result = (best_paths if is_constrained else all_paths)(graph, self.graph, budget)
        check_budget(budget, self.budget)
        if result.num_states == 0:
            raise UnusableUtteranceError(self._why_no_path(graph), NO_PATH)
        return result

    def _why_no_path(self, graph: Acceptor) -> str:
        highest = graph.labels.max(initial=0)
        if highest <= self._highest_label:
            return "the normalization graph has none of the chunk's sequences of pdfs"
        return (
            f"the chunk has the label {highest}, but the normalization graph's end at "
            f"{self._highest_label}: is it a transition-id, or from another tree?"
        )


def check_budget(budget: Int64s, steps: int) -> None:
    """Give up a chunk whose budget, of `steps` at first, did not last."""
    if is_exceeded(budget):
        raise UnusableUtteranceError(
            f"the chunk's graph takes more than {steps:,} steps to build: prune the lattices, or "
            "use narrower chunks",
            TOO_LARGE,
        )


def _scaled(costs: Float32s, scale: float) -> Float32s:
    """What is impossible stays so, even at scale 0."""
    scaled = costs.astype(np.float64)
    np.multiply(scaled, scale, out=scaled, where=np.isfinite(costs))
    return as_reals(scaled, "the normalization graph's scaled costs")


@kernel
def best_paths(graph: Acceptor, normalization: Acceptor, budget: Int64s) -> Acceptor:
    if len(graph.finals) > FEW_STATES:
        graph = minimized_acyclic(determinized(graph, budget), budget)
    graph = trimmed(composed(graph, normalization, budget))
    return minimized_acyclic(determinized(graph, budget), budget)


@kernel
def all_paths(graph: Acceptor, normalization: Acceptor, budget: Int64s) -> Acceptor:
    return trimmed(composed(graph, normalization, budget))

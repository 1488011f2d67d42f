"""Telling whether a supervision was normalized, which its format does not record.

A lattice's costs can be as large as the normalization graph's, so their size does not tell.
Their places do, at any scale and with any normalization graph.
"""

from dataclasses import replace

import numpy as np

from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.normalization import Normalizer
from egsmith.examples.chain.objective import numerator_total
from egsmith.fst.acceptor import EPSILON, Acceptor

# OpenFst rounds costs to multiples of 1/1024 as it determinizes and minimizes.
_ROUNDING = 4 / 1024


def was_normalized(supervision: Supervision, normalizer: Normalizer) -> bool:
    if supervision.is_constrained:
        return _has_pushed_costs(supervision.graphs[0])
    if not any(map(_has_costly_loop, supervision.graphs)):
        return False
    # The loops of a chunk are made without costs. An end-to-end graph, which has no alignment,
    # may have been compiled with them.
    return supervision.alignment_pdfs is not None or _pays_for_phones(supervision, normalizer)


def _has_pushed_costs(graph: Acceptor) -> bool:
    """Cutting a chunk gives it epsilons. Normalizing removes them, determinizes, and minimizes.

    That moves the costs to the start, and leaves every other state a way on that costs nothing.
    """
    if graph.num_arcs == 0 or EPSILON in graph.labels:
        return False
    sources = graph.sources()
    if len(np.unique(sources.astype(np.int64) << 32 | graph.labels)) < graph.num_arcs:
        return False
    least = graph.finals.copy()
    np.minimum.at(least, sources, graph.costs)
    return np.flatnonzero(abs(least) > _ROUNDING).tolist() == [graph.start]


def _has_costly_loop(graph: Acceptor) -> bool:
    return bool((graph.costs[graph.sources() == graph.targets] > _ROUNDING).any())


def _pays_for_phones(supervision: Supervision, normalizer: Normalizer) -> bool:
    """Whether its paths cost at least what the normalization graph alone would charge for them."""
    free = tuple(
        graph._replace(
            costs=np.zeros_like(graph.costs),
            finals=np.where(np.isinf(graph.finals), graph.finals, np.float32(0)),
        )
        for graph in supervision.graphs
    )
    charged = normalizer.normalized(replace(supervision, graphs=free))
    outputs = np.zeros((supervision.num_frames, supervision.label_dim), np.float32)
    return numerator_total(supervision, outputs) <= numerator_total(charged, outputs) + _ROUNDING

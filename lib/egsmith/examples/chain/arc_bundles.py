"""The denominator graph as sparse matrices.

A bundle is the arcs with one target and one pdf. Kaldi's graphs have about two for each state,
however many arcs there are. So a frame's likelihoods and posteriors cost little for each bundle,
and each arc costs only one product and one sum.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from egsmith.arrays import Floats, Int32s, Int64s
from egsmith.examples.chain.initial import check_denominator, initial_probabilities
from egsmith.fst.acceptor import Acceptor


class SparseRows(NamedTuple):
    """Row r has the entries `bounds[r]` to `bounds[r + 1] - 1` of `columns` and `values`."""

    bounds: Int64s
    columns: Int32s
    values: Floats


class BundledGraph(NamedTuple):
    """`initial` is (states,), and `targets` and `pdfs` are (bundles,).

    `entering` is bundles x states: the probability of each arc, by its bundle and its source.
    `leaving` is its transpose.
    """

    initial: Floats
    targets: Int32s
    pdfs: Int32s
    entering: SparseRows
    leaving: SparseRows

    def astype(self, dtype: DTypeLike) -> "BundledGraph":
        return self._replace(
            initial=self.initial.astype(dtype),
            entering=self.entering._replace(values=self.entering.values.astype(dtype)),
            leaving=self.leaving._replace(values=self.leaving.values.astype(dtype)),
        )


def bundled(graph: Acceptor) -> BundledGraph:
    """In float64. States and bundles are numbered by their numbers of arcs.

    Loops over a row then have the length of the one before, which the CPU can predict.
    """
    graph = check_denominator(graph)
    state_order, state_numbers = _ranked(np.diff(graph.bounds))
    sources = state_numbers[graph.sources()]
    keys = state_numbers[graph.targets].astype(np.int64) << 32 | graph.labels - 1
    keys, key_numbers, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    bundle_order, bundle_numbers = _ranked(sizes)
    keys, bundles = keys[bundle_order], bundle_numbers[key_numbers]
    probabilities = np.exp(-graph.costs.astype(np.float64))
    return BundledGraph(
        initial=initial_probabilities(graph)[state_order],
        targets=(keys >> 32).astype(np.int32),
        pdfs=(keys & 0xFFFFFFFF).astype(np.int32),
        entering=sparse_matrix(bundles, sources, probabilities, len(keys)),
        leaving=sparse_matrix(sources, bundles, probabilities, graph.num_states),
    )


def sparse_matrix(rows: Int32s, columns: Int32s, values: Floats, num_rows: int) -> SparseRows:
    """From entries in any order."""
    order = np.lexsort((columns, rows))
    bounds = np.searchsorted(rows[order], np.arange(num_rows + 1))
    return SparseRows(bounds, columns[order], values[order])


def _ranked(sizes: Int64s) -> tuple[Int64s, Int32s]:
    """The order that sorts, and the place of each item in it."""
    order = np.argsort(sizes, kind="stable")
    return order, np.argsort(order).astype(np.int32)

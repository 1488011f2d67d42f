"""The denominator's forward-backward in PyTorch's own operations, for any device.

It follows `examples.chain.leaky_hmm`, but takes all sequences at once, and keeps each frame's
alphas in place of its flows. So memory grows as states x frames x sequences, and nothing is as
large as the arcs of a minibatch. The host waits for the device only at the end.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from egsmith.arrays import Float64s, Int32s
from egsmith.examples.chain.arc_bundles import BundledGraph, SparseRows, sparse_matrix
from egsmith.examples.chain.leaky_hmm import NEGLIGIBLE, OUTPUT_LIMIT, log_totals


class _Sparse(NamedTuple):
    """A `SparseRows` on the device."""

    starts: Tensor
    columns: Tensor
    values: Tensor

    def times(self, dense: Tensor) -> Tensor:
        # More devices have this than have sparse tensors, and unlike `index_add_` it adds in a
        # fixed order.
        return functional.embedding_bag(
            self.columns, dense, self.starts, mode="sum", per_sample_weights=self.values
        )


class DeviceDenominator:
    """The graph for outputs of the device, type and number of pdfs of `like`."""

    def __init__(self, graph: BundledGraph, leak: float, like: Tensor) -> None:
        def reals(values: object) -> Tensor:
            return torch.as_tensor(values, dtype=like.dtype, device=like.device)

        def indexes(values: object) -> Tensor:
            return torch.as_tensor(values, dtype=torch.int64, device=like.device)

        def moved(matrix: SparseRows) -> _Sparse:
            bounds, columns, values = matrix
            return _Sparse(indexes(bounds[:-1]), indexes(columns), reals(values))

        self._leak = leak
        self._initial = reals(graph.initial[:, None])
        self._leaked = self._initial * leak
        self._targets, self._pdfs = indexes(graph.targets), indexes(graph.pdfs)
        self._entering, self._leaving = moved(graph.entering), moved(graph.leaving)
        self._by_target = moved(_adding_by(graph.targets, len(graph.initial)))
        self._by_pdf = moved(_adding_by(graph.pdfs, like.shape[-1]))

    def totals(self, outputs: Tensor, posteriors: Tensor | None = None) -> Float64s:
        """As `Denominator.totals`, for tensors that need no gradient."""
        masses, sums = self.run(outputs, posteriors)
        on_host = None if sums is None else sums.cpu().numpy()
        return log_totals(masses.cpu().numpy(), on_host, self._leak)

    def run(self, outputs: Tensor, posteriors: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The arguments of `log_totals`, still on the device."""
        sequences, frames, _ = outputs.shape
        likelihoods = outputs.new_empty((*outputs.shape[1:], sequences))
        likelihoods.copy_(outputs.permute(1, 2, 0)).clamp_(-OUTPUT_LIMIT, OUTPUT_LIMIT).exp_()
        alphas = (self._initial + self._leaked).repeat(1, sequences)
        masses = outputs.new_empty((frames, sequences))
        history = []
        for frame in range(frames):
            if posteriors is not None:
                history.append(alphas)
            flow = self._entering.times(alphas)
            flow *= likelihoods[frame].index_select(0, self._pdfs)
            arrived = self._by_target.times(flow)
            torch.sum(arrived, dim=0, out=masses[frame])
            alphas = torch.addcdiv(self._leaked, arrived, masses[frame])
        if posteriors is None:
            return masses, None

        likelihoods /= masses[:, None]
        betas, sums = torch.ones_like(alphas), torch.empty_like(masses)
        for frame in reversed(range(frames)):
            ahead = likelihoods[frame].index_select(0, self._pdfs)
            ahead *= betas.index_select(0, self._targets)
            found = self._by_pdf.times(self._entering.times(history.pop()).mul_(ahead))
            torch.sum(found, dim=0, out=sums[frame])
            posteriors[:, frame] = found.T
            betas = self._leaving.times(ahead)
            betas += (self._leaked * betas).sum(dim=0)
            betas /= sums[frame]
        posteriors /= sums.T[..., None]
        functional.threshold(posteriors, NEGLIGIBLE, 0.0, inplace=True)
        return masses, sums


def _adding_by(labels: Int32s, num_labels: int) -> SparseRows:
    """The matrix that adds up the rows with the same label."""
    rows = np.arange(len(labels), dtype=np.int32)
    return sparse_matrix(labels, rows, np.ones(len(labels)), num_labels)

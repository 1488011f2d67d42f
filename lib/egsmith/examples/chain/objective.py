"""The two totals of the chain objective.

The objective of a sequence is the numerator's log total less the denominator's.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from egsmith.arrays import Float64s, Floats
from egsmith.errors import DataError, OptionError
from egsmith.examples.chain.arc_bundles import bundled
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.leaky_hmm import OUTPUT_LIMIT as OUTPUT_LIMIT
from egsmith.examples.chain.leaky_hmm import LeakyHmm
from egsmith.examples.chain.numerator import Numerator
from egsmith.fst.acceptor import Acceptor
from egsmith.io.casts import as_reals
from egsmith.jit.simd import WIDTH


def numerator_total(supervision: Supervision, outputs: Floats) -> float:
    """The log of the summed weight of a supervision's paths, or -inf if none has its length.

    `outputs` is frames x pdfs. If there are several sequences, one follows another.
    The supervision's own weight is not applied.
    """
    outputs = _checked_outputs(outputs)
    if outputs.shape != (supervision.num_frames, supervision.label_dim):
        raise DataError(
            f"the outputs are {len(outputs)} x {outputs.shape[1]}, but the supervision has "
            f"{supervision.num_frames} frames and {supervision.label_dim} pdfs"
        )
    total = 0.0
    parts = np.split(outputs, len(supervision.graphs))
    for graph, part in zip(supervision.graphs, parts, strict=True):
        numerator = Numerator(graph, *part.shape)
        total += numerator.total(part.take(numerator.places()))
    return total


class Denominator:
    """A denominator graph, which a sequence may enter and leave at any state.

    Before the first frame and after each, `leak` times the whole mass is added, spread by the
    initial probabilities.
    """

    def __init__(self, graph: Acceptor) -> None:
        self.graph = bundled(graph)
        self._single = self.graph.astype(np.float32)
        self._least_pdfs = int(self.graph.pdfs.max()) + 1

    def total(self, outputs: Floats, *, leak: float = 0.0) -> float:
        """The log of the summed weight of all paths, for one sequence's frames x pdfs."""
        return float(self.totals(_checked_outputs(outputs)[None], leak=leak)[0])

    def totals(
        self, outputs: Floats, posteriors: Floats | None = None, *, leak: float, threads: int = 1
    ) -> Float64s:
        """The log total of each of sequences x frames x pdfs, which are float32 or float64.

        Any `posteriors`, of the same shape, is filled with their derivatives. A total is -inf if
        there is no path, and NaN if probabilities left the range of the outputs' type.
        """
        if not 0 <= leak < 1:
            raise OptionError(f"the leak must be at least 0 and below 1, not {leak:g}")
        sequences, frames, num_pdfs = outputs.shape
        self.check_pdfs(num_pdfs)
        graph = {np.float32: self._single, np.float64: self.graph}[outputs.dtype.type]
        totals = np.empty(sequences, np.float64)
        blocks = [slice(first, first + WIDTH) for first in range(0, sequences, WIDTH)]
        threads = min(threads, len(blocks))

        def work(share: list[slice]) -> None:
            hmm = LeakyHmm(graph, leak, frames, num_pdfs)
            for block in share:
                filled = None if posteriors is None else posteriors[block]
                totals[block] = hmm.run(outputs[block], filled)

        if threads <= 1:
            work(blocks)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(work, (blocks[thread::threads] for thread in range(threads))))
        return totals

    def check_pdfs(self, num_pdfs: int) -> None:
        check_pdfs(self._least_pdfs, num_pdfs)


def check_pdfs(least_pdfs: int, num_pdfs: int) -> None:
    """Refuse outputs of `num_pdfs` columns for a denominator graph that needs `least_pdfs`."""
    if num_pdfs < least_pdfs:
        raise DataError(
            f"the denominator graph has the pdf {least_pdfs - 1}, but the outputs have only "
            f"{num_pdfs} columns"
        )


def _checked_outputs(outputs: Floats) -> Float64s:
    values: Float64s = as_reals(outputs, "outputs", np.float64)
    if values.ndim != 2:
        raise DataError(f"the outputs must be frames x pdfs, but have the shape {values.shape}")
    if not np.isfinite(values).all():
        raise DataError("the outputs have a value that is NaN or infinite")
    return values

"""The priors of a product's training labels, by which decoding divides a network's output."""

import math

import numpy as np

from egsmith.arrays import Float32s, Float64s, Int32s
from egsmith.examples.lengths import label_step
from egsmith.hmm.posteriors import Posteriors


class LabelCounts:
    """The weight of each of `num_pdfs` pdfs, for a network with an output every `factor` frames."""

    def __init__(self, num_pdfs: int, factor: int) -> None:
        self._weights = np.zeros(num_pdfs)
        self._factor = factor
        self._outputs = 0

    def add(self, labels: Int32s | Posteriors, frames: int) -> None:
        """An utterance's pdfs or posteriors: one for each of its `frames`, or for each output."""
        outputs = -(-frames // self._factor)
        step = label_step(len(labels), frames, self._factor)
        if isinstance(labels, Posteriors):
            times = np.repeat(np.arange(len(labels)), np.diff(labels.bounds))
            used = (times % step == 0) & (times < step * outputs)
            np.add.at(self._weights, labels.labels[used], labels.weights[used].astype(np.float64))
        else:
            np.add.at(self._weights, labels[: step * outputs : step], 1.0)
        self._outputs += outputs

    def priors(self) -> Float32s:
        half_a_frame = math.fsum(self._weights) / max(1, 2 * self._outputs)
        return priors_from_counts(self._weights, max(0, half_a_frame))


def priors_from_counts(counts: Float64s, negligible: float = 0) -> Float32s:
    """(pdfs,) priors that add up to 1, in proportion to the counts above `negligible`.

    A network has learnt nothing of any other pdf, and a tiny prior would blow up whatever it gives
    there. So those get the mean of the rest.
    """
    is_seen = counts > negligible
    mean = math.fsum(counts[is_seen]) / is_seen.sum() if is_seen.any() else 1.0
    filled = np.where(is_seen, counts, mean)
    return (filled / math.fsum(filled)).astype(np.float32)

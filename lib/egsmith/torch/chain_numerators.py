"""The numerators of a minibatch. They run on the CPU, from the few outputs that they read."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from egsmith.arrays import Float64s, Int64s
from egsmith.errors import DataError, located
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.leaky_hmm import NEGLIGIBLE
from egsmith.examples.chain.numerator import Numerator
from egsmith.torch.batches import to_host


class Occupancies(NamedTuple):
    """Those that are not 0, and their distinct places in the flattened outputs."""

    places: Int64s
    values: Float64s


def numerator_totals(
    outputs: Tensor, supervisions: list[Supervision], names: list[str], *, with_posteriors: bool
) -> tuple[Float64s, Occupancies | None]:
    """The log total of each example. A graph of several counts for the first of them.

    `outputs` is examples x frames x pdfs, is finite, and fits the supervisions.
    """
    examples, frames, num_pdfs = outputs.shape
    numerators: dict[int, Numerator] = {}
    first = 0
    for supervision in supervisions:
        sequences = supervision.num_sequences // len(supervision.graphs)
        for graph in supervision.graphs:
            with located(names[first]):
                numerators[first] = Numerator(graph, sequences * frames, num_pdfs)
            first += sequences
    parts = [first * frames * num_pdfs + each.places() for first, each in numerators.items()]
    places = np.concatenate(parts)
    values = to_host(picked(outputs, places))
    totals, posteriors = np.zeros(examples), np.empty(len(places))
    end = 0
    for (first, numerator), part in zip(numerators.items(), parts, strict=True):
        own = slice(end, end := end + len(part))
        totals[first] = numerator.total(values[own], posteriors[own] if with_posteriors else None)
        if not np.isfinite(totals[first]):
            raise DataError(f"{names[first]}: the numerator has no path as long as the outputs")
    if not with_posteriors:
        return totals, None
    kept = posteriors >= NEGLIGIBLE
    return totals, Occupancies(places[kept], posteriors[kept])


def picked(tensor: Tensor, places: Int64s) -> Tensor:
    return tensor.reshape(-1).index_select(0, torch.from_numpy(places).to(tensor.device))

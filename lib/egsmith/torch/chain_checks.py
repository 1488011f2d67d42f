"""What `ChainLoss` refuses: outputs that do not fit the minibatch, and results that overflow."""

import numpy as np
from torch import Tensor

from egsmith.arrays import Float64s
from egsmith.errors import DataError, OptionError
from egsmith.examples.chain.example import Supervision
from egsmith.torch.batches import ChainBatch, to_host


def checked_supervisions(
    batch: ChainBatch, name: str, outputs: Tensor, xent_outputs: Tensor | None
) -> list[Supervision]:
    """Those of the output `name`, once all shapes are known to agree."""
    if not isinstance(outputs, Tensor) or not isinstance(batch, ChainBatch):
        raise OptionError(
            "the loss is called with a tensor of outputs, a ChainBatch, and any xent_outputs, "
            f"not with a {type(outputs).__name__} and a {type(batch).__name__}"
        )
    if not (supervisions := batch.supervisions.get(name)):
        found = ", ".join(repr(key) for key, listed in batch.supervisions.items() if listed)
        raise DataError(f"the minibatch has no output {name!r}, but {found or 'none at all'}")
    examples = sum(supervision.num_sequences for supervision in supervisions)
    if len(batch.names) != examples:
        raise DataError(f"the minibatch has {examples} sequences, but {len(batch.names)} names")
    given, first = tuple(outputs.shape), 0
    for supervision in supervisions:
        shape = (examples, supervision.frames_per_sequence, supervision.label_dim)
        if given != shape:
            hint = ""
            if len(given) == len(shape) and given[::2] == shape[::2]:
                hint = ": are the dataset's context and frame rate the network's?"
            raise DataError(
                f"{batch.names[first]}: the network's output has the shape {given}, but the "
                f"examples, frames and pdfs make {shape}{hint}"
            )
        first += supervision.num_sequences
    if xent_outputs is not None and (second := tuple(xent_outputs.shape)) != given:
        raise DataError(f"xent_outputs has the shape {second}, but outputs has {given}")
    if (stored := tuple(batch.deriv_weights[name].shape)) != given[:2]:
        raise DataError(f"the derivative weights have the shape {stored}, not {given[:2]}")
    return supervisions


def check_finite(values: Tensor | Float64s, names: list[str], what: str, advice: str = "") -> None:
    """`values` has one number for each example."""
    numbers = to_host(values) if isinstance(values, Tensor) else values
    for example in np.flatnonzero(~np.isfinite(numbers))[:1]:
        fault = "NaN" if np.isnan(numbers[example]) else "infinite"
        raise DataError(f"{names[example]}: {what} is {fault}{advice and '; ' + advice}")

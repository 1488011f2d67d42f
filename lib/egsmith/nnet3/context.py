"""A network's context: how many frames at each end of an input give no output.

An optional input, as in a recurrence or in the padding of a convolution, adds nothing to it.
"""

import math
from typing import NamedTuple

import numpy as np

from egsmith.errors import DataError
from egsmith.io.reader import Reader
from egsmith.nnet3.computable import Computable
from egsmith.nnet3.network import Nnet3Network
from egsmith.nnet3.reach import Span

INPUT, IVECTOR, OUTPUT = "input", "ivector", "output"

MOST_CONTEXT = 640
"""Kaldi takes no network whose context is longer."""
_MOST_PERIOD = 400


class Context(NamedTuple):
    left: int
    right: int


def find_context(network: Nnet3Network) -> Context:
    """The figures of `nnet3-info`, for the node `output` from `input` and any `ivector`.

    If they cannot be told, the message of the DataError is the reason.
    """
    if INPUT not in network.inputs or OUTPUT not in network.outputs:
        raise DataError(f"it lacks a node named {INPUT} or {OUTPUT}")
    period = time_period(network)
    contexts = [_context_from(network, start, period) for start in range(period)]
    return Context(max(each.left for each in contexts), max(each.right for each in contexts))


def read_stored_context(reader: Reader) -> Context:
    """What follows the network in a `.mdl` file. Kaldi itself computes it anew."""
    reader.expect("<LeftContext>")
    left = reader.int32()
    reader.expect("<RightContext>")
    context = Context(left, reader.int32())
    if not 0 <= min(context) <= max(context) <= MOST_CONTEXT:
        raise DataError(f"corrupt: the context is {context.left} and {context.right} frames")
    return context


def edges_matter(network: Nnet3Network) -> bool:
    """Whether an output may depend on where its chunk starts or ends, given one iVector."""
    for name, node in network.nodes.items():
        reach = network.reach(name)
        if isinstance(reach, Span) or set(reach.offsets) != set(reach.required):
            return True
        if any(reference.is_optional for reference in network.references(name)):
            return True
        parts = node.descriptor.walk() if node.descriptor else ()
        if any(p.function == "ReplaceIndex" and p.parts[0].word != IVECTOR for p in parts):
            return True
    return False


def time_period(network: Nnet3Network) -> int:
    """A shift in time by this many frames changes nothing."""
    period = 1
    descriptors = (node.descriptor for node in network.nodes.values() if node.descriptor)
    for part in (part for each in descriptors for part in each.walk()):
        if part.function in ("Round", "Switch"):
            period = math.lcm(period, part.numbers[0] if part.numbers else len(part.parts))
        if period > _MOST_PERIOD:
            raise DataError(f"it repeats in time only after over {_MOST_PERIOD} frames")
    return period


def _context_from(network: Nnet3Network, start: int, period: int) -> Context:
    end = start + MOST_CONTEXT
    # An iVector may be asked for at a time that was rounded down.
    inputs = {INPUT: np.arange(start, end), IVECTOR: np.arange(min(start - period, 0), end)}
    window = range(-2 * MOST_CONTEXT, end + 2 * MOST_CONTEXT)
    computable = Computable(network, [OUTPUT], inputs, window)
    (frames,) = np.nonzero(computable.node(OUTPUT, inputs[INPUT]))
    if len(frames) == 0:
        if others := network.ancestors([OUTPUT]) & network.inputs.keys() - inputs.keys():
            raise DataError(f"its output needs the further input {min(others)}")
        raise DataError(f"it gives no output from {MOST_CONTEXT} frames")
    if frames[-1] - frames[0] >= len(frames):
        raise DataError("its output has gaps in time")
    return Context(int(frames[0]), int(MOST_CONTEXT - 1 - frames[-1]))

"""A network's context: how many frames at each end of an input give no output.

Each node gets an array that says at which times it can be computed from one stretch of input. An
optional input, as in a recurrence or in the padding of a convolution, adds nothing to the context.
"""

import graphlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from egsmith.errors import DataError
from egsmith.io.reader import Reader
from egsmith.nnet3.components import Reach
from egsmith.nnet3.descriptors import NODE, Descriptor
from egsmith.nnet3.network import Nnet3Network

INPUT, IVECTOR, OUTPUT = "input", "ivector", "output"

_FRAMES = 640
"""Of input. Kaldi takes no network whose context is longer."""
_MOST_PERIOD = 400
_MARGIN = 2 * _FRAMES
_TIMES = np.arange(-_MARGIN, _MOST_PERIOD + _FRAMES + _MARGIN)

Computable = NDArray[np.bool_]
"""For each of _TIMES."""


class Context(NamedTuple):
    left: int
    right: int


class UnknownContextError(DataError):
    """Its message is the reason."""


def find_context(network: Nnet3Network) -> Context:
    """The figures of `nnet3-info`, for the node `output` from `input` and any `ivector`."""
    if INPUT not in network.inputs or OUTPUT not in network.outputs:
        raise UnknownContextError(f"it lacks a node named {INPUT} or {OUTPUT}")
    order = _needed_nodes(network)
    period = _period(network)
    contexts = [_context_from(network, order, start, period) for start in range(period)]
    return Context(max(each.left for each in contexts), max(each.right for each in contexts))


def read_stored_context(reader: Reader) -> Context:
    """What follows the network in a `.mdl` file. Kaldi itself computes it anew."""
    reader.expect("<LeftContext>")
    left = reader.int32()
    reader.expect("<RightContext>")
    context = Context(left, reader.int32())
    if not 0 <= min(context) <= max(context) <= _FRAMES:
        raise DataError(f"corrupt: the context is {context.left} and {context.right} frames")
    return context


def _needed_nodes(network: Nnet3Network) -> list[str]:
    """Those without which there is no output, each after those that it needs."""
    needs: dict[str, set[str]] = {}
    pending = [OUTPUT]
    while pending:
        if (node := pending.pop()) in needs:
            continue
        needs[node] = set()
        if node not in network.inputs and _reach(network, node).offsets:
            references = network.descriptors[node].references()
            needs[node] = {each.node for each in references if not each.is_optional}
        pending += needs[node]
    if others := needs.keys() & network.inputs.keys() - {INPUT, IVECTOR}:
        raise UnknownContextError(f"its output needs the further input {min(others)}")
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        node = min(error.args[1])
        raise UnknownContextError(f"{node} depends on itself outside IfDefined") from None


def _reach(network: Nnet3Network, node: str) -> Reach:
    if (component := network.component_of(node)) is None:
        return Reach()
    if component.reach is None:
        raise UnknownContextError(f"{node} is of the unknown type {component.kind}Component")
    return component.reach


def _period(network: Nnet3Network) -> int:
    """A shift in time by this many frames changes nothing."""
    period = 1
    for part in (part for each in network.descriptors.values() for part in each.walk()):
        if part.function in ("Round", "Switch"):
            period = math.lcm(period, part.numbers[0] if part.numbers else len(part.parts))
        if period > _MOST_PERIOD:
            raise UnknownContextError(f"it repeats in time only after over {_MOST_PERIOD} frames")
    return period


def _context_from(network: Nnet3Network, order: list[str], start: int, period: int) -> Context:
    end = start + _FRAMES
    # An iVector may be asked for at a time that was rounded down.
    nodes = {INPUT: _between(start, end), IVECTOR: _between(min(start - period, 0), end)}
    for node in order:
        if node in network.inputs:
            continue
        reach = _reach(network, node)
        given = _evaluate(network.descriptors[node], nodes) if reach.offsets else _between(0, 0)
        nodes[node] = _through(reach, given)
    (frames,) = np.nonzero(nodes[OUTPUT][_between(start, end)])
    if len(frames) == 0:
        raise UnknownContextError(f"it gives no output from {_FRAMES} frames")
    if frames[-1] - frames[0] >= len(frames):
        raise UnknownContextError("its output has gaps in time")
    return Context(int(frames[0]), int(_FRAMES - 1 - frames[-1]))


def _evaluate(descriptor: Descriptor, nodes: dict[str, Computable]) -> Computable:
    function, numbers = descriptor.function, descriptor.numbers
    if function == NODE:
        return nodes[descriptor.word]
    if function in ("IfDefined", "Const"):
        return np.ones(len(_TIMES), np.bool_)
    parts = np.array([_evaluate(part, nodes) for part in descriptor.parts])
    if function == "Failover":
        return np.asarray(parts.any(axis=0))
    if function == "Switch":
        return np.asarray(parts[_TIMES % len(parts), np.arange(len(_TIMES))])
    if function == "Round":
        return _at(parts[0], _TIMES - _TIMES % numbers[0])
    if function == "ReplaceIndex" and descriptor.word == "t":
        return _at(parts[0], np.full_like(_TIMES, numbers[0]))
    if any(numbers[1:] if function == "Offset" else numbers):
        raise UnknownContextError("it moves along the index x")
    if function == "Offset":
        return _at(parts[0], _TIMES + numbers[0])
    return np.asarray(parts.all(axis=0))


def _through(reach: Reach, given: Computable) -> Computable:
    starts = _TIMES - _TIMES % reach.period
    computable = np.full(len(_TIMES), reach.needs_all)
    combine = np.logical_and if reach.needs_all else np.logical_or
    for offset in _within_times(reach.offsets):
        combine(computable, _at(given, starts + offset), out=computable)
    return computable & (starts == _TIMES) if reach.only_at_period else computable


def _within_times(offsets: Sequence[int]) -> Sequence[int]:
    """Pooling may span any number of frames, but all beyond _TIMES are alike."""
    if not isinstance(offsets, range) or not offsets:
        return offsets
    first, last = ((edge - offsets.start) // offsets.step for edge in (-len(_TIMES), len(_TIMES)))
    return [offsets[0], *offsets[max(first, 0) : max(last, 0)], offsets[-1]]


def _at(computable: Computable, times: NDArray[np.int_]) -> Computable:
    return computable.take(times + _MARGIN, mode="clip")


def _between(start: int, end: int) -> Computable:
    return (start <= _TIMES) & (end > _TIMES)

"""At which times each node of a network can be computed from given inputs."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int64s
from egsmith.nnet3.descriptors import NODE, Descriptor
from egsmith.nnet3.network import Nnet3Network
from egsmith.nnet3.reach import Span

Flags = NDArray[np.bool_]


class Computable:
    """For `nodes` and their ancestors, over a `window` of time. Beyond its ends, all is as at them.

    `inputs` has the times of each input node that is given.
    """

    def __init__(
        self,
        network: Nnet3Network,
        nodes: Iterable[str],
        inputs: Mapping[str, Int64s],
        window: range,
    ) -> None:
        self._network = network
        self.times: Int64s = np.arange(window.start, window.stop)
        order = network.in_order(nodes)
        self._flags = dict.fromkeys(order, np.ones(len(window), np.bool_))
        for name in network.inputs:
            self._flags[name] = np.isin(self.times, inputs.get(name, ()))
        derived = [(n, d) for n in order if (d := network.nodes[n].descriptor)]
        has_failover = any(part.function == "Failover" for _, d in derived for part in d.walk())
        # The first argument of a Failover may come later in the order, so it starts as computable.
        while self._narrow(derived) and has_failover:
            pass

    def node(self, name: str, times: Int64s) -> Flags:
        places: Int64s = times - self.times[0]
        return self._flags[name].take(places, mode="clip")

    def descriptor(self, descriptor: Descriptor, times: Int64s) -> Flags:
        function = descriptor.function
        if function == NODE:
            return self.node(descriptor.word, times)
        if function in ("IfDefined", "Const"):
            return np.ones(len(times), np.bool_)
        moved = descriptor.source_times(times)
        parts = [self.descriptor(part, moved) for part in descriptor.parts]
        if function == "Switch":
            return np.asarray(np.array(parts)[times % len(parts), np.arange(len(times))])
        combine = np.logical_or if function == "Failover" else np.logical_and
        return parts[0] if len(parts) == 1 else np.asarray(combine.reduce(parts))

    def summed_times(self, descriptor: Descriptor, span: Span) -> Int64s:
        """All at which a component with this `span` has an input."""
        times: Int64s = self.times[self.times % span.step == 0]
        return times[self.descriptor(descriptor, times)]

    def _narrow(self, derived: list[tuple[str, Descriptor]]) -> bool:
        """Find each node's times from those of the others. Whether any changed."""
        before = dict(self._flags)
        for name, descriptor in derived:
            self._flags[name] = self._through(name, descriptor)
        return any((self._flags[name] != before[name]).any() for name, _ in derived)

    def _through(self, name: str, descriptor: Descriptor) -> Flags:
        reach, times = self._network.reach(name), self.times
        if isinstance(reach, Span):
            starts, ends = reach.places(times, self.summed_times(descriptor, reach))
            is_on_period: Flags = times % reach.period == 0
            return (starts < ends) & (is_on_period | (not reach.only_at_period))
        flags = np.ones(len(times), np.bool_)
        for offset in reach.required:
            flags &= self.descriptor(descriptor, times + offset)
        return flags

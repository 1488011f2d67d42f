"""A sequence of components, and the forward and backward passes through it."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from egsmith.arrays import Floats, Int64s
from egsmith.errors import DataError, located
from egsmith.io.reader import Reader, quoted
from egsmith.io.writer import Writer

# Importing these enters their classes in COMPONENT_TYPES.
from egsmith.nnet2 import affine, nonlinear, routing, scatters, stored_only  # noqa: F401
from egsmith.nnet2.component import COMPONENT_TYPES, Component
from egsmith.randomness import derive_key


class Activation(NamedTuple):
    """What one layer took and gave, a row for each frame that it computed."""

    x: Floats
    y: Floats


@dataclass(frozen=True, eq=False)
class Network:
    """An nnet2 network. Layers count from 0, as in Kaldi's `nnet-am-info`.

    The passes take chunks of shape (chunks, left_context + frames + right_context, input_dim)
    and return (chunks x frames, output_dim). Run them inside `repeatable_arithmetic`.
    """

    components: tuple[Component, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "components", tuple(self.components))
        if not self.components:
            raise DataError("the network has no components")
        for index in range(1, len(self.components)):
            given, taken = self.components[index - 1].output_dim, self.components[index].input_dim
            if given != taken:
                raise DataError(f"{self.describe(index)} takes {taken} values, but gets {given}")

    @property
    def input_dim(self) -> int:
        return self.components[0].input_dim

    @property
    def output_dim(self) -> int:
        return self.components[-1].output_dim

    @property
    def left_context(self) -> int:
        return -sum(int(layer.offsets[0]) for layer in self.components)

    @property
    def right_context(self) -> int:
        return sum(int(layer.offsets[-1]) for layer in self.components)

    @property
    def gives_logs(self) -> bool:
        return self.components[-1].gives_logs

    def describe(self, index: int) -> str:
        """A layer, as messages name it."""
        return f"layer {index} ({self.components[index].name})"

    def check_runs(self) -> None:
        for index, layer in enumerate(self.components):
            if not layer.can_run:
                raise DataError(f"{self.describe(index)} can be read and written, but not run")

    def seeded(self, key: int) -> "Network":
        """The network as it acts in training, with dropout drawn from `key`."""
        layers = []
        for index, layer in enumerate(self.components):
            with located(self.describe(index)):
                layers.append(layer.seeded(derive_key(key, index)))
        return Network(tuple(layers))

    def forward(self, chunks: Floats) -> Floats:
        for activation in self.activations(chunks):
            output = activation.y
        return output

    def activations(self, chunks: Floats) -> Iterator[Activation]:
        """Run the layers in turn. Each computes only the frames that later ones use."""
        self.check_runs()
        values = chunks
        for layer, sources in zip(self.components, self._sources(chunks), strict=True):
            if sources is not None:
                values = values.reshape(len(chunks), -1, layer.input_dim).take(sources, axis=1)
            x = values.reshape(-1, len(layer.offsets) * layer.input_dim)
            values = layer.forward(x)
            yield Activation(x, values)

    def derivatives(
        self, chunks: Floats, activations: list[Activation], dy: Floats, lowest: int = 0
    ) -> Iterator[tuple[int, Floats]]:
        """From the last layer down to `lowest`, its index and the derivative at its output."""
        all_sources = self._sources(chunks)
        for index in range(len(self.components) - 1, lowest - 1, -1):
            yield index, dy
            if index == lowest:
                return
            layer, sources = self.components[index], all_sources[index]
            dy = layer.backward(*activations[index], dy)
            if sources is not None:
                parts = dy.reshape(len(chunks), *sources.shape, layer.input_dim)
                summed = np.zeros((len(chunks), sources.max() + 1, layer.input_dim), dy.dtype)
                for column in range(sources.shape[1]):
                    summed[:, sources[:, column]] += parts[:, :, column]
                dy = summed
            dy = dy.reshape(-1, layer.input_dim)

    def _sources(self, chunks: Floats) -> list[Int64s | None]:
        """For each layer, the input rows of a chunk that make each output row; None if in order."""
        left, right = self.left_context, self.right_context
        if chunks.ndim != 3 or chunks.shape[1] <= left + right or chunks.shape[2] != self.input_dim:
            raise DataError(
                f"the network takes chunks of over {left + right} frames of dimension "
                f"{self.input_dim}, not an array of shape {chunks.shape}"
            )
        times = np.arange(left, chunks.shape[1] - right)
        found: list[Int64s | None] = []
        for index in reversed(range(len(self.components))):
            wanted = times[:, None] + self.components[index].offsets
            if index == 0:
                times = np.arange(chunks.shape[1])
            elif wanted.shape[1] > 1:
                times = np.unique(wanted)
            in_order = np.array_equal(wanted.ravel(), times)
            found.append(None if in_order else np.searchsorted(times, wanted))
        return found[::-1]


@contextlib.contextmanager
def repeatable_arithmetic() -> Iterator[None]:
    """One BLAS thread, as more give other bytes. Overflow is silent: callers check results."""
    with _thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        yield


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def read_network(reader: Reader) -> Network:
    """Read what follows the token `<Nnet>`."""
    reader.expect("<NumComponents>")
    count = reader.count("components")
    reader.expect("<Components>")
    layers = tuple(_read_component(reader, index) for index in range(count))
    reader.expect("</Components>", "</Nnet>")
    return Network(layers)


def _read_component(reader: Reader, index: int) -> Component:
    token = reader.token()
    if token not in COMPONENT_TYPES:
        raise DataError(f"layer {index} has the unknown type {quoted(token)}")
    with located(f"layer {index} ({token[1:-1]})"):
        return COMPONENT_TYPES[token].read(reader)


def write_network(writer: Writer, network: Network) -> None:
    writer.token("<Nnet>").token("<NumComponents>").int32(len(network.components))
    writer.token("<Components>")
    for layer in network.components:
        layer.write(writer)
        writer.newline()
    writer.token("</Components>").token("</Nnet>")

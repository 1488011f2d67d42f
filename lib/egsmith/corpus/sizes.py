"""The sizes that decide how much memory a job needs. Snakemake reads them, so no Numba here."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from egsmith.nnet.network import Network


@dataclass(frozen=True)
class CorpusSizes:
    """Of the utterances in a catalog."""

    utterances: int = 0
    frames: int = 0
    longest: int = 0
    """In frames."""
    key_bytes: int = 0
    largest: dict[str, int] = field(default_factory=dict)
    """For each table, the most bytes that a value takes in its shard."""

    @classmethod
    def of(cls, utterances: NDArray[Any], tables: list[str]) -> Self:
        return cls(
            utterances=len(utterances),
            frames=int(utterances["frames"].sum(dtype=np.int64)),
            longest=int(utterances["frames"].max(initial=0)),
            key_bytes=utterances["key"].itemsize,
            largest={table: int(utterances[table]["size"].max(initial=0)) for table in tables},
        )


@dataclass(frozen=True)
class NetworkSizes:
    """Of an nnet2 network, in numbers of values."""

    scatters: int
    """Those of all affine layers, on both sides."""
    largest_scatter: int
    activations: int
    """At most what all layers take and give for one frame of output."""
    context: int
    """Frames on both sides together."""

    @classmethod
    def of(cls, network: "Network") -> Self:
        from egsmith.nnet.affine import Affine

        affine = [layer for layer in network.components if isinstance(layer, Affine)]
        scatters = [side**2 for layer in affine for side in (layer.input_dim + 1, layer.output_dim)]
        activations = context = 0
        rows = 1
        for layer in reversed(network.components):
            activations += rows * (len(layer.offsets) * layer.input_dim + layer.output_dim)
            context += int(layer.offsets[-1] - layer.offsets[0])
            rows = min(rows * len(layer.offsets), context + 1)
        return cls(sum(scatters), max(scatters, default=0), activations, context)

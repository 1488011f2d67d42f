"""Joining the small minibatches of rare chunk widths, by padding their inputs.

A minibatch has chunks of one width, and each short utterance brings a width of its own. Alone, a
few chunks would give batch-norm useless statistics, and cost nearly as much as a full step.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from egsmith.nnet3.context import INPUT, OUTPUT
from egsmith.torch.batches import ChainBatch


class PaddedBatch(NamedTuple):
    """The chunks of `parts` in order, each repeating its first and last row to the common width.

    `features` (chunks x rows x dimension) and `indexes` (rows x 3) are a network's input.
    """

    features: dict[str, Tensor]
    indexes: dict[str, Tensor]
    parts: list[ChainBatch]

    @property
    def size(self) -> int:
        return len(self.features[INPUT])

    def unpadded(self, outputs: Tensor) -> list[Tensor]:
        """Of chunks x frames x pdfs, what belongs to each part."""
        pieces = torch.split(outputs, [len(part.names) for part in self.parts])
        return [piece[:, : _frames(part)] for piece, part in zip(pieces, self.parts, strict=True)]


def padded_batches(batches: Iterable[ChainBatch], size: int) -> Iterator[PaddedBatch]:
    """Minibatches of `size` chunks pass as they are, and smaller ones join those of like widths.

    Each result has at least `size` chunks and under three times that, unless all together are
    fewer.
    """
    group: list[ChainBatch] = []
    ready: list[ChainBatch] = []
    for batch in _small_ones_last(batches, size):
        group.append(batch)
        if sum(len(each.names) for each in group) >= size:
            if ready:
                yield _joined(ready)
            ready, group = group, []
    if ready or group:
        yield _joined(ready + group)


def _small_ones_last(batches: Iterable[ChainBatch], size: int) -> Iterator[ChainBatch]:
    """They wait to be sorted by width, but only as many as `size` full minibatches could hold."""
    waiting: list[ChainBatch] = []
    for batch in batches:
        if len(batch.names) >= size:
            yield batch
            continue
        waiting.append(batch)
        if sum(len(each.names) for each in waiting) >= size * size:
            yield from sorted(waiting, key=_frames)
            waiting = []
    yield from sorted(waiting, key=_frames)


def _frames(batch: ChainBatch) -> int:
    return len(batch.indexes[OUTPUT])


def _joined(parts: list[ChainBatch]) -> PaddedBatch:
    longest = max(parts, key=_frames)
    if len(parts) == 1:
        return PaddedBatch(longest.features, longest.indexes, parts)
    times = [part.indexes[INPUT][:, 1] for part in parts]
    common = torch.unique(torch.cat(times))
    features = {
        name: torch.cat([part.features[name] for part in parts])
        for name in longest.features
        if name != INPUT
    }
    rows = [
        part.features[INPUT][:, common.clamp(own[0], own[-1]) - own[0]]
        for part, own in zip(parts, times, strict=True)
    ]
    indexes = torch.zeros(len(common), 3, dtype=common.dtype)
    indexes[:, 1] = common
    return PaddedBatch(
        {INPUT: torch.cat(rows), **features}, longest.indexes | {INPUT: indexes}, parts
    )

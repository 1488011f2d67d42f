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
    """Minibatches of up to `size` chunks, with the smaller ones joined to those of like widths.

    Each result has at least half of `size` chunks, unless all together are fewer. It has under
    twice `size`, since the largest minibatch decides the memory of a training.
    """
    group: list[ChainBatch] = []
    ready: list[ChainBatch] = []
    for batch in _small_ones_last(batches, size):
        if 2 * _chunks(group) >= size and _chunks([*group, batch]) > size:
            if ready:
                yield _joined(ready)
            ready, group = group, []
        group.append(batch)
    last = [ready, group] if 2 * _chunks(group) >= size else [ready + group]
    yield from map(_joined, filter(None, last))


def _chunks(batches: list[ChainBatch]) -> int:
    return sum(len(each.names) for each in batches)


def _small_ones_last(batches: Iterable[ChainBatch], size: int) -> Iterator[ChainBatch]:
    """They wait to be sorted by width, but only as many as `size` full minibatches could hold."""
    waiting: list[ChainBatch] = []
    for batch in batches:
        if len(batch.names) >= size:
            yield batch
            continue
        waiting.append(batch)
        if _chunks(waiting) >= size * size:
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

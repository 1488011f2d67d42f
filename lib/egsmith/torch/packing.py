"""Which records of a stream share a minibatch."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from egsmith.arrays import Int32s

Record = TypeVar("Record")


class RecordClass(NamedTuple):
    """Records of one `shape` may share a minibatch. One that was merged has several `examples`."""

    shape: Hashable = None
    examples: int = 1


def packed(
    records: Iterable[tuple[RecordClass, Record]], batch_size: int
) -> Iterator[list[Record]]:
    """Each minibatch as soon as it can take no more, and then the rest by their shapes' arrival.

    A record stays whole, so one of more than `batch_size` examples is a minibatch by itself.
    """
    waiting: dict[Hashable, tuple[int, list[Record]]] = {}
    for (shape, examples), record in records:
        held, queue = waiting.get(shape, (0, []))
        if queue and held + examples > batch_size:
            yield queue
            held, queue = 0, []
        held += examples
        queue.append(record)
        if held >= batch_size:
            yield queue
            held, queue = 0, []
        waiting[shape] = held, queue
    yield from (queue for _, queue in waiting.values() if queue)


def packed_sizes(classes: Sequence[RecordClass], codes: Int32s, batch_size: int) -> list[int]:
    """The examples in each minibatch of `packed`, if record i is of `classes[codes[i]]`."""
    present, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
    if all(classes[code].examples == 1 for code in present.tolist()):
        full, rests = np.divmod(counts[np.argsort(firsts)], batch_size)
        return [batch_size] * int(full.sum()) + [rest for rest in rests.tolist() if rest]
    records = ((classes[code], classes[code].examples) for code in codes.tolist())
    return [sum(minibatch) for minibatch in packed(records, batch_size)]

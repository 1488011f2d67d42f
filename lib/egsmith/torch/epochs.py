"""What the datasets share: the epoch, and each worker's part of it."""

import itertools
import multiprocessing
import os
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from egsmith.errors import DataError
from egsmith.randomness import derive_key
from egsmith.torch.options import DatasetOptions

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Share:
    """Part `index` of `count` equal parts of an epoch. All parts have the same `key`."""

    index: int
    count: int
    key: int
    epoch: int

    def of(self, size: int) -> tuple[int, int]:
        """The start and end of this part of range(size).

        A rank's ends do not depend on its number of workers, so ranks may differ in that.
        """
        return size * self.index // self.count, size * (self.index + 1) // self.count


class LeftOut(NamedTuple):
    """What `equal_batches` leaves out of an epoch, on all ranks together."""

    examples: int
    minibatches: int
    total_examples: int
    """Those of the whole epoch, with the ones left out."""


class _RankPlace(NamedTuple):
    """A process's place among the ranks."""

    rank: int
    world_size: int


class _Delivery(NamedTuple):
    """The ids of the processes that pickled and unpickled a dataset, and the first one's place."""

    sender: int
    receiver: int
    place: _RankPlace


class EpochDataset(IterableDataset[Batch]):
    """Yields whole minibatches. It holds no open file, so it can be forked and pickled."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = DatasetOptions.from_mapping(dict(options))
        self._epoch = torch.zeros((), dtype=torch.int64, device="cpu")
        self._epoch_owner: int | None = None
        self._delivery: _Delivery | None = None
        self._own_epoch()
        _DATASETS.add(self)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. Call it on every rank, before the pass starts."""
        self._own_epoch()
        self._epoch.fill_(epoch)

    def left_out(self, num_workers: int = 0) -> LeftOut:
        """What the present epoch leaves out, if each rank's DataLoader has `num_workers`."""
        examples = minibatches = total = 0
        workers = max(1, num_workers)
        for worker in range(workers):
            sizes = [self._batch_sizes(share) for share in self._shares(worker, workers)]
            kept = min(map(len, sizes))
            total += sum(map(sum, sizes))
            if self._options.equal_batches:
                examples += sum(sum(own[kept:]) for own in sizes)
                minibatches += sum(len(own) - kept for own in sizes)
        return LeftOut(examples, minibatches, total)

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        shares = self._shares(*((0, 1) if worker is None else (worker.id, worker.num_workers)))
        batches = self._batches(shares[self._place().rank])
        if not self._options.equal_batches or len(shares) == 1:
            return batches
        return self._cut(batches, shares)

    def __getstate__(self) -> dict[str, Any]:
        self._own_epoch()
        return vars(self) | {"_sender": (os.getpid(), self._place_of_process())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        sender, place = state.pop("_sender", (None, None))
        vars(self).update(state)
        self._epoch.share_memory_()  # type: ignore[no-untyped-call]
        self._epoch_owner = None
        self._delivery = None if sender is None else _Delivery(sender, os.getpid(), place)
        _DATASETS.add(self)

    def _cut(self, batches: Iterator[Batch], shares: list[Share]) -> Iterator[Batch]:
        """As many of a worker's minibatches as each of `shares` has."""
        count = self._common_count(shares)
        workers = shares[0].count // len(shares)
        everyone = (self._shares(worker, workers) for worker in range(workers))
        if count == 0 and not any(map(self._common_count, everyone)):
            raise DataError(
                f"equal_batches would leave this epoch empty: there are too few examples for "
                f"{len(shares)} ranks x {workers} workers"
            )
        yield from itertools.islice(batches, count)
        # The few others are made too, since a source is checked once it has been read to its end.
        for _ in batches:
            pass

    def _common_count(self, shares: list[Share]) -> int:
        return min(len(self._batch_sizes(share)) for share in shares)

    def _shares(self, worker: int, workers: int) -> list[Share]:
        """That of the same worker on each rank."""
        epoch, ranks = int(self._epoch), self._place().world_size
        key = derive_key(self._options.seed, "epoch", epoch if self._options.shuffle else 0)
        return [Share(r * workers + worker, ranks * workers, key, epoch) for r in range(ranks)]

    def _place(self) -> _RankPlace:
        options = self._options
        if options.rank is None or options.world_size is None:
            return self._place_of_process()
        return _RankPlace(options.rank, options.world_size)

    def _place_of_process(self) -> _RankPlace:
        # A forked worker still sees its parent's process group, but a spawned one does not.
        if distributed.is_available() and distributed.is_initialized():
            return _RankPlace(distributed.get_rank(), distributed.get_world_size())
        delivery = self._delivery
        parent = multiprocessing.parent_process()
        if delivery is None or parent is None or get_worker_info() is None:
            return _RankPlace(0, 1)
        # A pickle that came by any other way than to this worker tells nothing of its rank.
        is_direct = delivery.receiver == os.getpid() and delivery.sender in (
            parent.pid,
            os.getpid(),
        )
        return delivery.place if is_direct else _RankPlace(0, 1)

    def _own_epoch(self) -> None:
        """Put the epoch in memory that this process shares with its workers, but no other rank.

        Persistent workers keep their copy of the dataset, and learn of a new epoch only so.
        """
        if self._epoch_owner != os.getpid() and get_worker_info() is None:
            self._epoch = self._epoch.clone().share_memory_()  # type: ignore[no-untyped-call]
            self._epoch_owner = os.getpid()

    def _batches(self, share: Share) -> Iterator[Batch]:
        raise NotImplementedError

    def _batch_sizes(self, share: Share) -> list[int]:
        """The examples in each minibatch of `_batches`, found without making them."""
        raise NotImplementedError


def _own_epochs() -> None:
    for dataset in _DATASETS:
        dataset._own_epoch()


_DATASETS: weakref.WeakSet[EpochDataset[Any]] = weakref.WeakSet()
os.register_at_fork(before=_own_epochs)

"""What the datasets share: the epoch, and each worker's part of it."""

import copy
import inspect
import itertools
import multiprocessing
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

# A DataLoader forks its workers anew for each epoch, and each would import Numba again.
import numba  # noqa: F401
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from egsmith.errors import DataError
from egsmith.randomness import derive_key
from egsmith.torch.epoch_counter import EpochCounter
from egsmith.torch.equal_batches import Sizes, divide_among_workers
from egsmith.torch.options import DatasetOptions
from egsmith.torch.rebatching import refuse_rebatching

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Share:
    """Part `index` of `count` equal parts of an epoch, which `ranks` ranks read."""

    index: int
    count: int
    ranks: int
    epoch: int
    key: int
    """It divides the epoch. Ranks may differ in their seeds, so with several it ignores them."""
    seeded_key: int
    """For the choices that no other rank needs to know of."""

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
        self._epochs = EpochCounter()
        self._delivery: _Delivery | None = None

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. Otherwise it is the one after that of the last."""
        self._epochs.set(int(epoch))

    def left_out(self, num_workers: int = 0) -> LeftOut:
        """What the epoch last set or begun leaves out, if each DataLoader has `num_workers`."""
        epoch, ranks = self._epochs.present, self._place().world_size
        if not self._options.equal_batches or ranks == 1:
            return LeftOut(0, 0, sum(sum(self._sizes(epoch, rank, 1)[0]) for rank in range(ranks)))
        examples = minibatches = total = 0
        count = self._common_count(epoch)
        for rank in range(ranks):
            sizes_with = partial(self._sizes, epoch, rank)
            for own, kept in zip(
                *divide_among_workers(sizes_with, num_workers, count), strict=True
            ):
                examples += sum(own[kept:])
                minibatches += len(own) - kept
                total += sum(own)
        return LeftOut(examples, minibatches, total)

    def __iter__(self) -> Iterator[Batch]:
        refuse_rebatching(getattr(inspect.currentframe(), "f_back", None))
        info = get_worker_info()
        worker, workers = (0, 1) if info is None else (info.id, info.num_workers)
        epoch, (rank, ranks) = self._epochs.begin_pass(), self._place()
        if self._options.equal_batches and ranks > 1:
            return self._equal_batches(epoch, rank, worker, workers)
        return self._batches(self._share(epoch, rank, worker, workers))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sender": (os.getpid(), self._place_of_process())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        sender, place = state.pop("_sender", (None, None))
        vars(self).update(state)
        self._delivery = None if sender is None else _Delivery(sender, os.getpid(), place)

    def __copy__(self) -> Self:
        """Not even a shallow copy shares its epoch."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _epochs=copy.copy(self._epochs))
        return other

    def _equal_batches(self, epoch: int, rank: int, worker: int, workers: int) -> Iterator[Batch]:
        if (count := self._common_count(epoch)) == 0:
            raise DataError(
                f"equal_batches would leave this epoch empty: there are too few examples for "
                f"{self._place().world_size} ranks"
            )
        _, kept = divide_among_workers(partial(self._sizes, epoch, rank), workers, count)
        if worker < len(kept):
            batches = self._batches(self._share(epoch, rank, worker, len(kept)))
            yield from itertools.islice(batches, kept[worker])
            # The few others are made too, since a source is checked once it is read to its end.
            for _ in batches:
                pass

    def _common_count(self, epoch: int) -> int:
        return min(len(self._sizes(epoch, rank, 1)[0]) for rank in range(self._place().world_size))

    def _sizes(self, epoch: int, rank: int, workers: int) -> Sizes:
        return [self._batch_sizes(self._share(epoch, rank, w, workers)) for w in range(workers)]

    def _share(self, epoch: int, rank: int, worker: int, workers: int) -> Share:
        seed, ranks = self._options.seed, self._place().world_size
        key, seeded_key = (
            derive_key(each, "epoch", epoch if self._options.shuffle else 0)
            for each in (seed if ranks == 1 else 0, seed)
        )
        return Share(rank * workers + worker, ranks * workers, ranks, epoch, key, seeded_key)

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

    def _batches(self, share: Share) -> Iterator[Batch]:
        raise NotImplementedError

    def _batch_sizes(self, share: Share) -> list[int]:
        """The examples in each minibatch of `_batches`, found without making them."""
        raise NotImplementedError

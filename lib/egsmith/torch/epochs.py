"""What the datasets share: the epoch, and each worker's part of it."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from egsmith.randomness import derive_key
from egsmith.torch.options import DatasetOptions

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Share:
    """Part `index` of `count` equal parts of an epoch. All parts have the same `key`."""

    index: int
    count: int
    key: int

    def of(self, size: int) -> tuple[int, int]:
        """The start and end of this part of range(size).

        A rank's ends do not depend on its number of workers, so ranks may differ in that.
        """
        return size * self.index // self.count, size * (self.index + 1) // self.count


class EpochDataset(IterableDataset[Batch]):
    """Yields whole minibatches. It holds no open file, so it can be forked and pickled."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = DatasetOptions.from_mapping(dict(options))
        # Persistent workers keep their copy of the dataset, so the epoch lies in shared memory.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. Call it on every rank, before the pass starts."""
        self._epoch.fill_(epoch)

    def __iter__(self) -> Iterator[Batch]:
        options, worker = self._with_rank(), get_worker_info()
        number, workers = (0, 1) if worker is None else (worker.id, worker.num_workers)
        index, count = (options.rank or 0) * workers + number, (options.world_size or 1) * workers
        epoch = int(self._epoch) if options.shuffle else 0
        return self._batches(Share(index, count, derive_key(options.seed, "epoch", epoch)))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group, and so cannot find its rank itself.
        return vars(self) | {"_options": self._with_rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch.share_memory_()

    def _with_rank(self) -> DatasetOptions:
        in_group = distributed.is_available() and distributed.is_initialized()
        if self._options.rank is not None or not in_group:
            return self._options
        rank, world_size = distributed.get_rank(), distributed.get_world_size()
        return dataclasses.replace(self._options, rank=rank, world_size=world_size)

    def _batches(self, share: Share) -> Iterator[Batch]:
        raise NotImplementedError

"""What the datasets share: the epoch, each worker's part of it, and how far that is read."""

import copy
import inspect
import itertools
import multiprocessing
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

# A DataLoader forks its workers anew for each epoch, and each would import Numba again.
import numba  # noqa: F401
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from egsmith.errors import DataError, OptionError
from egsmith.randomness import derive_key
from egsmith.torch.epoch_counter import EpochCounter, Reader
from egsmith.torch.equal_batches import Sizes, divide_among_workers
from egsmith.torch.options import DatasetOptions
from egsmith.torch.rebatching import refuse_rebatching
from egsmith.torch.resuming import (
    Identity,
    Pass,
    Progress,
    Skip,
    ending_early,
    make_state,
    read_state,
)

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
    skip: Skip = field(default_factory=Skip, compare=False)
    """A dataset may ask it before making minibatches. Otherwise they are made and thrown away."""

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
        self._pass: Pass | None = None

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. Otherwise it is the one after that of the last.

        After `load_state_dict`, the state's own epoch keeps the place in it. Any other starts anew.
        """
        own = self._pass
        if own is not None and self._epochs.reader is Reader.AWAITED:
            if own.epoch == epoch:
                return
            self._pass, self._epochs.reader = None, Reader.PROCESS
        elif own is not None and own.is_dropped:
            self._pass = None
        self._epochs.set(int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """The epoch and the place in it, as a few numbers and strings for `load_state_dict`.

        Only the process that reads the dataset knows the place. If a loader has workers, make it
        torchdata's `StatefulDataLoader` and save the loader's state, which has those of all.
        """
        epochs, own = self._epochs, self._pass
        if get_worker_info() is not None:
            if own is None or not own.in_worker:
                raise OptionError(
                    "a worker has no state until its pass has begun: a dataset that wraps "
                    "egsmith's must call iter() on it in __iter__ itself, and not in a generator"
                )
            own.is_watched = True
            # Workers are asked at different times, and must agree whatever has been set since.
            following, counted_from = own.epoch + 1, own.counted_from
        elif epochs.reader is Reader.WORKERS:
            raise OptionError(
                "a DataLoader's workers read this dataset, so it cannot know how far training has "
                "come: save the state of torchdata's StatefulDataLoader, or use num_workers=0, or "
                "resume between epochs with set_epoch"
            )
        else:
            following, counted_from = epochs.next, epochs.counted_from
            own = own or Pass(epochs.present, counted_from, has_ended=True)
        progress = Progress(own.epoch, own.minibatches, own.has_ended, following, counted_from)
        return make_state(self._identity(), progress)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass yield the rest of the saved one, or the next epoch if that had ended.

        Later passes count on from there. A state from a dataset that gives other minibatches, such
        as one with another seed or rank, is a `DataError`.
        """
        saved = read_state(state_dict, self._identity())
        in_worker = get_worker_info() is not None
        self._pass = Pass(
            saved.epoch,
            saved.counted_from,
            saved.minibatches,
            saved.has_ended,
            in_worker=in_worker,
            is_loaded=True,
        )
        self._epochs.restore(saved.epoch, saved.next_epoch, saved.counted_from)
        if in_worker:
            self._epochs.reader = Reader.WORKERS
        else:
            self._epochs.reader = Reader.PROCESS if saved.has_ended else Reader.AWAITED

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
        own, in_worker = self._pass, get_worker_info() is not None
        if own is None or not own.is_loaded or own.in_worker != in_worker:
            if in_worker and self._epochs.reader is Reader.AWAITED:
                return self._refused_in_worker()
            return self._rest_of(self._begin_pass())
        if not in_worker:
            if own.has_ended:
                return self._begun_when_read()
            self._epochs.reader = Reader.PROCESS
        own.is_loaded = False
        # Where one worker's pass has ended, those of the others may not have.
        return iter(()) if own.has_ended else self._rest_of(own)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sender": (os.getpid(), self._place_of_process())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        sender, place = state.pop("_sender", (None, None))
        vars(self).update(state)
        self._delivery = None if sender is None else _Delivery(sender, os.getpid(), place)

    def __copy__(self) -> Self:
        """Not even a shallow copy shares its epoch."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _epochs=copy.copy(self._epochs), _pass=copy.copy(self._pass))
        return other

    def _begin_pass(self) -> Pass:
        epoch, in_worker = self._epochs.begin_pass(), get_worker_info() is not None
        self._pass = Pass(epoch, self._epochs.counted_from, in_worker=in_worker)
        return self._pass

    def _begun_when_read(self) -> Iterator[Batch]:
        """Given the state of a pass that has ended, torchdata makes an iterator and drops it."""
        yield from self._rest_of(self._begin_pass())

    def _refused_in_worker(self) -> Iterator[Batch]:
        """A persistent worker passes on an error only if it comes with a minibatch."""
        yield from ()
        raise OptionError(
            "the dataset has loaded a state from inside an epoch without workers, which a "
            "DataLoader's workers cannot go on with: finish that epoch with num_workers=0"
        )

    def _rest_of(self, own: Pass) -> Iterator[Batch]:
        info, place = get_worker_info(), self._place()
        worker, workers = (0, 1) if info is None else (info.id, info.num_workers)
        if self._options.equal_batches and place.world_size > 1:
            batches = self._equal_batches(own.epoch, place.rank, worker, workers, own.minibatches)
        else:
            share = self._share(own.epoch, place.rank, worker, workers)
            batches = self._batches_after(share, own.minibatches)
        return self._counted(batches, own)

    def _counted(self, batches: Iterator[Batch], own: Pass) -> Iterator[Batch]:
        try:
            for batch in ending_early(batches, own) if own.is_watched else batches:
                own.minibatches += 1
                # Another pass may have begun meanwhile, to look at a minibatch.
                self._pass = own
                yield batch
            own.has_ended = True
        finally:
            own.is_dropped = True

    def _batches_after(self, share: Share, skipped: int) -> Iterator[Batch]:
        skip = Skip(skipped)
        for batch in self._batches(replace(share, skip=skip)):
            if not skip.takes():
                yield batch
        if skip.remaining:
            raise DataError(
                f"the state is from after minibatch {skipped} of epoch {share.epoch}, but there "
                f"are only {skipped - skip.remaining}: the data has changed since it was saved"
            )

    def _equal_batches(
        self, epoch: int, rank: int, worker: int, workers: int, skipped: int
    ) -> Iterator[Batch]:
        if (count := self._common_count(epoch)) == 0:
            raise DataError(
                f"equal_batches would leave this epoch empty: there are too few examples for "
                f"{self._place().world_size} ranks"
            )
        _, kept = divide_among_workers(partial(self._sizes, epoch, rank), workers, count)
        if worker < len(kept):
            batches = self._batches_after(self._share(epoch, rank, worker, len(kept)), skipped)
            yield from itertools.islice(batches, max(0, kept[worker] - skipped))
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

    def _identity(self) -> Identity:
        """A subclass adds its own arguments, and what tells its data from other data."""
        info = get_worker_info()
        return {
            "dataset": type(self).__name__,
            **vars(self._options),
            **self._place()._asdict(),
            "num_workers": 0 if info is None else info.num_workers,
            "worker": None if info is None else info.id,
        }

    def _batches(self, share: Share) -> Iterator[Batch]:
        raise NotImplementedError

    def _batch_sizes(self, share: Share) -> list[int]:
        """The examples in each minibatch of `_batches`, found without making them."""
        raise NotImplementedError

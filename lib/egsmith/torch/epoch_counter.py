"""The epoch of each pass over a dataset, on which a process and its DataLoader's workers agree.

A DataLoader tells only the workers' copies of a dataset that a pass starts. So the count is in
shared memory: the first worker to arrive enters the pass there, and the others look it up.
"""

import os
import weakref
from collections import Counter
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

_PASSES_REMEMBERED = 8
_MOST_WORKERS = 1024

_STATE = np.dtype(
    [
        ("passes", np.int64),
        # A new pass has the epoch `passes + offset`.
        ("offset", np.int64),
        # The epoch that was last set, and whether no pass has begun since.
        ("counted_from", np.int64),
        ("is_newly_set", np.bool_),
        ("reader", np.int8),
        # These have a row for each of the latest passes, in a ring.
        ("names", np.int64, _PASSES_REMEMBERED),
        ("epochs", np.int64, _PASSES_REMEMBERED),
        # Once a worker has begun a row's pass, its column holds the count of passes up to that.
        ("joined", np.int32, (_PASSES_REMEMBERED, _MOST_WORKERS)),
    ]
)


class Reader(IntEnum):
    """Who reads the latest pass, and so knows how far it has come."""

    PROCESS = 0
    WORKERS = 1
    AWAITED = 2
    """The process has loaded a state from inside the pass, and has yet to go on with it."""


class EpochCounter:
    """A copy, or one in a forked process, goes on by itself, unless it is a worker's."""

    def __init__(self) -> None:
        self._memory = torch.zeros(_STATE.itemsize, dtype=torch.uint8, device="cpu")
        self._owner: int | None = None
        self._inherited: dict[str, int] = {}
        """The fields that a copy starts with, as they were when this was last forked or pickled."""
        self._passes_of_worker: Counter[int] = Counter()
        _COUNTERS.add(self)

    @property
    def present(self) -> int:
        """The epoch that was last set or begun."""
        state = self._state()
        return int(state["epochs"][(state["passes"] - 1) % _PASSES_REMEMBERED])

    @property
    def next(self) -> int:
        """The epoch of the next pass to begin."""
        state = self._state()
        return int(state["passes"] + state["offset"])

    @property
    def counted_from(self) -> int:
        """The epoch that was last set, or 0."""
        return int(self._state()["counted_from"])

    @property
    def reader(self) -> Reader:
        return Reader(self._state()["reader"])

    @reader.setter
    def reader(self, reader: Reader) -> None:
        self._state()["reader"] = reader

    def set(self, epoch: int) -> None:
        state = self._state()
        state["offset"] = epoch - state["passes"]
        # A worker that lags a pass behind the others thus catches up.
        state["epochs"] = epoch
        state["counted_from"], state["is_newly_set"] = epoch, True

    def restore(self, present: int, following: int, counted_from: int) -> None:
        """Count on as a saved counter would. Each worker writes the same values, in any order.

        torchdata loads a state only as a pass starts, so after the `set` that is meant for that
        pass. Such an epoch stays, unless it is one that the saved counter has had already.
        """
        state = self._state()
        if state["is_newly_set"] and state["counted_from"] not in (present, counted_from):
            return
        state["is_newly_set"], state["counted_from"] = False, counted_from
        state["epochs"], state["offset"] = present, following - state["passes"]

    def begin_pass(self) -> int:
        """Its epoch. Workers that arrive together write the same values, and so need no lock."""
        state, worker = self._state(), get_worker_info()
        passes, offset = int(state["passes"]), int(state["offset"])
        name, number = 0, passes
        if worker is not None:
            # A loader's workers have consecutive seeds. Persistent ones keep theirs.
            self._passes_of_worker[worker.id] += 1
            own_passes = self._passes_of_worker[worker.id]
            name = hash((worker.seed - worker.id, worker.num_workers, own_passes))
            number = _pass_to_join(state, name, worker.id, passes)
            state["joined"][number % _PASSES_REMEMBERED, worker.id] = number + 1
        row = number % _PASSES_REMEMBERED
        if number == passes:
            state["names"][row], state["epochs"][row] = name, passes + offset
            state["is_newly_set"] = False
            state["reader"] = Reader.PROCESS if worker is None else Reader.WORKERS
            state["passes"] = passes + 1
        return int(state["epochs"][row])

    def __getstate__(self) -> dict[str, Any]:
        self._bequeath()
        return vars(self) | {"_owner": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _COUNTERS.add(self)

    def _bequeath(self) -> None:
        """This process may have moved on by the time that another first reads its copy."""
        state = self._state()
        kept = {name: int(state[name]) for name in ("counted_from", "is_newly_set", "reader")}
        self._inherited = kept | {"epochs": self.present, "offset": self.next}

    def _state(self) -> Any:
        """It lies in memory that this process shares with its workers, but with no other rank."""
        if self._owner != os.getpid() and get_worker_info() is None:
            fresh = np.zeros(1, _STATE)
            for name, value in self._inherited.items():
                fresh[name] = value
            memory = torch.from_numpy(fresh.view(np.uint8)).clone()
            self._memory = memory.share_memory_()  # type: ignore[no-untyped-call]
            self._owner = os.getpid()
        return self._memory.numpy().view(_STATE)[0]


def _pass_to_join(state: Any, name: int, worker: int, passes: int) -> int:
    """The number of the latest pass with this name, or else `passes` for a new one."""
    for number in reversed(range(max(0, passes - _PASSES_REMEMBERED), passes)):
        row = number % _PASSES_REMEMBERED
        if state["names"][row] == name:
            # A script that seeds PyTorch alike before each pass gives them all one name.
            return passes if state["joined"][row, worker] == number + 1 else number
    return passes


def _bequeath_all() -> None:
    for counter in _COUNTERS:
        counter._bequeath()


_COUNTERS: weakref.WeakSet[EpochCounter] = weakref.WeakSet()
os.register_at_fork(before=_bequeath_all)

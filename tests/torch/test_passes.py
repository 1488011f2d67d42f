"""Each pass has the next epoch, whatever reads it."""

import multiprocessing
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader

from egsmith.torch import epoch_counter
from egsmith.torch.epoch_counter import EpochCounter
from epoch_datasets import Epochs

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def loader(dataset, workers, **settings):
    return DataLoader(dataset, batch_size=None, num_workers=workers, **settings)


@pytest.mark.parametrize(
    ("start", "persistent"),
    [("fork", False), ("fork", True), pytest.param("spawn", True, marks=pytest.mark.slow)],
)
def test_workers_move_on_together(start, persistent):
    data = Epochs()
    passes = loader(data, 2, multiprocessing_context=start, persistent_workers=persistent)
    assert next(iter(passes)) == 0
    assert [list(passes), list(data), list(passes)] == [[1, 1], [2], [3, 3]]
    next(iter(passes))
    data.set_epoch(7)
    assert [list(passes), list(passes)] == [[7, 7], [8, 8]]


def test_passes_are_told_apart_although_pytorch_is_seeded_alike():
    data = Epochs()
    for epoch, workers in enumerate([2, 2, 0, 2, 3, 1, 2, 0, 0, 2]):
        torch.manual_seed(0)
        assert list(loader(data, workers)) == [epoch] * max(1, workers)


def test_a_late_worker_neither_lags_nor_takes_an_epoch_that_was_set(monkeypatch):
    counter = EpochCounter()
    counter.set(0)

    def begin(loader_seed, worker):
        info = SimpleNamespace(id=worker, num_workers=2, seed=loader_seed + worker)
        monkeypatch.setattr(epoch_counter, "get_worker_info", lambda: info)
        counter._passes_of_worker.clear()
        return counter.begin_pass()

    assert [begin(10, 0), begin(20, 1), begin(10, 1), begin(20, 0)] == [0, 1, 0, 1]
    # The second worker of the first of these is never started.
    assert [begin(30, 0), begin(40, 1), begin(40, 0), begin(50, 0)] == [2, 3, 3, 4]
    counter.set(9)
    begin(50, 1)
    assert [begin(60, 1), begin(60, 0)] == [9, 9]


def test_a_forked_rank_starts_where_its_parent_was():
    data, context = Epochs(), multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    assert list(data) == [0]
    other = context.Process(target=lambda: theirs.send(theirs.recv() + list(data)))
    other.start()
    ours.send(list(data))
    assert ours.recv() == [1, 1]
    other.join()
    assert list(data) == [2]

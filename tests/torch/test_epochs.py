"""What holds for every dataset: the division of an epoch, and its order."""

import contextlib
import copy
import multiprocessing
import pickle
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.data import DataLoader

from egsmith.errors import OptionError
from egsmith.torch import (
    DiscriminativeExamples,
    FrameBatch,
    FrameExamples,
    Nnet3Batch,
    Nnet3Examples,
    ShardFrames,
)
from ranks import run_ranks_script

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

# Buffers are small enough to fill several times.
DATASETS = {
    "shards": (ShardFrames, ".", {"batch_size": 2000, "buffer_size": 4000}),
    "nnet2": (FrameExamples, "egs", {"batch_size": 2000, "buffer_size": 4000}),
    "nnet3": (Nnet3Examples, "nnet3_egs", {"batch_size": 300, "buffer_size": 400}),
    "sequences": (DiscriminativeExamples, "degs", {"batch_size": 2, "buffer_size": 5}),
}


@pytest.fixture(params=DATASETS)
def dataset(request, demo_output):
    kind, folder, defaults = DATASETS[request.param]
    return lambda **options: kind(demo_output / folder, **defaults | options)


def examples(batches):
    """A hash of each example's input and labels, in order."""
    found = []
    for batch in batches:
        if isinstance(batch, FrameBatch):
            pairs = zip(batch.inputs.numpy(), batch.labels.pdfs.numpy(), strict=True)
        elif isinstance(batch, Nnet3Batch):
            labels = batch.labels["output"].pdfs
            pairs = zip(batch.features["input"].numpy(), labels.numpy(), strict=True)
        else:
            rows = zip(batch.inputs.numpy(), batch.alignments.numpy(), batch.lengths, strict=True)
            pairs = ((inputs[: n + 8], ids[:n]) for inputs, ids, n in rows)
        found += [hash(inputs.tobytes() + labels.tobytes()) for inputs, labels in pairs]
    return found


def loader(dataset, workers=2, **settings):
    return DataLoader(dataset, batch_size=None, num_workers=workers, **settings)


def test_two_workers_and_two_ranks_see_every_frame_once(dataset):
    whole = examples(dataset(shuffle=False))
    seen = []
    for rank in range(2):
        part = dataset(rank=rank, world_size=2)
        part.set_epoch(3)
        seen.append(examples(loader(part)))
    assert Counter(seen[0] + seen[1]) == Counter(whole)
    assert 0.4 < len(seen[0]) / len(whole) < 0.6


@pytest.mark.parametrize("shuffle", [True, False])
def test_ranks_may_outnumber_archives_and_differ_in_workers(dataset, shuffle):
    parts = [dataset(rank=rank, world_size=5, shuffle=shuffle) for rank in range(5)]
    parts[1] = loader(parts[1], 3)
    seen = Counter(example for part in parts for example in examples(part))
    assert seen == Counter(examples(dataset()))


def test_ranks_may_differ_in_seeds(dataset):
    parts = [examples(dataset(rank=rank, world_size=2, seed=rank)) for rank in range(2)]
    assert Counter(parts[0] + parts[1]) == Counter(examples(dataset()))
    assert parts[1] != examples(dataset(rank=1, world_size=2))


def test_a_loader_that_batches_again_is_refused(dataset):
    data = dataset()
    for settings in ({}, {"batch_size": 10**4, "drop_last": True}, {"collate_fn": list}):
        with pytest.raises(OptionError, match="batch_size=None"):
            list(DataLoader(data, **settings))
    with pytest.raises(OptionError, match="batch_size=None"):
        list(DataLoader(data + data))
    from_worker = iter(DataLoader(data, num_workers=1))
    with pytest.raises(OptionError, match="batch_size=None"):
        next(from_worker)
    from_worker._shutdown_workers()  # Left to the garbage collector, it waits for 5 s.


def test_the_order_depends_on_the_seed_and_the_epoch_alone(dataset):
    data, fixed = dataset(), dataset(shuffle=False)
    first, in_order = examples(data), examples(fixed)
    data.set_epoch(0)
    assert examples(data) == examples(dataset()) == first
    data.set_epoch(1)
    fixed.set_epoch(1)
    orders = [first, in_order, examples(data), examples(dataset(seed=1))]
    assert len(set(map(tuple, orders))) == 4
    assert all(sorted(order) == sorted(first) for order in orders)
    assert examples(fixed) == in_order


def test_a_rank_gets_other_examples_in_each_epoch(dataset):
    data, shares = dataset(rank=0, world_size=2), set()
    for epoch in range(2):
        data.set_epoch(epoch)
        shares.add(frozenset(examples(data)))
    assert len(shares) == 2


def test_persistent_workers_follow_the_epoch(dataset):
    data = copy.deepcopy(dataset(rank=0, world_size=3))
    persistent, orders = loader(data, persistent_workers=True), []
    for epoch in range(2):
        data.set_epoch(epoch)
        orders.append(examples(persistent))
    data.set_epoch(1)
    assert orders[0] != orders[1] == examples(loader(data))


def test_a_copy_keeps_the_epoch_but_has_its_own(dataset):
    data = dataset(rank=0, world_size=3)
    data.set_epoch(4)
    copies = pickle.loads(pickle.dumps(data)), copy.copy(data)
    order = examples(data)
    data.set_epoch(9)
    assert examples(copies[0]) == examples(copies[1]) == order


@contextlib.contextmanager
def as_rank(rank, world_size):
    distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=world_size)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def test_a_pickled_dataset_takes_the_rank_of_its_new_process(dataset):
    with as_rank(0, 2):
        pickled = pickle.dumps(dataset())
        explicit = pickle.dumps(dataset(rank=1, world_size=4))
    with as_rank(2, 3):
        data, expected = pickle.loads(pickled), dataset(rank=2, world_size=3)
        assert examples(data) == examples(expected)
        assert examples(loader(data)) == examples(loader(expected))
        assert examples(pickle.loads(explicit)) == examples(dataset(rank=1, world_size=4))
    data = pickle.loads(pickled)
    assert examples(data) == examples(loader(pickle.loads(pickled), 1)) == examples(dataset())


def test_forked_ranks_keep_their_own_epochs(dataset):
    data = dataset(rank=0, world_size=3)
    order = examples(dataset(rank=0, world_size=3))
    other = multiprocessing.get_context("fork").Process(target=data.set_epoch, args=(1,))
    other.start()
    other.join()
    assert other.exitcode == 0
    assert examples(data) == order


def test_a_process_group_gives_the_ranks_and_trains(demo_output, tmp_path):
    run_ranks_script(Path(__file__).with_name("two_ranks.py"), demo_output, tmp_path)
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in range(2)]
    expected = ShardFrames(demo_output, "validation", rank=1, world_size=2)
    for epoch, labels in enumerate(ranks[1]["labels"]):
        expected.set_epoch(epoch)
        assert torch.equal(labels, torch.cat([batch.labels.pdfs for batch in expected]))
    names = [name for rank in ranks for step in rank["steps"] for name in step]
    whole = DiscriminativeExamples(demo_output / "degs")
    assert sorted(names) == sorted(name for batch in whole for name in batch.names)
    assert len(ranks[0]["steps"]) != len(ranks[1]["steps"])
    assert torch.equal(ranks[0]["weights"], ranks[1]["weights"])
    (objectives, weights), (others, other_weights) = (rank["nnet3"] for rank in ranks)
    assert objectives != others
    assert objectives[0] + 0.1 < objectives[-1]
    assert torch.equal(weights, other_weights)


def test_minibatches_move_to_a_device(dataset):
    batch = next(iter(dataset()))
    moved = batch.to("meta")
    assert type(moved) is type(batch)
    assert (moved.features["input"] if isinstance(batch, Nnet3Batch) else moved.inputs).is_meta


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch-size must be at least 1"),
        ({"batchsize": 4}, "did you mean 'batch-size'"),
        ({"rank": 1}, "give both rank and world-size"),
        ({"rank": 2, "world_size": 2}, "rank 2 is not below the world-size 2"),
    ],
)
def test_bad_options(dataset, options, message):
    with pytest.raises(OptionError, match=message):
        dataset(**options)

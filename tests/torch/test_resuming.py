"""Training that is stopped and resumed gets the minibatches of training that is not."""

import contextlib
import copy
import dataclasses
import importlib.util
import io
import itertools
import pickle
import shutil
import traceback

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

from egsmith.errors import DataError, OptionError
from egsmith.shards.holdout import Holdout
from egsmith.torch import (
    ChainExamples,
    DiscriminativeExamples,
    FrameExamples,
    Nnet3Examples,
    ShardChunks,
    ShardFrames,
    archives,
    chain_archives,
    discriminative_archives,
    shards,
)
from egsmith.torch.epochs import EpochDataset
from support import need

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:'set_vital' is deprecated"
)

# Each has a few minibatches in an epoch, from several buffers.
DATASETS = {
    "frames": (ShardFrames, ".", {"batch_size": 700, "buffer_size": 1400}),
    "chain chunks": (ShardChunks, ".", {"section": "chain", "batch_size": 4}),
    "nnet3 chunks": (ShardChunks, ".", {"section": "nnet3", "batch_size": 100}),
    "chain": (ChainExamples, "cegs", {"batch_size": 4, "buffer_size": 10}),
    "nnet2": (FrameExamples, "egs", {"batch_size": 700, "buffer_size": 1000}),
    "nnet3": (Nnet3Examples, "nnet3_egs", {"batch_size": 100, "buffer_size": 150}),
    "sequences": (DiscriminativeExamples, "degs", {"batch_size": 1, "buffer_size": 3}),
}
LOADERS = {
    "no workers": {},
    "workers": {"num_workers": 2},
    "persistent": {"num_workers": 2, "persistent_workers": True},
}


class Numbers(EpochDataset):
    """Of two workers, the first has one minibatch and the second has three."""

    def __init__(self, **options):
        super().__init__(options)

    def _batches(self, share):
        return (f"{share.epoch}.{share.index}.{n}" for n in range(len(self._batch_sizes(share))))

    def _batch_sizes(self, share):
        return [1] * (4 if share.count == 1 else 1 + 2 * share.index)


@pytest.fixture
def make(demo_output):
    def made(name, **options):
        kind, folder, defaults = DATASETS[name]
        return kind(demo_output / folder, **defaults | {"rank": 1, "world_size": 5} | options)

    return made


def stateful(dataset, **settings):
    need(importlib.util.find_spec("torchdata"), "needs torchdata: run `make torch`")
    from torchdata.stateful_dataloader import StatefulDataLoader

    return StatefulDataLoader(dataset, batch_size=None, **settings)


@contextlib.contextmanager
def worker_raises(kind, match):
    with pytest.raises(kind, match=match) as caught:
        yield
    # The error's frames hold the loader. Left to the garbage collector, it waits 5 s.
    traceback.clear_frames(caught.tb)
    del caught


def saved(source):
    """Its state, after a trip through a checkpoint."""
    file = io.BytesIO()
    torch.save(source.state_dict(), file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def loaded(target, state):
    target.load_state_dict(state)
    return target


def content(value):
    """The tensors and names of a minibatch, in a form that compares."""
    if isinstance(value, torch.Tensor):
        return value.shape, hash(value.numpy().tobytes())
    if isinstance(value, dict):
        return content(list(value.items()))
    if isinstance(value, list | tuple):
        return list(map(content, value))
    return value if isinstance(value, str) else None


def read(source):
    return list(map(content, source))


def read_and_save(source):
    """A pass, and the states after 0, 1, ... and all of its minibatches, and after its end."""
    iterator = iter(source)
    batches, states = [], [saved(source)]
    for batch in iterator:
        batches.append(content(batch))
        states.append(saved(source))
    return batches, [*states, saved(source)]


@pytest.mark.parametrize("equal_batches", [False, True])
@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_resumes_after_any_minibatch(make, name, equal_batches):
    data = make(name, equal_batches=equal_batches)
    fresh = copy.copy(data)
    data.set_epoch(1)
    batches, states = read_and_save(data)
    following = read(data)
    assert len(batches) >= 3
    assert following != batches
    for stop in {0, 1, len(batches) // 2 + 1, len(batches)}:
        resumed = loaded(copy.copy(fresh), states[stop])
        assert read(resumed) == batches[stop:]
    assert read(resumed) == following
    assert read(loaded(fresh, states[-1])) == following


@pytest.mark.parametrize("settings", LOADERS.values(), ids=LOADERS)
def test_torchdata_resumes_after_any_minibatch(settings):
    unbroken = stateful(Numbers(), **settings)
    list(unbroken)
    batches, states = read_and_save(unbroken)
    following = read(unbroken)
    assert [batch[0] for batch in batches + following] == list("11112222")
    for stop, state in enumerate(states):
        resumed = loaded(stateful(Numbers(), **settings), state)
        if stop <= len(batches):
            assert read(resumed) == batches[stop:]
        assert read(resumed) == following


@pytest.mark.parametrize("settings", LOADERS.values(), ids=LOADERS)
def test_torchdata_resumes_twice_in_an_epoch_and_obeys_set_epoch(settings):
    def at(epoch, state):
        loader = loaded(stateful(Numbers(), **settings), state)
        loader.dataset.set_epoch(epoch)
        return loader

    batches, states = read_and_save(at(5, {}))
    rest, later = read_and_save(once := at(5, states[1]))
    assert rest == batches[1:]
    assert read(once)[0] == "6.0.0"
    assert read(at(5, later[1])) == batches[2:]
    assert read(at(9, later[-1]))[0] == "9.0.0"
    # A script that sets its first epoch once does so again when it is restarted.
    assert read(at(5, saved(once)))[0] == "7.0.0"


def test_torchdata_resumes_from_sparse_snapshots_and_from_before_the_first_pass():
    settings = {"num_workers": 2, "snapshot_every_n_steps": 2}
    unbroken = stateful(Numbers(), **settings)
    first = saved(unbroken)
    batches, states = read_and_save(unbroken)
    assert read(loaded(stateful(Numbers(), **settings), first)) == batches
    # This loader has been used, as when training goes back to a checkpoint.
    assert read(loaded(unbroken, states[3])) == batches[3:]
    assert read(unbroken)[0] == "1.0.0"


@pytest.mark.parametrize("name", ["frames", "chain"])
def test_torchdata_resumes_a_rank_with_equal_batches(make, name):
    def loader():
        return stateful(make(name, world_size=2, equal_batches=True), **LOADERS["persistent"])

    batches, states = read_and_save(unbroken := loader())
    resumed = loaded(loader(), states[5])
    assert [read(resumed), read(resumed)] == [batches[5:], read(unbroken)]


def test_workers_that_had_ended_do_not_read_their_epoch_again(monkeypatch):
    unbroken = stateful(Numbers(), **LOADERS["persistent"])
    list(unbroken)
    made = torch.zeros(2).share_memory_()
    monkeypatch.setattr(Numbers, "_batches", lambda _, share: [made[share.epoch].fill_(1)])
    list(loaded(stateful(Numbers(), **LOADERS["persistent"]), saved(unbroken)))
    assert made.tolist() == [0, 1]


def test_a_fault_comes_after_the_minibatches_before_it(monkeypatch):
    def failing(self, share):
        yield "sound"
        raise DataError("damaged")

    monkeypatch.setattr(Numbers, "_batches", failing)
    batches = iter(stateful(Numbers(), num_workers=1))
    assert next(batches) == "sound"
    with worker_raises(DataError, match="damaged"):
        next(batches)
    assert list(batches) == []


@pytest.mark.parametrize(
    ("name", "owner", "builder", "calls"),
    [
        ("frames", shards, "load_features", 1),
        ("frames", shards, "_copy_windows", 1),
        ("chain", chain_archives, "stacked", 1),
        ("nnet3", archives, "merge_records", 1),
        ("nnet2", archives, "padded_labels", 2),
        ("sequences", discriminative_archives, "SequenceBatch", 2),
    ],
)
def test_skipped_minibatches_are_not_built(make, monkeypatch, name, owner, builder, calls):
    _, states = read_and_save(make(name))
    build, built = getattr(owner, builder), []
    monkeypatch.setattr(owner, builder, lambda *given: built.append(1) or build(*given))
    assert len(list(loaded(make(name), states[-3]))) == 1
    assert len(built) == calls


def stopped(data, minibatches=2):
    list(itertools.islice(DataLoader(data, batch_size=None), minibatches))
    return saved(data)


def test_a_plain_loader_without_workers_resumes_twice():
    once = loaded(Numbers(), state := stopped(Numbers()))
    assert saved(once) == state
    for twin in (copy.copy(once), pickle.loads(pickle.dumps(once))):
        assert list(twin) == ["0.0.2", "0.0.3"]
    twice = DataLoader(loaded(Numbers(), stopped(once, 1)), batch_size=None)
    assert [list(twice), next(iter(twice))] == [["0.0.3"], "1.0.0"]


@pytest.mark.parametrize(("epoch", "firsts"), [(0, ["0.0.2", "1.0.0"]), (3, ["3.0.0", "4.0.0"])])
def test_set_epoch_keeps_a_loaded_place_only_in_its_own_epoch(epoch, firsts):
    data = loaded(Numbers(), stopped(Numbers()))
    data.set_epoch(epoch)
    assert [next(iter(data)), next(iter(data))] == firsts


def test_a_state_has_the_epoch_that_was_set_for_the_next_pass():
    data = Numbers()
    next(open_pass := iter(data))
    data.set_epoch(7)
    resumed = loaded(Numbers(), saved(data))
    assert [list(resumed), list(resumed)] == [list(open_pass), list(data)]
    stopped(data)
    data.set_epoch(2)
    assert next(iter(loaded(Numbers(), saved(data)))) == "2.0.0"


def test_a_look_at_another_pass_does_not_lose_the_place():
    data = Numbers()
    training = iter(data)
    assert [next(training), next(iter(data)), next(training)] == ["0.0.0", "1.0.0", "0.0.1"]
    resumed = loaded(Numbers(), saved(data))
    assert [list(resumed), list(resumed)] == [list(training), list(data)]


@pytest.mark.parametrize("persistent", [False, True])
def test_plain_workers_resume_only_between_epochs(persistent):
    data, other = Numbers(), Numbers()
    loader = DataLoader(data, batch_size=None, num_workers=1, persistent_workers=persistent)
    list(other)
    data.load_state_dict(saved(other))
    assert list(loader) == list(other)
    with pytest.raises(OptionError, match=r"workers read this dataset.*StatefulDataLoader"):
        data.state_dict()
    data.load_state_dict(stopped(other))
    batches = iter(loader)
    with worker_raises(OptionError, match="finish that epoch with num_workers=0"):
        next(batches)
    assert list(batches) == []
    assert [list(data), list(loader)] == [["2.0.2", "2.0.3"], list(other)]


def test_a_worker_refuses_the_state_of_other_workers():
    state = saved(stateful(Numbers(), num_workers=2))
    with worker_raises(DataError, match="num_workers was 2 and is 1"):
        iter(loaded(stateful(Numbers(), num_workers=1), state))


def test_a_wrapper_must_begin_the_pass_at_once():
    class Wrapper(IterableDataset):
        data = Numbers()
        state_dict, load_state_dict = data.state_dict, data.load_state_dict

        def __iter__(self):
            yield from self.data

    with worker_raises(OptionError, match="not in a generator"):
        iter(stateful(Wrapper(), num_workers=1))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("nnet3", {"seed": 1, "shuffle": False}, "shuffle was True and is False; seed was 0 and"),
        ("nnet3", {"batch_size": 7}, "batch_size was 100 and is 7$"),
        ("nnet3", {"buffer_size": 7}, "buffer_size was 150 and is 7$"),
        ("nnet3", {"rank": 0, "world_size": 2}, "rank was 1 and is 0; world_size was 5 and is 2"),
        ("frames", {"equal_batches": True}, "equal_batches was False"),
        ("frames", {"part": "validation"}, "part was 'train' and is 'validation'"),
        ("nnet3 chunks", {"part": "validation"}, "part was 'train' and is 'validation'"),
        ("nnet3 chunks", {"section": "chain"}, "section was 'nnet3_egs' and is 'cegs'; digest"),
        ("chain chunks", {"frame_shifts": False}, "frame_shifts was True"),
        ("chain", {"frame_shifts": False}, "frame_shifts was True"),
        *[
            (name, {"left_context": np.int64(1)}, r"left_context was \w+ and is")
            for name in ("frames", "nnet3 chunks", "chain", "nnet2", "sequences")
        ],
    ],
)
def test_a_state_for_other_minibatches_is_refused(make, name, options, message):
    other = make(name, **options)
    with pytest.raises(DataError, match=message):
        other.load_state_dict(saved(make(name)))
    other.load_state_dict(saved(other))


def test_shards_may_move_but_not_hold_out_other_utterances(demo_output, tmp_path):
    state = saved(ShardFrames(demo_output))
    shutil.copytree(demo_output / "work", tmp_path / "work")
    ShardFrames(tmp_path).load_state_dict(state)
    holdout = Holdout.load(path := tmp_path / "work/egs/holdout.npz")
    dataclasses.replace(holdout, validation=holdout.validation[1:]).save(path)
    with pytest.raises(DataError, match="digest of the run was"):
        ShardFrames(tmp_path).load_state_dict(state)


def test_archives_may_move_but_not_change(demo_output, tmp_path):
    originals = sorted(demo_output.glob("degs/degs.*.ark"))
    state = saved(DiscriminativeExamples(originals))
    paths = [shutil.copy(path, tmp_path) for path in originals]
    DiscriminativeExamples(paths).load_state_dict(state)
    with pytest.raises(DataError, match=r"minibatches: dataset was 'Discrim\w+' and is 'Numbers'$"):
        Numbers().load_state_dict(state)
    with pytest.raises(DataError, match=f"number of archives was {len(paths)} and is 1"):
        DiscriminativeExamples(paths[0]).load_state_dict(state)
    whole = originals[0].read_bytes()
    for changed in (b"_" + whole[1:], whole + whole):
        (tmp_path / originals[0].name).write_bytes(changed)
        with pytest.raises(DataError, match="digest of the archives was"):
            DiscriminativeExamples(paths).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {"dataset_state": state}, "not the state of an egsmith dataset"),
        (lambda state: state | {"version": 2}, "has version 2, but this egsmith reads version 1"),
        (lambda state: state | {"epoch": None}, "damaged: epoch is None"),
        (lambda state: state | {"minibatches": -1}, "damaged: minibatches is -1"),
        (lambda state: state | {"minibatches": 5}, "minibatch 5 of epoch 0, but there are only 4"),
    ],
)
def test_a_bad_state_is_refused(change, message):
    with pytest.raises(DataError, match=message):
        list(loaded(Numbers(), change(stopped(Numbers()))))

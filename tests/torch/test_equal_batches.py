"""`equal_batches`: what is predicted, what is left out, and what is refused."""

import contextlib
import functools
import itertools
import pickle
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from chain_records import as_block, small_example, small_output
from egsmith.errors import DataError
from egsmith.examples.chain.example import ChainExample
from egsmith.examples.chain.merging import ChainMergeOptions, minibatches
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.examples.nnet3.example import Nnet3Example, NnetIo
from egsmith.io.tables import read_table
from egsmith.torch import (
    ChainExamples,
    DiscriminativeExamples,
    FrameBatch,
    FrameExamples,
    Nnet3Batch,
    Nnet3Examples,
    ShardFrames,
)
from egsmith.torch.equal_batches import divide_among_workers
from networks import write_examples
from nnet3_support import write_table
from ranks import run_ranks_script

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

SIZES = [3, 2, 70, 11]


def frame_archives(folder, sizes):
    return [write_examples(folder / f"{n}.ark", size, seed=n) for n, size in enumerate(sizes)]


def nnet3_archives(folder, sizes, widths=(2, 2, 2, 3, 3, 4)):
    rng = np.random.default_rng(0)

    def example():
        return Nnet3Example([NnetIo.from_features("input", rng.random((rng.choice(widths), 1)))])

    tables = [{f"e{i}": example() for i in range(size)} for size in sizes]
    return [write_table(folder / f"{n}.ark", NNET3_EXAMPLE, egs) for n, egs in enumerate(tables)]


def chain_archives(folder, sizes):
    """Two output names, two contexts, and in each archive some records that are merged."""
    rng = np.random.default_rng(0)

    def example():
        left = int(rng.integers(1, 3))
        features = NnetIo.from_features("input", rng.random((left + 9, 1)), first_time=-left)
        return ChainExample([features], [small_output(0, rng.choice(["output", "output", "b"]))])

    for n, size in enumerate(sizes):
        blocks = [as_block([example() for _ in range(size - size // 2)])]
        others = as_block([example() for _ in range(size // 2)])
        blocks += minibatches([others], ChainMergeOptions(minibatch_size="1:5"))
        (folder / f"{n}.ark").write_bytes(b"".join(block.data.tobytes() for block in blocks))
    return [folder / f"{n}.ark" for n in range(len(sizes))]


def discriminative_archives(folder, sizes, demo_output):
    records = read_table(f"ark:{demo_output}/degs/degs.1.ark", DISCRIMINATIVE_EXAMPLE)
    shortest = min((example for _, example in records), key=lambda example: example.num_frames)
    tables = [{f"e{i}": shortest for i in range(size)} for size in sizes]
    codec = DISCRIMINATIVE_EXAMPLE
    return [write_table(folder / f"{n}.ark", codec, egs) for n, egs in enumerate(tables)]


FROM_DEMO = [pytest.param(name, marks=pytest.mark.slow) for name in ("sequences", "shards")]


@pytest.fixture(params=["nnet2", "nnet3", "chain", *FROM_DEMO])
def dataset(request, tmp_path):
    if request.param == "nnet2":
        made = FrameExamples, frame_archives(tmp_path, SIZES)
    elif request.param == "nnet3":
        made = Nnet3Examples, nnet3_archives(tmp_path, SIZES)
    elif request.param == "chain":
        made = functools.partial(ChainExamples, left_context=1), chain_archives(tmp_path, SIZES)
    else:
        output = request.getfixturevalue("demo_output")
        if request.param == "shards":
            return functools.partial(ShardFrames, output, "validation", batch_size=300)
        made = DiscriminativeExamples, discriminative_archives(tmp_path, SIZES, output)
    return functools.partial(*made, batch_size=4)


def examples(batch):
    """Something by which to tell each example from the others."""
    if isinstance(batch, FrameBatch | Nnet3Batch):
        inputs = batch.inputs if isinstance(batch, FrameBatch) else batch.features["input"]
        return [each.tobytes() for each in inputs.numpy()]
    return batch.names


@contextlib.contextmanager
def as_worker(worker, workers):
    """Real workers, which other tests use, are slow to start."""
    with pytest.MonkeyPatch.context() as patch:
        info = SimpleNamespace(id=worker, num_workers=workers, seed=worker)
        for module in ("epochs", "epoch_counter"):
            patch.setattr(f"egsmith.torch.{module}.get_worker_info", lambda: info)
        yield


def epoch_of(dataset, workers=1):
    """The examples of each of a rank's minibatches."""
    found = []
    for worker in range(workers):
        with as_worker(worker, workers):
            found += map(examples, dataset)
    return found


def all_ranks(dataset, ranks, epoch=0, **options):
    parts = [
        dataset(rank=rank, world_size=ranks, equal_batches=True, **options) for rank in range(ranks)
    ]
    for part in parts:
        part.set_epoch(epoch)
    return parts


@pytest.mark.parametrize("equal_batches", [True, False])
@pytest.mark.parametrize("order", [{"shuffle": False}, {"buffer_size": 7}, {}])
def test_the_predicted_sizes_are_the_yielded_ones(dataset, order, equal_batches):
    whole = Counter(itertools.chain(*epoch_of(dataset())))
    for epoch, (ranks, workers) in enumerate([(1, 1), (2, 1), (3, 2), (5, 3)]):
        data = dataset(rank=0, world_size=ranks, equal_batches=equal_batches, **order)
        seen = Counter()
        for rank, worker in itertools.product(range(ranks), range(workers)):
            share = data._share(epoch, rank, worker, workers)
            batches = list(map(examples, data._batches(share)))
            assert data._batch_sizes(share) == list(map(len, batches))
            seen.update(itertools.chain(*batches))
        assert seen == whole


def test_ranks_are_equal_and_left_out_is_what_is_missing(dataset):
    whole = Counter(itertools.chain(*epoch_of(dataset())))
    for epoch, (ranks, workers) in enumerate([(2, 1), (3, 1), (2, 3), (4, 2)]):
        parts = all_ranks(dataset, ranks, epoch)
        epochs = [epoch_of(part, workers) for part in parts]
        assert len(set(map(len, epochs))) == 1
        seen = Counter(example for batches in epochs for batch in batches for example in batch)
        assert seen <= whole
        (left_out,) = {part.left_out(workers) for part in parts}
        assert (left_out.examples, left_out.total_examples) == (
            (whole - seen).total(),
            whole.total(),
        )
        if workers == 1:
            shares = [parts[0]._share(epoch, rank, 0, 1) for rank in range(ranks)]
            made = sum(len(list(parts[0]._batches(share))) for share in shares)
            assert left_out.minibatches == made - ranks * len(epochs[0])
    assert dataset(rank=0, world_size=3).left_out(2) == (0, 0, whole.total())


def test_ranks_may_differ_in_seeds_and_workers(dataset):
    whole = Counter(itertools.chain(*epoch_of(dataset())))
    for epoch in range(3):
        alike = all_ranks(dataset, 3, epoch)
        parts = [all_ranks(dataset, 3, epoch, seed=rank)[rank] for rank in range(3)]
        epochs = list(map(epoch_of, parts, (1, 2, 5)))
        assert set(map(len, epochs)) == {len(epoch_of(alike[0]))}
        seen = Counter(example for batches in epochs for batch in batches for example in batch)
        assert seen <= whole
        assert (whole - seen).total() <= alike[0].left_out().examples + 0.02 * whole.total() + 4


@pytest.mark.parametrize(
    ("two", "expected"),
    [
        ([[50, 50, 1], [50, 49]], [2, 2]),
        ([[50, 25, 25], [50, 25, 25]], [4]),
        ([[50, 50], [100]], [4]),
    ],
    ids=["little is lost", "much would be lost", "too few minibatches"],
)
def test_fewer_workers_are_active_only_if_need_be(two, expected):
    assert divide_among_workers({1: [[50] * 4], 2: two}.get, 2, 4)[1] == expected


def test_one_rank_loses_nothing_and_keeps_its_order(dataset):
    assert epoch_of(dataset(equal_batches=True)) == epoch_of(dataset())


def test_shards_halve_a_minibatch_before_they_leave_a_frame_out(demo_output):
    dataset = functools.partial(ShardFrames, demo_output, "validation")
    frames = dataset().num_frames
    ranks = next(count for count in range(2, frames) if frames % count)
    sizes = set()
    for part in all_ranks(dataset, ranks, batch_size=frames // ranks):
        found = [len(batch.inputs) for batch in part]
        assert found == part._sizes(0, part._options.rank, 1)[0]
        assert (len(found), part.left_out()) == (2, (0, 0, frames))
        sizes.add(found[0])
    assert sizes == {frames // ranks, frames // ranks // 2}
    parts = all_ranks(dataset, ranks, batch_size=1)
    assert [len(list(part)) for part in parts] == [frames // ranks] * ranks
    assert parts[0].left_out() == (frames % ranks, frames % ranks, frames)


@pytest.mark.parametrize("sizes", [[10, 1000], [1000] + [10] * 20])
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_very_unequal_archives_lose_less_than_a_minibatch_a_rank(tmp_path, sizes, ranks):
    archives = frame_archives(tmp_path, sizes)
    data = FrameExamples(archives, batch_size=16, rank=0, world_size=ranks, equal_batches=True)
    for epoch in range(10):
        data.set_epoch(epoch)
        assert data.left_out().examples <= 16 * (ranks - 1)


def test_many_structures_lose_no_more(tmp_path):
    archives = nnet3_archives(tmp_path, [10, 1000], widths=range(1, 40))
    data = Nnet3Examples(archives, batch_size=16, rank=0, world_size=3, equal_batches=True)
    for epoch in range(10):
        data.set_epoch(epoch)
        assert data.left_out().minibatches <= 4


def test_what_is_left_out_changes_with_the_epoch(tmp_path):
    dataset = functools.partial(FrameExamples, frame_archives(tmp_path, [3, 97]), batch_size=5)
    whole, missing = set(itertools.chain(*epoch_of(dataset()))), []
    for epoch in range(8):
        batches = itertools.chain(*map(epoch_of, all_ranks(dataset, 4, epoch)))
        missing.append(frozenset(whole.difference(*batches)))
    losses = list(filter(None, missing))
    assert len(set(losses)) == len(losses) >= 4
    assert not frozenset.intersection(*losses)


def test_fewer_minibatches_than_ranks_are_divided(tmp_path):
    dataset = functools.partial(FrameExamples, frame_archives(tmp_path, [1, 60]), batch_size=64)
    for epoch in range(3):
        assert [len(epoch_of(part)) for part in all_ranks(dataset, 5, epoch)] == [1] * 5


def test_archives_are_counted_once_and_only_if_asked(tmp_path):
    write_examples(tmp_path / "egs", 48)
    log = tmp_path / "log"
    log.touch()
    command = f"ark:echo >>{log}; cat {tmp_path}/egs |"
    plain = FrameExamples(command, rank=0, world_size=2)
    assert len(log.read_text()) == 0
    list(plain)
    assert len(log.read_text()) == 1
    data = FrameExamples(command, batch_size=4, rank=0, world_size=2, equal_batches=True)
    assert len(log.read_text()) == 2
    data = pickle.loads(pickle.dumps(data))
    for epoch in range(2):
        data.set_epoch(epoch)
        data.left_out(2)
        assert len(list(DataLoader(data, batch_size=None, num_workers=2))) == 6
    assert len(log.read_text()) == 2 + 2 * 2


def test_the_counts_take_a_byte_a_record_at_most(tmp_path):
    def size(count, widths):
        archives = nnet3_archives(tmp_path, [count], widths)
        return len(pickle.dumps(Nnet3Examples(archives, equal_batches=True)._record_counts))

    assert size(1100, [1, 2, 3]) - size(100, [1, 2, 3]) < 1020
    assert size(1100, [1]) - size(100, [1]) < 20


def test_an_epoch_that_would_be_empty_is_an_error_on_every_rank(tmp_path):
    dataset = functools.partial(FrameExamples, frame_archives(tmp_path, [2]))
    for part in all_ranks(dataset, 3):
        assert part.left_out() == (2, 2, 2)
        with pytest.raises(DataError, match=r"epoch empty: .* for 3 ranks"):
            list(part)
    # Some workers may have nothing, if others have.
    assert [len(epoch_of(part, 3)) for part in all_ranks(dataset, 2)] == [1, 1]


@pytest.mark.parametrize("count", [0, 19, 21])
def test_a_file_of_another_size_stops_every_rank_at_once(tmp_path, count):
    dataset = functools.partial(FrameExamples, frame_archives(tmp_path, [20, 20]), batch_size=4)
    parts = all_ranks(dataset, 2)
    write_examples(tmp_path / "1.ark", count)
    for part in parts:
        with pytest.raises(DataError, match=r"1\.ark: has changed since its 20 records were"):
            next(iter(part))
        with pytest.raises(DataError, match="has changed"):
            part.left_out()


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize(("count", "seed"), [(5, 0), (16, 0), (18, 0), (17, 1)])
def test_any_other_change_is_found_by_reading(tmp_path, count, seed, shuffle):
    write_examples(tmp_path / "egs", 17)
    dataset = functools.partial(FrameExamples, f"ark:cat {tmp_path}/egs |", batch_size=4)
    parts = all_ranks(dataset, 2, shuffle=shuffle)
    write_examples(tmp_path / "egs", count, seed=seed)
    for part in parts:
        with pytest.raises(DataError, match="has changed since its 17 records were counted"):
            list(part)


@pytest.mark.slow
def test_two_ranks_with_unequal_archives_train_without_join(tmp_path):
    for name, seeds in (("small", range(3)), ("large", range(3, 100))):
        (tmp_path / name).write_bytes(as_block(map(small_example, seeds)).data)
    run_ranks_script(Path(__file__).with_name("two_equal_ranks.py"), tmp_path)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert torch.equal(first["weights"], second["weights"])
    assert first["left_out"] == second["left_out"]
    assert any(first["left_out"])
    for ours, theirs, lost in zip(first["steps"], second["steps"], first["left_out"], strict=True):
        names = list(itertools.chain(*ours, *theirs))
        assert len(ours) == len(theirs)
        assert len(names) == len(set(names)) == 100 - lost >= 90

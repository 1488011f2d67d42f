"""How `ShardChunks` shares an epoch out, and the minibatches that it forms."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from chunk_runs import chain_chunks, chain_run, keys_of, nnet3_run
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.examples.chain.normalization import NO_PATH
from egsmith.products.chain.options import FILES
from egsmith.products.chain.supervising import ChunkSupervisor
from egsmith.shards.skips import read_skips
from egsmith.torch.chain_loss import ChainLoss
from egsmith.torch.chunk_buffer import none_empty
from egsmith.torch.chunks import ShardChunks
from experiments import copy_demo

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return chain_run(tmp_path_factory.mktemp("chunks"), {"frames-per-eg": "60,45,51"})


@pytest.fixture(scope="module")
def lossy(tmp_path_factory):
    """A phone model of half the corpus lacks n-grams of the other half."""
    folder = tmp_path_factory.mktemp("lossy")
    root = copy_demo(folder / "experiment")
    (root / "exp/chain_tree/ali.2.gz").unlink()
    (root / "exp/chain_tree/num_jobs").write_text("1\n")
    inputs = {"chain-graphs": None, "chain-tree": "exp/chain_tree"}
    return chain_run(folder, {"max-lost": 1, "num-utts-subset": 0}, inputs, root, max_skipped=1)


def on_ranks(output, ranks, epoch=0, **options):
    datasets = [ShardChunks(output, rank=r, world_size=ranks, **options) for r in range(ranks)]
    for dataset in datasets:
        dataset.set_epoch(epoch)
    return datasets


def contents(batches):
    return {key: inputs["input"].tobytes() for key, (inputs, *_) in chain_chunks(batches).items()}


@pytest.mark.parametrize(
    ("ranks", "workers", "start"),
    [(5, 0, None), (2, 2, "fork"), pytest.param(1, 1, "spawn", marks=pytest.mark.slow)],
)
def test_all_workers_together_yield_the_same_chunks_once(output, ranks, workers, start):
    (whole,) = on_ranks(output, 1, epoch=2)
    copies = pickle.loads(pickle.dumps(on_ranks(output, ranks, epoch=2, batch_size=30)))
    loaders = [
        DataLoader(each, batch_size=None, num_workers=workers, multiprocessing_context=start)
        for each in copies
    ]
    assert contents(itertools.chain(*loaders)) == contents(whole)


@pytest.mark.parametrize("equal_batches", [False, True])
def test_ranks_with_other_seeds_share_the_utterances_out(output, equal_batches):
    def utterances(batches):
        return {key.rpartition("-")[0] for batch in batches for key in keys_of(batch)}

    options = {"world_size": 2, "batch_size": 4, "equal_batches": equal_batches}
    ranks = [ShardChunks(output, rank=rank, seed=rank + 1, **options) for rank in range(2)]
    for dataset in ranks:
        dataset.set_epoch(1)
    first, second = list(ranks[0]), list(DataLoader(ranks[1], batch_size=None, num_workers=2))
    assert utterances(first).isdisjoint(utterances(second))
    assert len(utterances(first + second)) >= len(utterances(ShardChunks(output))) - equal_batches
    assert len(first) == len(second) or not equal_batches


def test_a_pass_cuts_anew_without_set_epoch(output):
    dataset = ShardChunks(output, part="validation")
    passes = [contents(dataset) for _ in range(2)]
    assert passes[0] != passes[1] == contents(*on_ranks(output, 1, 1, part="validation"))


def test_more_ranks_than_utterances(output):
    ranks = on_ranks(output, 30, part="validation")
    assert contents(itertools.chain(*ranks)) == contents(ShardChunks(output, part="validation"))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("buffer_size", [1, 150, 10**30])
def test_only_the_last_minibatch_of_each_shape_is_partial(output, buffer_size, shuffle):
    batches = list(ShardChunks(output, batch_size=8, buffer_size=buffer_size, shuffle=shuffle))
    partial = [batch.features["input"].shape[1] for batch in batches if len(batch.names) != 8]
    assert len(partial) == len(set(partial)) <= 3
    assert all(len(batch.names) == 8 for batch in batches[: -len(partial)])
    utterances = [{key.rpartition("-")[0] for key in keys_of(batch)} for batch in batches]
    assert (np.mean(list(map(len, utterances))) > 6) == shuffle


def test_many_shapes_do_not_overfill_the_buffer(tmp_path, monkeypatch):
    output = nnet3_run(tmp_path, {"frames-per-eg": -1})
    dataset, read, yielded = ShardChunks(output, batch_size=2, buffer_size=20), [], 0
    cut = dataset._stored.cut
    monkeypatch.setattr(dataset._stored, "cut", lambda *given: read.append(1) or cut(*given))
    for batch in dataset:
        assert len(read) - yielded <= 20
        yielded += len(batch.features["input"])
    assert yielded == len(read) > 100


@pytest.mark.parametrize(
    "section",
    [
        {"frames-per-eg": "40,25,50,33", "left-context-initial": 0, "right-context-final": 9},
        {"frames-per-eg": "12,9", "num-frames-overlap": 11, "frame-subsampling-factor": 3},
    ],
)
def test_the_sizes_are_known_beforehand_and_evened_out(tmp_path, section):
    output = nnet3_run(tmp_path, section)
    for epoch in (0, 1):
        options = {"batch_size": 50, "buffer_size": 500}
        ranks = on_ranks(output, 3, epoch, **options)
        sizes = [[len(batch.features["input"]) for batch in each] for each in ranks]
        assert sizes == [ranks[0]._sizes(epoch, rank, 1)[0] for rank in range(3)]
        ranks = on_ranks(output, 3, epoch, equal_batches=True, **options)
        kept = [[len(batch.features["input"]) for batch in each] for each in ranks]
        assert set(map(len, kept)) == {min(map(len, sizes))}
        left_out = ranks[0].left_out()
        assert left_out.total_examples == sum(map(sum, sizes))
        assert left_out.examples == left_out.total_examples - sum(map(sum, kept))


def test_dropped_chunks_are_those_of_the_recipe_and_are_warned_of(lossy, caplog):
    dropped = {skip.utterance for skip in read_skips(lossy / FILES.later_skips)}
    kept = chain_chunks(ShardChunks(lossy, batch_size=1))
    assert dropped.isdisjoint(kept)
    total = len(dropped) + len(kept)
    said = (
        f"epoch 0 drops {len(dropped)} of this worker's {total} chunks ({NO_PATH}: {len(dropped)})"
    )
    assert said in caplog.text


@pytest.mark.parametrize(("batch_size", "least_weight"), [(1, 0), (2, 0), (4, 1)])
def test_ranks_keep_step_although_chunks_are_dropped(lossy, batch_size, least_weight):
    ranks = on_ranks(lossy, 2, equal_batches=True, batch_size=batch_size)
    promised = min(len(ranks[0]._sizes(0, rank, 1)[0]) for rank in range(2))
    weighted = Counter()
    for dataset in ranks:
        batches = list(dataset)
        assert len(batches) == promised
        for batch in batches:
            assert batch.names
            for n, supervision in enumerate(batch.supervisions["output"]):
                assert bool(batch.deriv_weights["output"][n].any()) == bool(supervision.weight)
                weighted[batch.names[n]] += supervision.weight
    assert max(weighted.values()) == 1
    assert min(weighted.values()) == least_weight


def test_a_repeated_chunk_has_no_gradient(lossy):
    dataset = ShardChunks(lossy, equal_batches=True, batch_size=1)
    *_, batch = dataset
    assert batch.names[0].endswith("repeated with the weight 0")
    outputs = torch.ones(*batch.deriv_weights["output"].shape, dataset.num_pdfs, requires_grad=True)
    loss = ChainLoss(dataset.den_graph, apply_deriv_weights=False, reduction="mean")(outputs, batch)
    loss.backward()
    assert loss == 0
    assert not outputs.grad.any()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([[], [1, 2, 3], [4]], [[1, 3], [2], [4]]),
        ([[1], [], [2, 3]], [[1], [2], [3]]),
        ([[1], [2, 3], [], []], [[1], [2], [3], [-2]]),
    ],
)
def test_an_empty_minibatch_is_made_up_for(given, expected):
    assert list(none_empty(given, lambda chunk: -chunk)) == expected


def test_a_worker_that_loses_everything_cannot_keep_step(output, monkeypatch, caplog):
    def fail(*_):
        raise UnusableUtteranceError("has too many phones", "no supervision")

    monkeypatch.setattr(ChunkSupervisor, "supervise", fail)
    total = ShardChunks(output).left_out().total_examples
    with pytest.raises(DataError, match="every chunk of a worker's share was dropped"):
        list(ShardChunks(output, equal_batches=True))
    assert f"drops {total} of this worker's {total} chunks (no supervision: {total})" in caplog.text

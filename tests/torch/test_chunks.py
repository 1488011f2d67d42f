"""What `ShardChunks` yields. The recipe's archives are tested against Kaldi's programs."""

from collections import Counter

import numpy as np
import pytest

from chain_runs import examples_in
from chunk_runs import IVECTORS, chain_chunks, chain_run, nnet3_run
from egsmith.examples.chain.lengths import fits
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.matrices import VECTOR
from egsmith.shards.catalog import Catalog
from egsmith.torch import Nnet3Examples
from egsmith.torch.chain_archives import ChainExamples
from egsmith.torch.chunks import ShardChunks
from nnet3_support import soft_labels, write_table
from support import DEMO

pytestmark = pytest.mark.kernels

LINES = (DEMO / "data/train/utt2num_frames").read_text().splitlines()
FRAMES = {key: int(frames) for key, frames in map(str.split, LINES)}
EDGES = {"left-context-initial": 0, "right-context-final": 1}
CHAINS = {
    "plain": ({}, {}),
    "unconstrained": ({"constrained": False, "lattice-lm-scale": 0.5}, IVECTORS),
    "overlapping": ({"frames-overlap-per-eg": 30, "online-cmvn": True, **EDGES}, IVECTORS),
    "pruned": ({"lattice-prune-beam": 0, "left-tolerance": 1, "right-tolerance": 2}, {}),
    "short": ({"frames-per-eg": "200,170", "keep-short": True}, {}),
    "whole": ({"frames-per-eg": -1}, {}),
}


def check_chain_archives(output, part, pattern):
    examples = examples_in(output, pattern)
    chunks = chain_chunks(ShardChunks(output, part=part))
    assert chunks.keys() == examples.keys()
    for key, (inputs, supervision, weights, indexes) in chunks.items():
        example = examples[key]
        assert list(indexes) == [io.name for io in (*example.inputs, *example.outputs)]
        assert all(indexes[name] == example[name].indexes.tolist() for name in indexes)
        assert all(np.array_equal(inputs[io.name], io.to_dense()) for io in example.inputs)
        assert supervision == example["output"].supervision
        assert np.array_equal(weights, example["output"].deriv_weights)
    return chunks


@pytest.mark.parametrize("case", CHAINS)
def test_epoch_0_holds_the_chain_archives(tmp_path, case):
    output = chain_run(tmp_path, *CHAINS[case], seed=5)
    check_chain_archives(output, "train", "cegs.*.ark")
    check_chain_archives(output, "validation", "valid_diagnostic.cegs")


def test_given_derivative_weights_are_applied(tmp_path):
    rng = np.random.default_rng(0)
    given = {key: rng.random(-(-frames // 3), np.float32) for key, frames in FRAMES.items()}
    write_table(tmp_path / "weights.ark", VECTOR, given)
    output = chain_run(tmp_path, inputs={"deriv-weights": tmp_path / "weights.ark"})
    chunks = check_chain_archives(output, "train", "cegs.*.ark")
    assert all(weights.max() < 1 for _, _, weights, _ in chunks.values())


def nnet3_examples(batches):
    """Without the padding of the labels, which depends on the rest of the minibatch."""
    examples = Counter()
    for batch in batches:
        indexes = [(name, rows.numpy().tobytes()) for name, rows in batch.indexes.items()]
        pdfs, weights = (each.numpy() for each in batch.labels["output"])
        for n, used in enumerate(weights != 0):
            inputs = [(name, each[n].numpy().tobytes()) for name, each in batch.features.items()]
            labels = (np.nonzero(used)[0], pdfs[n][used], weights[n][used])
            examples[*indexes, *inputs, *(each.tobytes() for each in labels)] += 1
    return examples


@pytest.mark.parametrize(
    ("section", "label_step"),
    [
        ({}, None),
        ({"frames-per-eg": "40,25,50", "num-frames-overlap": 15, **EDGES}, 1),
        ({"frames-per-eg": 20, "frame-subsampling-factor": 3}, None),
        ({"frames-per-eg": 20, "frame-subsampling-factor": 3, "num-frames-overlap": 14}, 3),
        ({"frames-per-eg": -1, "frame-subsampling-factor": 3, "online-cmvn": True}, 1),
    ],
)
def test_epoch_0_holds_the_nnet3_archives(tmp_path, section, label_step):
    inputs = dict(IVECTORS)
    if label_step:
        rng, table = np.random.default_rng(0), {}
        for number, (key, frames) in enumerate(FRAMES.items()):
            # Some are a frame short, and some a frame long.
            labels = soft_labels(rng, -(-frames // label_step) + number % 3 - 1)
            table[key] = Posteriors(labels.bounds, labels.labels % 7, labels.weights)
        write_table(tmp_path / "posteriors.ark", POSTERIORS, table)
        inputs["posteriors"] = tmp_path / "posteriors.ark"
    output = nnet3_run(tmp_path, section, inputs)
    for part, pattern in (("train", "egs.*.ark"), ("validation", "valid_diagnostic.egs")):
        ours = nnet3_examples(ShardChunks(output, part=part))
        archives = sorted((output / "nnet3_egs").glob(pattern))
        assert ours == nnet3_examples(Nnet3Examples(archives))
        assert ours


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    section = {"frames-per-eg": "60,45,48,51", "left-tolerance": 1, "right-tolerance": 1}
    return chain_run(tmp_path_factory.mktemp("chunks"), section, IVECTORS)


def in_epoch(dataset, epoch):
    dataset.set_epoch(epoch)
    return chain_chunks(dataset)


def test_attributes(output):
    chunks = ShardChunks(output, "chain", right_context=40)
    batch = next(iter(chunks))
    assert (chunks.left_context, chunks.right_context, chunks.frame_subsampling_factor) == (
        7,
        40,
        3,
    )
    frames = batch.deriv_weights["output"].shape[1]
    assert batch.features["input"].shape == (64, 7 + 3 * frames + 40, chunks.input_dim)
    assert batch.features["ivector"].shape == (64, 1, chunks.ivector_dim)
    assert batch.supervisions["output"][0].label_dim == chunks.num_pdfs
    for name in ("den.fst", "tree", "0.trans_mdl"):
        expected = (DEMO / "exp/chain" / name).read_bytes()
        assert chunks.den_graph.with_name(name).read_bytes() == expected
    assert chunks.den_graph.name == "den.fst"


@pytest.mark.parametrize(("epoch", "offset"), [(1, -1), (2, 1), (3, 0)])
def test_later_epochs_have_other_chunks_of_real_frames(output, epoch, offset):
    dataset = ShardChunks(output, left_context=200, right_context=0)
    first, later = in_epoch(dataset, 0), in_epoch(dataset, epoch)
    same = first.keys() & later.keys()
    assert 0.1 * len(first) < len(same) < 0.8 * len(first)
    assert sum((first[key][0]["ivector"] != later[key][0]["ivector"]).any() for key in same) > 10
    alike = [key for key in same if len(first[key][2]) == len(later[key][2])]
    assert alike
    assert all(first[key][1] == later[key][1] for key in alike)

    with Catalog(output / "work/cegs") as catalog:
        numbers = {catalog.key(number): number for number in range(len(catalog))}
        for key, (inputs, supervision, weights, _) in later.items():
            name, _, start = key.rpartition("-")
            start, size = int(start), 3 * len(weights)
            features = np.pad(catalog.features(numbers[name]), ((201, 3), (0, 0)), "edge")
            assert np.array_equal(inputs["input"], features[1 + start + offset :][: 200 + size])
            period = catalog.plan.ivector_period
            inside = catalog.ivectors(numbers[name])[start // period : (start + size) // period + 1]
            assert (inside == inputs["ivector"]).all(axis=1).any()
            assert fits(supervision)


def test_a_later_epoch_has_the_graphs_of_its_own_frames(output, tmp_path):
    """Wherever it cuts as the recipe does with another seed."""
    section = {"frames-per-eg": "60,45,48,51", "left-tolerance": 1, "right-tolerance": 1}
    other = examples_in(chain_run(tmp_path, section, seed=1))
    dataset = ShardChunks(output)
    first, later = in_epoch(dataset, 0), in_epoch(dataset, 7)
    new = [key for key in other.keys() & later.keys() if key not in first]
    pairs = [(later[key][1], other[key]["output"].supervision) for key in new]
    pairs = [(a, b) for a, b in pairs if a.num_frames == b.num_frames]
    assert len(pairs) > 10
    assert all(ours == theirs for ours, theirs in pairs)


@pytest.mark.parametrize("epoch", [1, 2])
def test_without_shuffling_only_the_frame_shift_changes(output, epoch):
    options = {"left_context": 6, "right_context": 4, "shuffle": False}
    ours = in_epoch(ShardChunks(output, **options), epoch)
    theirs = in_epoch(ChainExamples(sorted(output.glob("cegs/*.ark")), **options), epoch)
    assert ours.keys() == theirs.keys()
    assert all(np.array_equal(ours[key][0]["input"], theirs[key][0]["input"]) for key in ours)
    assert all(ours[key][3] == theirs[key][3] for key in ours)

    fixed = ShardChunks(output, shuffle=False, frame_shifts=False)
    first, later = in_epoch(fixed, 0), in_epoch(fixed, epoch)
    assert list(first) == list(later)
    assert all(np.array_equal(first[key][0]["input"], later[key][0]["input"]) for key in first)


def test_the_seed_decides_the_later_cuts(output):
    first, again, other = (list(in_epoch(ShardChunks(output, seed=s), 1)) for s in (1, 1, 2))
    assert first == again
    assert set(first) != set(other)

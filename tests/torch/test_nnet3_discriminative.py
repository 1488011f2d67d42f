"""`DiscriminativeExamples` and `SequenceLoss` on nnet3 discriminative examples."""

import itertools
import re
import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from discriminative_records import (
    demo_transitions,
    get_egs_arguments,
    kaldis_examples,
    read_examples,
    small_example,
    small_output,
    write_examples,
)
from egsmith.errors import DataError, OptionError
from egsmith.lattice.compact import without_acoustic_costs
from egsmith.lattice.options import PosteriorOptions
from egsmith.torch import DiscriminativeExamples, Nnet3Model, Nnet3SequenceBatch, SequenceLoss
from nnet3_networks import network, spliced, write_network
from random_lattices import MODEL, brute_force
from support import DEMO, egsmith

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

PDFS = 160
EVEN = np.ones(PDFS)
SETTINGS = [
    {"criterion": "smbr"},
    {"criterion": "smbr", "one_silence_class": True},
    {"criterion": "mpfe"},
    {"criterion": "mmi"},
    {"criterion": "mmi", "boost": 0.2, "drop_frames": True},
]


def merge(source, target, size):
    flag = f"--minibatch-size=1:{size}"
    egsmith("nnet3-discriminative-merge-egs", flag, f"ark:{source}", f"ark:{target}")
    return target


def seeds(batch):
    return batch.features["ivector"][:, 0, 0].int().tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """41 examples of two widths, in two archives of which the second is merged."""
    folder = tmp_path_factory.mktemp("degs")
    examples = [small_example(seed, frames=4 + seed % 2) for seed in range(41)]
    write_examples(folder / "degs.1.ark", examples[:24])
    merge(write_examples(folder / "single", examples[24:]), folder / "degs.2.ark", 2)
    (folder / "info").mkdir()
    (folder / "info/num_archives").write_text("2\n")
    return folder


def test_a_minibatch_has_each_examples_own_inputs_and_weights(folder):
    batches = list(DiscriminativeExamples(folder, batch_size=5, left_context=1, right_context=0))
    assert sorted(seed for batch in batches for seed in seeds(batch)) == list(range(41))
    for batch in batches:
        alignments = np.concatenate([each.alignment for each in batch.supervisions["output"]])
        assert len(batch.names) == len(seeds(batch)) <= 5
        for row, seed in enumerate(seeds(batch)):
            example = small_example(seed, frames=4 + seed % 2)
            output = example["output"]
            assert np.array_equal(batch.features["input"][row], example["input"].matrix[1:-1])
            assert np.array_equal(batch.indexes["input"], example["input"].indexes[1:-1])
            assert np.array_equal(batch.indexes["output"], output.indexes)
            assert np.array_equal(batch.deriv_weights["output"][row], output.deriv_weights)
            own = alignments.reshape(len(batch.names), -1)[row]
            assert np.array_equal(own, output.supervision.alignment)
    with pytest.raises(DataError, match=r"degs\.1\.ark: example eg0: has a context of 2 and 1"):
        list(DiscriminativeExamples(folder, left_context=3, shuffle=False))


def test_frame_shifts_move_the_window_only_if_asked(folder):
    def first_values(**settings):
        examples = DiscriminativeExamples(
            folder, left_context=1, right_context=0, shuffle=False, **settings
        )
        return [next(iter(examples)).features["input"][0, 0, 0].item() for _ in range(3)]

    assert (first_values(), first_values(frame_shifts=True)) == ([2, 2, 2], [2, 0, 4])


def test_text_and_commands_are_told_apart_as_they_are_read(folder, tmp_path):
    archive, text = folder / "degs.1.ark", tmp_path / "text"
    egsmith("nnet3-discriminative-copy-egs", f"ark:{archive}", f"ark,t:{text}")
    for source in (text, f"ark:cat {archive} |"):
        batches = DiscriminativeExamples(source)
        assert sorted(seed for batch in batches for seed in seeds(batch)) == list(range(24))


@pytest.mark.parametrize("equal_batches", [False, True])
def test_ranks_and_workers_share_an_epoch(folder, equal_batches):
    datasets = [
        DiscriminativeExamples(folder, rank=rank, world_size=3, equal_batches=equal_batches)
        for rank in range(3)
    ]
    shares = [list(DataLoader(datasets[0], batch_size=None, num_workers=2 * (not equal_batches)))]
    shares += map(list, datasets[1:])
    assert isinstance(shares[0][0], Nnet3SequenceBatch)
    seen = [seed for share in shares for batch in share for seed in seeds(batch)]
    assert len(seen) == len(set(seen)) == 41 - datasets[1].left_out().examples
    assert not equal_batches or len(set(map(len, shares))) == 1
    with pytest.raises(OptionError, match="batch_size=None"):
        next(iter(DataLoader(datasets[0], batch_size=2)))


def test_a_pass_is_resumed_where_it_stopped(folder):
    examples, resumed = (DiscriminativeExamples(folder, buffer_size=7) for _ in range(2))
    batches = iter(examples)
    assert len(list(itertools.islice(batches, 7))) == 7
    state = examples.state_dict()
    resumed.load_state_dict(state)
    assert list(map(seeds, resumed)) == list(map(seeds, batches)) != []
    with pytest.raises(DataError, match="frame_shifts was"):
        DiscriminativeExamples(folder, buffer_size=7, frame_shifts=True).load_state_dict(state)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_loss_and_its_gradient_are_those_of_all_paths(tmp_path, settings):
    outputs = [small_output(seed, "other", weight=0.5 * (1 + seed // 2)) for seed in range(4)]
    examples = [small_example(n, small_output(9), output) for n, output in enumerate(outputs)]
    merged = merge(write_examples(tmp_path / "two", examples[:2]), tmp_path / "merged", 2)
    rest = write_examples(tmp_path / "rest", examples[2:])
    (batch,) = DiscriminativeExamples(f"ark:cat {merged} {rest} |", shuffle=False)
    assert [each.num_sequences for each in batch.supervisions["other"]] == [2, 1, 1]
    rng = np.random.default_rng(0)
    priors, values = rng.dirichlet(5 * EVEN), rng.normal(size=(4, 4, PDFS))
    options = PosteriorOptions(acoustic_scale=0.7, silence_phones=(1,), **settings)
    objective, gradients, first = 0, [], 0
    for each in batch.supervisions["other"]:
        scores = values[first : first + each.num_sequences].reshape(-1, PDFS) - np.log(priors)
        lattice = without_acoustic_costs(each.lattice)
        derivative, own = brute_force(lattice, each.alignment, demo_transitions(), options, scores)
        objective += each.weight * own
        gradients.append(-0.7 * each.weight * derivative)
        first += each.num_sequences
    gradient = np.concatenate(gradients).reshape(values.shape)
    weights = np.array([output.deriv_weights for output in outputs])[:, :, None]
    for applied, expected in ((True, gradient * weights), (False, gradient)):
        loss = SequenceLoss(MODEL, priors=priors, apply_deriv_weights=applied, **vars(options))
        log_probs = torch.tensor(values, requires_grad=True)
        value = loss(log_probs, batch, name="other")
        value.backward()
        assert -value.item() == pytest.approx(objective)
        np.testing.assert_allclose(log_probs.grad, expected, atol=1e-9)
    if not options.drop_frames:
        step = torch.tensor(1e-5 * rng.normal(size=values.shape))
        change = loss(log_probs + step, batch, name="other") - loss(
            log_probs - step, batch, name="other"
        )
        assert change.item() == pytest.approx(2 * (log_probs.grad * step).sum().item(), rel=1e-5)


def test_the_directory_gives_the_scale_and_refuses_what_does_not_fit(folder, tmp_path):
    degs = shutil.copytree(folder, tmp_path / "degs")
    (degs / "info/acoustic_scale").write_text("1.0\n")
    (degs / "info/criterion").write_text("smbr\n")
    (degs / "info/collapsed").write_text("true\n")
    shutil.copy(MODEL, degs / "final.mdl")
    recorded, bare = (
        next(iter(DiscriminativeExamples(each, shuffle=False))) for each in (degs, folder)
    )
    values = torch.randn(4, 4, PDFS, generator=torch.Generator().manual_seed(0))

    def loss(batch, **settings):
        return SequenceLoss(MODEL, priors=EVEN, criterion="mmi", **settings)(values, batch)

    assert loss(recorded) == loss(bare, acoustic_scale=1) != loss(bare)
    with pytest.raises(OptionError, match=r"example eg0: was cut at `acoustic-scale: 1`"):
        loss(recorded, acoustic_scale=0.1)
    with pytest.raises(OptionError, match="has collapsed transition-ids"):
        SequenceLoss(MODEL, priors=EVEN, criterion="mpfe")(values, recorded)
    with pytest.raises(OptionError, match="no output named other, but only output"):
        SequenceLoss(MODEL)(values, bare, name="other")
    with pytest.raises(DataError, match=r"has the shape \(4, 3, 160\)"):
        SequenceLoss(MODEL)(values[:, 1:], bare)
    with pytest.raises(DataError, match="another tree"):
        SequenceLoss(DEMO / "exp/chain/0.trans_mdl", priors=EVEN[:120])(values[..., :120], recorded)


@pytest.fixture(scope="module", params=["nnet3", "chain"])
def system(request, kaldi, tmp_path_factory):
    """A model's file, its frame rate and scale, and Kaldi's examples and ours, single and merged.

    The nnet3 model has priors. The chain model has none, and outputs that are not normalized.
    """
    folder, is_chain = tmp_path_factory.mktemp(request.param), request.param == "chain"
    settings = {"factor": 3, "acoustic_scale": 1.0} if is_chain else {}
    theirs = kaldis_examples(kaldi, folder / "theirs", **settings)
    arguments = get_egs_arguments(folder, **settings)
    egsmith("nnet3-discriminative-get-egs", *arguments, f"ark:{folder / 'ours'}", cwd=DEMO)
    kaldi("nnet3-discriminative-merge-egs --minibatch-size=1:5 ark:theirs ark:merged", cwd=folder)
    dim = next(iter(read_examples(theirs).values()))["ivector"].dim
    config = network(spliced("last", "first", -3, 0, 2), ivector_dim=dim, is_chain=is_chain)
    path = write_network(kaldi, folder / "final.mdl", config, MODEL)
    if not is_chain:
        model = Nnet3Model.load(path)
        model.priors = torch.tensor(np.random.default_rng(0).dirichlet(EVEN), dtype=torch.float32)
        model.save(path)
    archives = [theirs, folder / "merged", merge(folder / "ours", folder / "ours_merged", 64)]
    return path, settings.get("acoustic_scale", 0.1), archives


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_objective_is_kaldis(kaldi, system, settings):
    path, scale, archives = system
    settings = {"acoustic_scale": scale, "silence_phones": "1", **settings}
    flags = " ".join(f"--{k.replace('_', '-')}={str(v).lower()}" for k, v in settings.items())
    model = Nnet3Model.load(path)
    loss = SequenceLoss(model, **settings)
    for archive in archives:
        log = kaldi(f"nnet3-discriminative-compute-objf {flags} {path} ark:{archive}").stderr
        objective, frames = map(
            float, re.search(r"'output' is (\S+) per frame, over (\S+)", log).groups()
        )
        batches = list(DiscriminativeExamples(archive, batch_size=64))
        with torch.no_grad():
            total = sum(loss(model(each.features, indexes=each.indexes), each) for each in batches)
        assert frames == sum(each.deriv_weights["output"].numel() for each in batches)
        assert -total.item() / frames == pytest.approx(objective, rel=1e-4, abs=1e-5)


def test_training_raises_the_objective_that_kaldi_finds(kaldi, system, tmp_path):
    path, scale, (*_, archive) = system
    model = Nnet3Model.load(path).train()
    loss = SequenceLoss(model, acoustic_scale=scale, reduction="mean")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for batch in 3 * list(DiscriminativeExamples(archive)):
        optimizer.zero_grad()
        loss(model(batch.features, indexes=batch.indexes), batch).backward()
        optimizer.step()
    model.save(tmp_path / "trained.mdl")
    command = f"nnet3-discriminative-compute-objf --acoustic-scale={scale}"
    logs = (kaldi(f"{command} {each} ark:{archive}") for each in (path, tmp_path / "trained.mdl"))
    before, after = (float(re.search(r"'output' is (\S+)", log.stderr)[1]) for log in logs)
    assert after > before + 0.002

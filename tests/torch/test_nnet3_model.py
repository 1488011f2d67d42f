"""`Nnet3Model` as a module: its arguments, modes, saving, and use with the losses."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from egsmith import MATRIX, DataError, OptionError, RunFeatures, read_object, read_table
from egsmith.nnet3.files import NNET3_FILE, Nnet3File
from egsmith.nnet3.network import Nnet3Network
from egsmith.torch import (
    DiscriminativeExamples,
    Nnet2Model,
    Nnet3Examples,
    Nnet3Model,
    SequenceLoss,
    cross_entropy,
    write_log_likelihoods,
)
from egsmith.torch.nnet3 import chunks
from egsmith.torch.nnet3 import model as model_module
from nnet3_models import inputs_for
from nnet3_networks import EVERY_COMPONENT, layer, lstm, network, spliced, write_network
from support import DEMO

TDNNF = DEMO / "exp/tdnnf/0.mdl"
HIDDEN = "prefinal-l"


@pytest.fixture
def model():
    return Nnet3Model.load(TDNNF, frame_subsampling_factor=3)


@pytest.fixture
def every():
    return Nnet3Model.load(EVERY_COMPONENT)


def test_sizes_and_shapes(model):
    sizes = (model.left_context, model.right_context, model.input_dim, model.ivector_dim)
    assert (*sizes, model.output_dim, model.training) == (5, 5, 13, 0, 120, False)
    for frames, count in [(1, 1), (3, 1), (4, 2), (150, 50)]:
        (inputs,) = inputs_for(model, frames=frames)
        outputs, hidden = model(inputs, outputs=["output-xent", HIDDEN])
        assert (outputs.shape, hidden.shape) == ((2, count, 120), (2, count, 32))
    assert_close(model(inputs, outputs=HIDDEN, output_frames=2), hidden[:, :2])
    extra = {"extra_left_context": 3, "extra_right_context": 6}
    assert_close(model(inputs, outputs=HIDDEN, **extra), hidden[:, 1:-2])
    assert_close(model(inputs, outputs="input"), inputs[:, 5:-5:3])


def test_only_the_needed_frames_are_computed_and_planned_once(model, monkeypatch):
    plans, make_plan = [], model_module.make_plan
    monkeypatch.setattr(model_module, "make_plan", lambda *a: plans.append(a) or make_plan(*a))
    model.train()
    for examples in (2, 5):
        model(*inputs_for(model, examples=examples, frames=30))
    assert len(plans) == 1
    # 10 outputs, with 1 more on each side at every third frame, and that with both neighbours.
    rows = {"prefinal-chain": 10, "tdnnf4": 10, "tdnnf2": 12, "tdnn1": 36, "prefinal-xent": 0}
    for name, count in rows.items():
        assert model.layer(f"{name}.batchnorm").count == pytest.approx(count * (2 * 0.8 + 5) * 0.8)


def test_chunks_that_change_nothing_are_not_cut(model, monkeypatch):
    plans, make_plan = [], model_module.make_plan
    monkeypatch.setattr(model_module, "make_plan", lambda *a: plans.append(a) or make_plan(*a))
    features = torch.randn(5000, 13, generator=torch.Generator().manual_seed(0))
    for frames in (100, 110, 116, 5000):
        rows = features[torch.arange(-5, frames + 5).clamp(0, frames - 1)]
        found = model.compute(features[:frames], node=HIDDEN, frames_per_chunk=9)
        assert_close(found, model(rows[None], outputs=HIDDEN)[0], atol=1e-4, rtol=1e-4)
    # One for each whole call, one for the three short utterances, and two for the long one.
    assert len(plans) == 4 + 1 + 2


def test_utterances_together_give_what_each_does_alone(every, monkeypatch):
    monkeypatch.setattr(chunks, "_FRAMES_POOLED", 40)
    rng = np.random.default_rng(0)
    utterances = [
        (key, rng.normal(size=(frames, 3)), rng.normal(size=(3, 2)))
        for key, frames in zip("abaca", (12, 30, 6, 12, 18), strict=True)
    ]
    found = list(every.compute_each(iter(utterances), frames_per_chunk=12))
    assert [key for key, _ in found] == list("abaca")
    expected = [every.compute(*inputs, frames_per_chunk=12) for _, *inputs in utterances]
    assert_close([values for _, values in found], expected)


def test_the_gradient_is_that_of_the_outputs(every):
    every.double()
    inputs = [each.double().requires_grad_() for each in inputs_for(every, frames=4)]
    names, values = zip(*every.named_parameters(), strict=True)

    def outputs(rows, ivector, *values):
        return torch.func.functional_call(
            every, dict(zip(names, values, strict=True)), (rows, ivector)
        )

    assert torch.autograd.gradcheck(outputs, (*inputs, *values), fast_mode=True)


@pytest.mark.parametrize("path", [TDNNF, EVERY_COMPONENT], ids=["mdl", "raw"])
def test_saving_changes_only_what_training_did(path, tmp_path):
    model, saved = Nnet3Model.load(path), tmp_path / "saved"
    model.save(saved)
    assert saved.read_bytes() == path.read_bytes()
    inputs, optimizer = inputs_for(model), torch.optim.Adam(model.train().parameters())
    for _ in range(2):
        model(*inputs)[..., 0].sum().backward()
        optimizer.step()
    for binary in (False, True):
        model.save(saved, binary=binary)
        assert_close(Nnet3Model.load(saved)(*inputs), model.eval()(*inputs))
    before, after = (read_object(each, NNET3_FILE).network for each in (path, saved))
    changed = {
        field.name
        for old, new in zip(before.components.values(), after.components.values(), strict=True)
        for field in old.stored_fields()
        if not np.array_equal(getattr(old, field.name), getattr(new, field.name))
    }
    assert changed - {"scales", "peepholes"} == {"linear", "bias", "mean", "variance", "count"}


def test_what_is_not_finite_is_not_saved(model, tmp_path):
    with torch.no_grad():
        model.layer("tdnnf2.affine").bias[0] = torch.nan
    with pytest.raises(DataError, match=r"cannot be saved: tdnnf2\.affine: bias has a value that"):
        model.save(tmp_path / "saved")
    assert not list(tmp_path.iterdir())


def test_priors_and_dropout_are_saved(model, tmp_path):
    model.priors = torch.full([120], 1 / 120)
    model.set_dropout_proportion(0.25, "tdnnf2")
    model.save(tmp_path / "saved")
    saved = Nnet3Model.load(tmp_path / "saved")
    assert_close(saved.priors, model.priors)
    proportions = [saved.layer(f"tdnnf{n}.dropout").component.proportion for n in (2, 3)]
    assert proportions == pytest.approx([0.25, 0.1])
    model.priors = torch.ones(3)
    with pytest.raises(DataError, match="one must stand for each output"):
        model.save(tmp_path / "saved")


def test_masks_follow_the_seed_and_the_state(model):
    inputs = inputs_for(model)

    def hidden(model):
        return model.train()(*inputs, outputs=HIDDEN).detach()

    first, state, second = hidden(model), copy.deepcopy(model.state_dict()), hidden(model)
    assert not torch.equal(first, second)
    fresh, other = (Nnet3Model.load(TDNNF, frame_subsampling_factor=3, seed=s) for s in (0, 1))
    assert not torch.equal(hidden(other), first)
    assert torch.equal(hidden(pickle.loads(pickle.dumps(fresh))), first)
    fresh.load_state_dict(state)
    assert torch.equal(hidden(fresh), second)


def test_frozen_layers_keep_their_values(model):
    model.freeze("tdnn1", "tdnnf[23]", "normalize")
    model.unfreeze("tdnnf3.affine")
    before = copy.deepcopy(model)
    model.train()(*inputs_for(model), outputs=HIDDEN).square().sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    changed = {
        new.name
        for old, new in zip(before.layers, model.layers, strict=True)
        if not all(map(torch.equal, old.state_dict().values(), new.state_dict().values()))
    }
    assert changed == {
        "tdnnf3.affine",
        "tdnnf4.linear",
        "tdnnf4.affine",
        "tdnnf4.batchnorm",
        HIDDEN,
    }
    with pytest.raises(OptionError, match="no layer is named 'tdnn'"):
        model.freeze("tdnn")


def test_statistics_are_recomputed_over_all_minibatches(model):
    batches = [3 * n + inputs_for(model, examples=n, seed=n)[0] for n in (1, 2, 3)]
    model.train()(batches[0] + 100)
    with model.eval().recomputing_batch_norm():
        for batch in (*batches, batches[0] * torch.nan):
            assert not model(batch).requires_grad
    # The last two rows are past the last output's context.
    rows, layer = torch.cat(batches)[:, :-2].flatten(0, 1), model.layer("normalize")
    assert_close((layer.variance, layer.mean), torch.var_mean(rows, dim=0, correction=0))
    assert not model.training


def test_a_cast_keeps_the_statistics(model):
    model.train()(*inputs_for(model))
    mean = model.layer("normalize").mean.clone()
    (inputs,) = inputs_for(model)
    assert model.bfloat16().eval()(inputs.bfloat16()).dtype == torch.bfloat16
    assert torch.equal(model.layer("normalize").mean, mean)


def indexes(inputs, outputs):
    times = {"input": inputs, "output": outputs}
    return {name: torch.tensor([[0, t, 0] for t in each]) for name, each in times.items()}


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((2, 10, 13), {}, "10 rows with a context of 5 and 5 give 0 outputs, not 1"),
        ((2, 14, 13), {"output_frames": 3}, "give 2 outputs, not 3"),
        ((2, 20, 12), {}, r"input must be examples x rows x 13, not \(2, 20, 12\)"),
        ((20, 13), {}, "input must be examples x rows x 13"),
        ((2, 20, 13), {"ivector": torch.ones(2, 5)}, "the network has no input 'ivector'"),
        ((2, 20, 13), {"outputs": "tdnn"}, "the network has no node 'tdnn'"),
        ((2, 20, 13), {"extra_left_contxt": 1}, "did you mean 'extra-left-context'"),
        ((2, 20, 13), {"indexes": indexes(range(19), [9])}, "do not have the 20 rows of input"),
        (
            (2, 20, 13),
            {"indexes": indexes(range(-4, 16), [0, 3])},
            "output cannot be computed at time 0 from input from -4 to 15",
        ),
    ],
)
def test_bad_arguments(model, shape, arguments, message):
    with pytest.raises((DataError, OptionError), match=message):
        model(torch.ones(shape), **arguments)


def test_ivectors_must_be_there_and_long_enough(every):
    with pytest.raises(DataError, match="output needs the input ivector"):
        every(inputs_for(every)[0])
    with pytest.raises(DataError, match="4 iVectors of period 10 do not cover 100 frames"):
        every.compute(np.ones((100, 3)), np.ones((4, 2)))
    for features, ivectors, message in [
        (np.ones((9, 3)), None, "utterance b: the network needs iVectors"),
        (np.ones((9, 3)), np.ones(3), r"utterance b: the network takes iVectors of 2, not \(3,\)"),
        (np.ones((9, 4)), np.ones(2), r"utterance b: features must be frames x 3, not \(9, 4\)"),
    ]:
        with pytest.raises(DataError, match=message):
            list(every.compute_each([("b", features, ivectors)]))
    one, each = (every.compute(np.ones((30, 3)), np.ones(shape)) for shape in (2, (3, 2)))
    assert_close(one, each)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Sum(input, IfDefined(loop))", "loop depends on itself at time"),
        ("IfDefined(Offset(loop, -1))", "the recurrence through loop has no start"),
        ("Sum(input, Offset(loop, -1))", "loop depends on itself outside IfDefined"),
        ("Offset(input, 0, 1)", "it moves along the index x"),
    ],
)
def test_networks_that_cannot_be_computed(source, message):
    lines = [
        "input-node name=input dim=64",
        f"component-node name=loop component=noop input={source}",
        "output-node name=output input=loop",
    ]
    noop = read_object(TDNNF, NNET3_FILE).network.components["tdnnf2.noop"]
    with pytest.raises(DataError, match=message):
        Nnet3Model(Nnet3File(Nnet3Network(lines, {"noop": noop})))(torch.ones(1, 5, 64))


def test_a_component_that_does_not_run_is_named(kaldi, tmp_path):
    body = layer("last", "first", "ClipGradientComponent")
    path = write_network(kaldi, tmp_path / "raw", network(body))
    with pytest.raises(
        DataError, match="raw: last is a ClipGradientComponent, which cannot be run"
    ):
        Nnet3Model.load(path)


def test_cross_entropy_is_kaldis(kaldi, demo_output, tmp_path):
    body = spliced("a", "first", -2, 0, 2) + lstm("last", "a", -1)
    model = Nnet3Model.load(write_network(kaldi, tmp_path / "raw", network(body, delay=2)))
    examples, total, frames = demo_output / "nnet3_egs/valid_diagnostic.egs", 0, 0
    for batch in Nnet3Examples(examples):
        labels = batch.labels["output"]
        total -= cross_entropy(model(batch.features, indexes=batch.indexes), labels).item()
        frames += labels.weights.sum().item()
    merged = f"'ark:nnet3-merge-egs --minibatch-size=1:64 ark:{examples} ark:- |'"
    log = kaldi(f"nnet3-compute-prob {tmp_path}/raw {merged}").stderr
    expected = float(log.split("log-likelihood for 'output' is ")[1].split()[0])
    assert total / frames == pytest.approx(expected, abs=1e-4)


def test_sequence_loss_takes_the_transitions_and_priors(kaldi, demo_output, tmp_path):
    nnet2, path = Nnet2Model.load(demo_output / "degs/final.mdl"), tmp_path / "mdl"
    config = network(spliced("last", "first", -4, 0, 4), dim=nnet2.input_dim)
    model = Nnet3Model.load(write_network(kaldi, path, config, demo_output / "degs/final.mdl"))
    batch = next(iter(DiscriminativeExamples(demo_output / "degs")))
    outputs = model(batch.inputs)
    assert SequenceLoss(model)(outputs, batch) == SequenceLoss(path, priors=[1] * 160)(
        outputs, batch
    )
    model.priors = nnet2.priors
    loss = SequenceLoss(model)
    assert loss(outputs, batch) == SequenceLoss(nnet2)(outputs, batch)
    assert loss(100 * outputs, batch) == loss((100 * outputs).clamp(min=np.log(1e-20)), batch)
    loss(outputs, batch).backward()
    assert model.layer("first").linear.grad.any()
    with pytest.raises(OptionError, match="a raw network has no transition model"):
        SequenceLoss(Nnet3Model.load(EVERY_COMPONENT))


@pytest.mark.parametrize(
    ("section", "pdfs", "factor", "width"), [("chain", 120, 3, 150), ("nnet3", 160, 1, 8)]
)
def test_log_likelihoods_are_those_of_nnet3_compute(
    kaldi, demo_output, tmp_path, section, pdfs, factor, width
):
    """The run's context is 10 and 6, so the recurrence gets 8 frames to settle."""
    config = network(spliced("a", "first", -2, 1) + lstm("last", "a", -3), pdfs=pdfs)
    model = Nnet3Model.load(
        write_network(kaldi, tmp_path / "raw", config), frame_subsampling_factor=factor
    )
    features, ours = RunFeatures(demo_output, section), tmp_path / "ours"
    arguments = {"root": DEMO, "priors": False, "extra_left_context_initial": 0}
    assert write_log_likelihoods(model, features, "data/train", ours, **arguments) == 200
    kaldi(
        "apply-cmvn --utt2spk=ark:data/train/utt2spk scp:data/train/cmvn.scp "
        "'scp:head -3 data/train/feats.scp |' ark:- | nnet3-compute --use-gpu=no "
        f"--frame-subsampling-factor={factor} --frames-per-chunk={width} --extra-left-context=8 "
        f"--extra-left-context-initial=0 {tmp_path}/raw ark:- ark:{tmp_path}/theirs",
        cwd=DEMO,
    )
    found = dict(read_table(f"ark:{ours}", MATRIX))
    for key, expected in read_table(f"ark:{tmp_path}/theirs", MATRIX):
        np.testing.assert_allclose(found[key], expected, atol=1e-3, rtol=0)


def test_decoding_at_another_frame_rate_is_refused(demo_output, tmp_path):
    arguments = (RunFeatures(demo_output, "chain"), "data/train", tmp_path / "ours")
    with pytest.raises(DataError, match="frame_subsampling_factor of 1, but the run has 120 and 3"):
        write_log_likelihoods(Nnet3Model.load(TDNNF), *arguments, root=DEMO)
    with pytest.raises(OptionError, match="extra_left_context is no argument for a Linear"):
        write_log_likelihoods(torch.nn.Linear(1, 1), *arguments, root=DEMO, extra_left_context=1)

import dataclasses
import functools
import re

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from egsmith.errors import DataError, OptionError
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.compact import without_acoustic_costs
from egsmith.lattice.options import PosteriorOptions
from egsmith.nnet2.model import read_acoustic_model, write_acoustic_model
from egsmith.nnet2.nonlinear import SoftmaxComponent
from egsmith.torch import (
    DiscriminativeExamples,
    FrameExamples,
    Labels,
    Nnet2Model,
    SequenceBatch,
    SequenceLoss,
    cross_entropy,
)
from egsmith.torch.made_for import MadeFor
from networks import dense_layer, nonlinearity, parameters, splice
from random_lattices import MODEL, brute_force, paths, random_lattice, tied_model
from support import DEMO, relative_error

CRITERIA = {
    "mmi": {"criterion": "mmi"},
    "boosted": {"criterion": "mmi", "boost": 0.3},
    "mpfe": {"criterion": "mpfe"},
    "smbr": {"criterion": "smbr"},
    "one-silence": {"criterion": "smbr", "one_silence_class": True, "acoustic_scale": 0.25},
}
WITH_DROPPING = CRITERIA | {"dropping": {"criterion": "mmi", "drop_frames": True}}
PRIORS = np.array([0.1, 0.3, 0.2, 0.15, 0.25])


def each(criteria):
    return pytest.mark.parametrize("options", criteria.values(), ids=criteria)


def tied_loss(**options):
    model = Nnet2Model.load(MODEL)
    model.transitions = tied_model()
    return SequenceLoss(model, **{"priors": PRIORS, "silence_phones": [1], **options})


def rich_lattice(rng, frames):
    """A lattice with rival paths, and its alignment. It has no acoustic costs to be replaced."""
    while True:
        lattice, alignment = random_lattice(rng, tied_model(), frames)
        if len({ids for ids, _, _ in paths(lattice)}) >= 6:
            return without_acoustic_costs(lattice), alignment


def random_batch(seed):
    """Log-probabilities, and examples of several lengths and weights."""
    rng, lengths = np.random.default_rng(seed), [7, 10, 4]
    lattices, alignments = zip(*(rich_lattice(rng, n) for n in lengths), strict=True)
    padded = pad_sequence([torch.tensor(each).long() for each in alignments], batch_first=True)
    weights, names = torch.tensor([1, 0.5, 2]), ["first", "second", "third"]
    batch = SequenceBatch(
        None, torch.tensor(lengths), weights, padded, list(lattices), names, MadeFor()
    )
    return torch.tensor(rng.normal(0, 3, (3, 10, 5)), requires_grad=True), batch


def kaldi_trains(kaldi, model, examples, options, rate=0, output="/dev/null"):
    """The objective for each frame, and the number of frames, that Kaldi's trainer prints."""
    flags = " ".join(f"--{k.replace('_', '-')}={str(v).lower()}" for k, v in options.items())
    log = kaldi(
        f"nnet-train-discriminative-simple {flags} "
        f"'nnet-am-copy --learning-rate={rate} {model} - |' 'ark:cat {examples} |' {output}"
    ).stderr
    found = re.search(r"objective function is.* (\S+) per frame, over (\S+) frames", log)
    return float(found[1]), float(found[2])


def torch_objective(model, examples, options):
    loss, total, frames = SequenceLoss(model, **options), 0, 0
    with torch.no_grad():
        for batch in DiscriminativeExamples(examples):
            total -= loss(model(batch.inputs), batch).item()
            frames += (batch.weights * batch.lengths).sum().item()
    return total / frames, frames


@each(CRITERIA)
def test_gradcheck(options):
    loss = tied_loss(**options)
    for seed in range(2):
        log_probs, batch = random_batch(seed)
        assert torch.autograd.grad(loss(log_probs, batch), log_probs)[0].abs().max() > 1e-3
        assert torch.autograd.gradcheck(
            functools.partial(loss, batch=batch), log_probs, atol=1e-8, rtol=1e-5
        )


@each(WITH_DROPPING)
def test_the_gradient_is_the_scaled_posteriors_of_all_paths(options):
    loss, settings = tied_loss(**options), PosteriorOptions(silence_phones=(1,), **options)
    for seed in range(5):
        log_probs, batch = random_batch(seed)
        objective, posteriors = 0, np.zeros(log_probs.shape)
        for row, (length, weight) in enumerate(zip(batch.lengths, batch.weights, strict=True)):
            scores = log_probs[row, :length].detach().numpy() - np.log(PRIORS)
            alignment = batch.alignments[row, :length].numpy()
            found = brute_force(batch.lattices[row], alignment, tied_model(), settings, scores)
            posteriors[row, :length] = float(weight) * found[0]
            objective += float(weight) * found[1]
        value = loss(log_probs, batch)
        (3 * value).backward()
        assert value.item() == pytest.approx(-objective, abs=1e-5)
        assert relative_error(log_probs.grad, -3 * settings.acoustic_scale * posteriors) < 1e-5


@each(WITH_DROPPING)
def test_a_step_of_kaldis_trainer_is_the_gradient_over_the_scale(
    kaldi, demo_output, tmp_path, options
):
    options = options | {"silence_phones": 1}
    layers = splice(20, [-1, 0, 2]), dense_layer(60, 160), nonlinearity(SoftmaxComponent, 160)
    layers[1].linear[:] *= 0.2
    before = read_acoustic_model(MODEL).with_components(layers)
    write_acoustic_model(tmp_path / "0.mdl", before)
    key, example = next(read_table(f"ark:{demo_output}/degs/degs.1.ark", DISCRIMINATIVE_EXAMPLE))
    with TableWriter(tmp_path / "degs", DISCRIMINATIVE_EXAMPLE) as table:
        table.write(key, dataclasses.replace(example, weight=0.5))
    kaldi_trains(kaldi, tmp_path / "0.mdl", tmp_path / "degs", options, 1, tmp_path / "1.mdl")
    step = parameters(read_acoustic_model(tmp_path / "1.mdl"))[0] - parameters(before)[0]

    model = Nnet2Model.load(tmp_path / "0.mdl")
    (batch,) = DiscriminativeExamples(tmp_path / "degs", left_context=1, right_context=2)
    SequenceLoss(model, **options)(model(batch.inputs), batch).backward()
    gradient = torch.column_stack([values.grad for values in model.parameters()])
    assert relative_error(-gradient, options.get("acoustic_scale", 0.1) * step) < 1e-3


@each(CRITERIA)
def test_the_objective_is_kaldis_on_an4(kaldi, an4, an4_degs, options):
    options = options | {"silence_phones": (an4 / "data/lang/phones/silence.csl").read_text()[:-1]}
    path, examples = an4 / "exp/nnet2/final.mdl", an4_degs(options["criterion"])
    theirs, frames = kaldi_trains(kaldi, path, examples, options)
    ours = torch_objective(Nnet2Model.load(path), examples, options)
    assert frames > 3000
    assert ours == (pytest.approx(theirs, abs=1e-5), frames)


def test_the_objective_is_kaldis_on_our_examples(kaldi, demo_output):
    options, folder = {"criterion": "smbr", "silence_phones": 1}, demo_output / "degs"
    theirs, frames = kaldi_trains(kaldi, MODEL, f"{folder}/degs.*.ark", options)
    ours = torch_objective(Nnet2Model.load(MODEL), folder, options)
    assert ours == (pytest.approx(theirs, abs=1e-5), frames)


def test_smbr_steps_raise_the_objective_that_kaldi_measures(kaldi, an4, an4_degs, tmp_path):
    options = {"silence_phones": (an4 / "data/lang/phones/silence.csl").read_text().strip()}
    path, examples = an4 / "exp/nnet2/final.mdl", an4_degs("smbr")
    model = Nnet2Model.load(path)
    loss = SequenceLoss(model, **options)
    for batch in DiscriminativeExamples(examples):
        model.zero_grad()
        loss(model(batch.inputs), batch).backward()
        with torch.no_grad():
            for values in model.parameters():
                values -= 0.002 * values.grad
    model.save(tmp_path / "new.mdl")
    before, _ = kaldi_trains(kaldi, path, examples, options)
    after, _ = kaldi_trains(kaldi, tmp_path / "new.mdl", examples, options)
    assert after > before + 0.005
    assert torch_objective(model, examples, options)[0] == pytest.approx(after, abs=1e-5)


def test_padding_is_ignored_and_the_mean_is_by_weighted_frame():
    log_probs, batch = random_batch(0)
    total = tied_loss()(log_probs, batch).item()
    padded = log_probs.detach().masked_fill(batch.alignments[..., None] == 0, torch.nan)
    assert tied_loss(reduction="mean")(padded, batch).item() == pytest.approx(total / 20)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_lower_precisions(dtype):
    log_probs, batch = random_batch(0)
    rounded = log_probs.detach().to(dtype).requires_grad_()
    exact = rounded.detach().double().requires_grad_()
    found, expected = (tied_loss()(each, batch) for each in (rounded, exact))
    (found + expected).backward()
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    assert relative_error(rounded.grad.double(), exact.grad) < torch.finfo(dtype).eps + 1e-5


def test_a_model_file_of_any_kind_serves_with_priors(demo_output):
    model, gmm = Nnet2Model.load(MODEL), DEMO / "exp/tri_ali/final.mdl"
    batch = next(iter(DiscriminativeExamples(demo_output / "degs")))
    losses = SequenceLoss(model), SequenceLoss(MODEL), SequenceLoss(gmm, priors=model.priors)
    assert len({loss(model(batch.inputs), batch).item() for loss in losses}) == 1
    with pytest.raises(OptionError, match="is no nnet2 model, so give priors"):
        SequenceLoss(gmm)


def recording(demo_output, folder, **info):
    """A minibatch from a directory whose `info/` has just these files."""
    (folder / "info").mkdir()
    for name, text in info.items():
        (folder / "info" / name.replace("_csl", ".csl")).write_text(f"{text}\n")
    (folder / "degs.1.ark").symlink_to(demo_output / "degs/degs.1.ark")
    return next(iter(DiscriminativeExamples(folder / "degs.1.ark")))


def gradient_of(batch, **options):
    log_probs = Nnet2Model.load(MODEL)(batch.inputs)
    return torch.autograd.grad(SequenceLoss(MODEL, **options)(log_probs, batch), log_probs)[0]


def test_the_loss_takes_the_silence_phones_of_a_run_and_refuses_another_criterion(demo_output):
    examples = DiscriminativeExamples(demo_output / "degs")
    batch = next(iter(DataLoader(examples, batch_size=None)))
    assert torch.equal(gradient_of(batch), gradient_of(batch, criterion="smbr", silence_phones=1))
    assert not torch.equal(gradient_of(batch), gradient_of(batch, silence_phones=[]))
    for other in ("mmi", "mpfe"):
        with pytest.raises(
            OptionError, match=f"for `criterion: smbr`, but .* `criterion: {other}`"
        ):
            gradient_of(batch, criterion=other)


def test_the_model_of_another_tree_is_refused(demo_output):
    batch = next(iter(DiscriminativeExamples(demo_output / "degs")))
    loss = SequenceLoss(DEMO / "exp/chain_tree/final.mdl", priors=np.ones(120))
    with pytest.raises(DataError, match="the loss's model has other transition-ids"):
        loss(torch.zeros(*batch.alignments.shape, 120), batch)


def test_the_loss_takes_the_criterion_and_the_dropping_of_frames(demo_output, tmp_path):
    batch = recording(demo_output, tmp_path, criterion="mmi", drop_frames="true", silence_csl="")
    # Another alignment, so that some frames have none of the lattice's pdfs.
    batch = batch._replace(alignments=batch.alignments.clamp(max=200))
    unrecorded = batch._replace(made_for=MadeFor())
    expected = gradient_of(unrecorded, criterion="mmi", drop_frames=True)
    assert not torch.equal(expected, gradient_of(unrecorded, criterion="mmi"))
    assert torch.equal(gradient_of(batch), expected)
    with pytest.raises(OptionError, match="was made for `drop-frames: true`"):
        gradient_of(batch, drop_frames=False)
    with_all_frames = batch._replace(made_for=MadeFor(criterion="mmi", drop_frames=False))
    assert torch.equal(gradient_of(with_all_frames, drop_frames=True), expected)


def test_a_directory_without_a_criterion_serves_any(demo_output, tmp_path):
    batch = recording(demo_output, tmp_path, silence_csl="1:2")
    expected = gradient_of(
        batch._replace(made_for=MadeFor()), criterion="mpfe", silence_phones="1:2"
    )
    assert torch.equal(gradient_of(batch, criterion="mpfe"), expected)
    (tmp_path / "info/criterion").touch()
    with pytest.raises(DataError, match="info: is damaged: criterion must be one of"):
        DiscriminativeExamples(tmp_path / "degs.1.ark")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_casting_a_parent_changes_no_priors(demo_output, dtype):
    model, batch = Nnet2Model.load(MODEL), next(iter(DiscriminativeExamples(demo_output / "degs")))
    loss, log_probs = SequenceLoss(model), model(batch.inputs)
    expected = loss(log_probs, batch)
    parent = torch.nn.ModuleList([model, loss]).to(dtype)
    assert {values.dtype for values in model.parameters()} == {dtype}
    assert loss(log_probs, batch) == SequenceLoss(model)(log_probs, batch) == expected
    parent.to("meta", torch.float32)
    assert model.priors.is_meta
    assert torch.float64 not in {values.dtype for values in parent.buffers()}
    assert loss(log_probs, batch) == expected


def test_a_checkpoint_has_the_priors_of_a_loss():
    priors = Nnet2Model.load(MODEL).priors
    saved, loaded = (
        torch.nn.ModuleDict({"loss": SequenceLoss(MODEL, priors=each)})
        for each in (priors, torch.ones_like(priors))
    )
    assert list(saved.state_dict()) == ["loss.log_priors"]
    loaded.load_state_dict(saved.state_dict())
    assert torch.equal(loaded["loss"].log_priors, priors.double().log())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "ctc"}, "criterion must be one of smbr, mmi, mpfe"),
        ({"acoustic_scal": 1}, "did you mean 'acoustic-scale'"),
        ({"reduction": "none"}, "reduction must be sum or mean"),
        ({"priors": [0.5, 0.5]}, "2 priors for 5 pdfs"),
        ({"priors": [1, 1, 0, 1, 1]}, "the prior of pdf 2 is 0"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((OptionError, DataError), match=message):
        tied_loss(**options)


def test_bad_outputs_and_examples_are_named():
    loss, (log_probs, batch) = tied_loss(), random_batch(0)
    with pytest.raises(DataError, match=r"shape \(3, 8, 5\), but .* make \(3, 10, 5\)"):
        loss(log_probs[:, 2:], batch)
    with pytest.raises(DataError, match="second: a log-likelihood is NaN"):
        loss(log_probs * torch.tensor([1, torch.nan, 1])[:, None, None], batch)
    with pytest.raises(DataError, match=r"first: .*transition-id"):
        loss(log_probs, batch._replace(alignments=batch.alignments + 10_000))


def test_cross_entropy_is_kaldis(kaldi, demo_output):
    examples, model = demo_output / "egs/valid_diagnostic.egs", Nnet2Model.load(MODEL)
    theirs = float(kaldi(f"nnet-compute-prob {MODEL} ark:{examples}").stdout)
    ((inputs, labels),) = FrameExamples(examples, batch_size=10**6)
    ours = cross_entropy(model(inputs), labels, reduction="mean")
    assert -ours.item() == pytest.approx(theirs, abs=1e-5)


def test_cross_entropy_of_soft_and_missing_labels():
    log_probs = torch.tensor([[-torch.inf, -1, -2], [-3, -4, -5], [-6, -7, -8]])
    labels = Labels(
        torch.tensor([[2, 0], [0, 1], [0, 0]]), torch.tensor([[1, 0], [0.75, 0.25], [0, 0]])
    )
    assert cross_entropy(log_probs, labels) == 5.25
    assert cross_entropy(log_probs[:, None], labels, reduction="mean") == 5.25 / 2
    with pytest.raises(DataError, match="a label 2, but only 2 outputs"):
        cross_entropy(log_probs[:, :2], labels)
    with pytest.raises(DataError, match="is the dataset's context the network's"):
        cross_entropy(log_probs.expand(3, 3, 3), labels)

"""`fine_tune`, on a few of the demo's utterances and its untrained TDNN-F."""

import logging

import msgspec
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from chunk_runs import IVECTORS, chain_run
from egsmith.errors import DataError, OptionError
from egsmith.products.finetune.training_plan import TrainingHistory, TrainingOptions
from egsmith.torch import ChainLoss, NaturalGradient, Nnet3Model, ShardChunks, finetuning
from egsmith.torch.finetuning import fine_tune
from egsmith.torch.padded_batches import padded_batches
from nnet3_networks import layer, lstm, network, write_network
from support import DEMO

pytestmark = pytest.mark.kernels

BASE = DEMO / "exp/tdnnf/0.mdl"
# Most utterances are shorter than this, so that nearly each has a width of its own.
SECTION = {"left-context": 5, "right-context": 5, "frames-per-eg": 240, "keep-short": True}
QUICK = {"num_epochs": 3, "minibatch_size": 8, "freeze": "tdnnf* prefinal-xent"}


class KilledError(Exception):
    pass


def small_run(folder, section=(), inputs=(), **keys):
    (data := folder / "data").mkdir(parents=True)
    for name in ("feats.scp", "utt2spk", "cmvn.scp"):
        lines = (DEMO / "data/train" / name).read_text().splitlines(keepends=True)
        (data / name).write_text("".join(lines if name == "cmvn.scp" else lines[::6]))
    return chain_run(folder, SECTION | dict(section), {"data": data, **dict(inputs)}, **keys)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return small_run(tmp_path_factory.mktemp("shards"))


@pytest.fixture(scope="module")
def unbroken(shards, tmp_path_factory):
    """The folder of a whole training, and its history."""
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, train(shards, folder)


def train(shards, folder, base=BASE, *, seed=0, on_epoch=None, **options):
    files = {"checkpoint": folder / "checkpoint", "tuned": folder / "tuned.mdl"}
    options = TrainingOptions(**QUICK | options)
    return fine_tune(shards, base, options, seed, on_epoch=on_epoch, **files)


def kill_after(number):
    def on_epoch(epoch, _):
        if epoch.number >= number:
            raise KilledError(epoch.number)

    return on_epoch


def tuned_bytes(folder):
    return (folder / "tuned.mdl").read_bytes()


def held_out_objective(shards, path):
    """Of a model's file, with each chunk by itself."""
    model, chunks = Nnet3Model.load(path), ShardChunks(shards, "chain", "validation", batch_size=1)
    loss, total, frames = ChainLoss(chunks.den_graph, leaky_hmm_coefficient=0.1), 0, 0
    for batch in chunks:
        loss(model(batch.features, indexes=batch.indexes), batch)
        total += loss.parts.lf_mmi * loss.parts.frames
        frames += loss.parts.frames
    return total / frames


def test_it_learns_and_the_history_is_that_of_the_files(shards, unbroken):
    folder, history = unbroken
    base, first, _, last = history.epochs
    assert [epoch.number for epoch in history.epochs] == [0, 1, 2, 3]
    assert last.train > first.train
    assert history.best.held_out > base.held_out
    assert base.held_out == pytest.approx(held_out_objective(shards, BASE), rel=1e-4)
    found = held_out_objective(shards, folder / "tuned.mdl")
    assert history.best.held_out == pytest.approx(found, rel=1e-4)
    assert history.settings.initial_effective_lrate == first.rate > last.rate
    assert msgspec.json.decode(msgspec.json.encode(history), type=TrainingHistory) == history


def test_only_the_layers_that_are_not_frozen_change(unbroken):
    before, after = Nnet3Model.load(BASE), Nnet3Model.load(unbroken[0] / "tuned.mdl")
    assert np.array_equal(before.transitions.tuples, after.transitions.tuples)
    for old, new in zip(before.layers, after.layers, strict=True):
        pairs = list(zip(old.state_dict().values(), new.state_dict().values(), strict=True))
        is_still = not pairs or old.name.startswith(("tdnnf", "prefinal-xent"))
        assert all(torch.equal(*pair) for pair in pairs) == is_still, old.name


def test_batch_norm_has_the_statistics_of_the_data(shards, unbroken):
    batches = padded_batches(ShardChunks(shards, "chain", batch_size=8), 8)
    rows = torch.cat([batch.features["input"].flatten(0, 1) for batch in batches])
    stored = Nnet3Model.load(unbroken[0] / "tuned.mdl").layer("normalize")
    assert ((stored.mean - rows.mean(0)) / rows.std(0)).abs().max() < 0.1
    assert_close(stored.variance, rows.var(0), rtol=0.1, atol=0)


def test_a_batch_norm_of_the_input_keeps_any_statistics_that_it_has(shards, unbroken, tmp_path):
    base = unbroken[0] / "tuned.mdl"
    train(shards, tmp_path, base, seed=1, num_epochs=1)
    models = Nnet3Model.load(base), Nnet3Model.load(tmp_path / "tuned.mdl")
    assert torch.equal(*(each.layer("normalize").variance for each in models))
    assert not torch.equal(*(each.layer("tdnn1.batchnorm").variance for each in models))


def test_training_alone_gets_an_offset_for_each_chunk(shards, tmp_path, monkeypatch):
    forward, inputs = Nnet3Model.forward, {0: [], 2: []}

    def watching(model, features, **keywords):
        inputs[scale].append((torch.is_grad_enabled(), features["input"]))
        return forward(model, features, **keywords)

    monkeypatch.setattr(Nnet3Model, "forward", watching)
    for scale in inputs:
        train(shards, tmp_path, num_epochs=2, feature_offsets=scale)
    offsets, means = [], []
    for (is_training, plain), (_, moved) in zip(*inputs.values(), strict=True):
        assert torch.equal(plain, moved) != is_training
        if is_training:
            assert (moved - plain).std(dim=1).max() < 1e-4
            offsets.append((moved - plain)[:, 0])
            means.append(plain.mean(1) - plain.mean((0, 1)))
    assert torch.cat(offsets).norm() / torch.cat(means).norm() == pytest.approx(2, rel=0.25)


def test_it_continues_after_a_kill_to_the_same_bytes(shards, unbroken, tmp_path, caplog):
    with pytest.raises(KilledError):
        train(shards, tmp_path, on_epoch=kill_after(2))
    assert not (tmp_path / "tuned.mdl").exists()
    told = []
    with caplog.at_level(logging.INFO, "egsmith"):
        history = train(shards, tmp_path, on_epoch=lambda *given: told.append(given))
    assert told == [(history.epochs[3], 3)]
    assert "epoch 3 of 3" in caplog.text
    assert (history, tuned_bytes(tmp_path)) == (unbroken[1], tuned_bytes(unbroken[0]))
    (tmp_path / "tuned.mdl").unlink()
    assert train(shards, tmp_path, on_epoch=kill_after(0)) == history
    assert tuned_bytes(tmp_path) == tuned_bytes(unbroken[0])


@pytest.mark.parametrize(
    "change", ["seed", "option", "base", "data", "code", "bit", "cut", "empty"]
)
def test_a_stale_or_damaged_checkpoint_is_ignored(shards, unbroken, tmp_path, monkeypatch, change):
    content = bytearray((unbroken[0] / "checkpoint").read_bytes())
    content[len(content) // 2] ^= change == "bit"
    (tmp_path / "checkpoint").write_bytes(content[: {"cut": -100, "empty": 0}.get(change)])
    if change == "data":
        shards = small_run(tmp_path / "other", {"left-tolerance": 4})
    if change == "code":
        monkeypatch.setattr(finetuning, "code_fingerprint", lambda *_: "other")
    keywords = {
        "seed": {"seed": 1},
        "option": {"xent_regularize": 0.2},
        "base": {"base": unbroken[0] / "tuned.mdl"},
    }.get(change, {})
    with pytest.raises(KilledError, match="1"):
        train(shards, tmp_path, on_epoch=kill_after(1), **keywords)


def test_without_held_out_utterances_the_last_epoch_is_kept(tmp_path):
    history = train(small_run(tmp_path, {"num-utts-subset": 0}), tmp_path, num_epochs=2)
    assert history.best.number == 2
    assert {epoch.held_out for epoch in history.epochs} == {None}


def spoil(monkeypatch, epoch, factor):
    """In this epoch, put noise in the output layer after each step. Gives the `on_epoch` to use."""
    step, done = NaturalGradient.step, []

    def spoiling(optimizer):
        step(optimizer)
        for group in optimizer.param_groups:
            if group["name"] == "output.affine" and len(done) + 1 == epoch:
                weights = group["params"][0].data
                weights.copy_(
                    factor * torch.arange(weights.numel()).square().sin().view_as(weights)
                )

    monkeypatch.setattr(NaturalGradient, "step", spoiling)
    return lambda *given: done.append(given)


@pytest.mark.parametrize("factor", [0.5, 1000, torch.inf])
def test_an_earlier_epoch_is_kept_if_the_last_goes_wrong(shards, tmp_path, monkeypatch, factor):
    history = train(shards, tmp_path, on_epoch=spoil(monkeypatch, 3, factor))
    assert ("diverged in epoch 3" in (history.divergence or "")) == (factor > 1)
    assert history.best.number == 2
    found = held_out_objective(shards, tmp_path / "tuned.mdl")
    assert history.best.held_out == pytest.approx(found, rel=1e-4)


def test_an_epoch_that_is_worse_by_chance_alone_is_kept(shards, tmp_path, monkeypatch):
    objectives = iter([-0.1, -0.3, -0.301, -0.4])
    monkeypatch.setattr(finetuning._Trainer, "_held_out_objective", lambda _: next(objectives))
    assert train(shards, tmp_path).best.number == 2


def test_divergence_in_the_first_epoch_is_an_error(shards, tmp_path, monkeypatch):
    with pytest.raises(DataError, match=r"diverged in epoch 1.*lower initial-effective-lrate"):
        train(shards, tmp_path, on_epoch=spoil(monkeypatch, 1, torch.inf))
    assert not any(tmp_path.iterdir())


def test_padding_joins_rare_widths_and_changes_no_output(tmp_path, unbroken):
    run = small_run(tmp_path, {"frames-per-eg": "150,120", "left-context-initial": 7})
    model = Nnet3Model.load(unbroken[0] / "tuned.mdl")
    plain = list(ShardChunks(run, "chain", batch_size=24))
    joined = list(padded_batches(plain, 24))
    assert len(joined) < len(plain) == sum(len(batch.parts) for batch in joined)
    for batch in joined:
        assert 12 <= batch.size < 48
        outputs = batch.unpadded(model(batch.features, indexes=batch.indexes))
        for part, found in zip(batch.parts, outputs, strict=True):
            assert_close(found, model(part.features, indexes=part.indexes))


def test_the_base_may_be_stored_for_decoding_with_layers_held_still(kaldi, shards, tmp_path):
    edits = "set-learning-rate-factor name=tdnn1* learning-rate-factor=0"
    kaldi(f"nnet3-am-copy --binary=false --edits='{edits}' {BASE} {tmp_path}/base")
    text = (tmp_path / "base").read_text()
    (tmp_path / "base").write_text(text.replace("<TestMode> F", "<TestMode> T"))
    before = Nnet3Model.load(tmp_path / "base")
    assert before.layer("normalize").is_frozen
    train(shards, tmp_path, tmp_path / "base", num_epochs=1)
    after = Nnet3Model.load(tmp_path / "tuned.mdl")
    assert not torch.equal(before.layer("normalize").mean, after.layer("normalize").mean)
    moved = (after.layer("tdnn1.affine").linear - before.layer("tdnn1.affine").linear).norm()
    assert moved > 0
    kaldi(f"nnet3-am-info {tmp_path}/tuned.mdl")


def test_a_recurrent_base_with_ivectors_masks_and_no_second_output(kaldi, shards, tmp_path):
    run = small_run(tmp_path, {"frames-per-eg": "60,30"}, IVECTORS)
    chunks = ShardChunks(run, "chain")
    masks = layer("masks", "first", "SpecAugmentTimeMaskComponent", "dim=4 zeroed-proportion=0.2")
    sizes = {"ivector_dim": chunks.ivector_dim, "pdfs": chunks.num_pdfs}
    config = network(masks + lstm("last", "masks", -3), **sizes)
    base = write_network(kaldi, tmp_path / "base", config, DEMO / "exp/chain/0.trans_mdl")
    history = train(run, tmp_path, base, num_epochs=1, minibatch_size=32, freeze="")
    assert history.settings.xent_regularize == 0
    assert history.best.held_out > history.epochs[0].held_out
    with pytest.raises(DataError, match=r"base: its iVector dimension is \d+, but .* is 0"):
        train(shards, tmp_path, base, freeze="")


def test_priors_are_divided_out_as_in_decoding(shards, unbroken, tmp_path):
    model = Nnet3Model.load(unbroken[0] / "tuned.mdl")
    model.priors = torch.linspace(-6, 0, model.output_dim).softmax(0)
    model.layer("output.affine").bias.data += model.priors.log()
    model.save(tmp_path / "base")
    history = train(shards, tmp_path, tmp_path / "base", num_epochs=1)
    assert history.epochs[0].held_out == pytest.approx(unbroken[1].best.held_out, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": "tdnn9"}, "freeze: no layer is named 'tdnn9'"),
        ({"freeze": "*"}, "leaves no layer to train"),
        ({"device": "cuda:99"}, "device cuda:99 is not available"),
        ({"device": "meta"}, "device meta is not available"),
        ({"device": "gpu"}, "device must be such as cpu, cuda"),
    ],
)
def test_bad_options_are_refused_at_once(shards, tmp_path, options, message):
    with pytest.raises(OptionError, match=message) as caught:
        train(shards, tmp_path, **options)
    assert "\n" not in str(caught.value)
    assert not any(tmp_path.iterdir())


def test_the_number_of_threads_is_the_option_alone(shards, tmp_path):
    seen = []
    train(
        shards,
        tmp_path,
        num_epochs=1,
        num_threads=2,
        on_epoch=lambda *_: seen.append(torch.get_num_threads()),
    )
    assert (seen, torch.get_num_threads()) == ([2], 1)


def test_a_gpu_trains_as_the_cpu_does(shards, unbroken, tmp_path):
    with pytest.raises(KilledError):
        train(shards, tmp_path, device="cuda", on_epoch=kill_after(1))
    history = train(shards, tmp_path, device="cuda")
    assert history.best.held_out == pytest.approx(unbroken[1].best.held_out, rel=0.05)


# Without a GPU it is not collected, since no test may skip in CI.
test_a_gpu_trains_as_the_cpu_does.__test__ = torch.cuda.is_available()

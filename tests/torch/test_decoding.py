"""Log-likelihoods from modules, against Kaldi's programs with the same weights."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from decoding_runs import AN4_NNET2, FSDD_NNET2, cmvn, lda_and_fmllr, matrices, selected
from egsmith import MATRIX, VECTOR, DataError, OptionError, RunFeatures, write_object
from egsmith.torch import Nnet2Model, ShardFrames
from egsmith.torch.decoding import write_log_likelihoods
from experiments import copy_demo, edit_lines
from support import DEMO, reference_data

DATA = "data/train"
IVECTORS = {"online_ivectors": "exp/ivectors"}
TRANSFORMS = {"transforms": "exp/tri_ali"}
CONTEXT = {"left-context": 3, "right-context": 2}


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """The demo with some utterances of each speaker."""
    root = copy_demo(tmp_path_factory.mktemp("few"))
    for name in ("feats.scp", "utt2spk"):
        edit_lines(root / DATA / name, lambda lines: lines[::13])
    return root


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return RunFeatures(selected(tmp_path_factory.mktemp("frames"), "frames"))


@pytest.fixture
def written(few, tmp_path):
    def write(module, features, **keywords):
        path = tmp_path / "loglikes.ark"
        count = write_log_likelihoods(module, features, DATA, path, root=few, **keywords)
        table = matrices(path)
        assert count == len(table) == 16
        return table

    return write


def assert_close(ours, theirs, tolerance=1e-3):
    assert list(ours) == list(theirs)
    for key, matrix in theirs.items():
        np.testing.assert_allclose(ours[key], matrix, atol=tolerance, rtol=0, err_msg=key)


class Tdnn(nn.Module):
    """One layer over 3 + 1 + 2 frames, and any iVector. As for chain, there are two outputs."""

    def __init__(self, features):
        super().__init__()
        torch.manual_seed(0)
        factor, pdfs = features.frame_subsampling_factor, features.num_pdfs
        self.layer = nn.Conv1d(features.input_dim, pdfs, 6, factor)
        self.of_ivector = nn.Linear(features.ivector_dim or 1, pdfs, bias=False)
        self.shapes = set()

    def forward(self, inputs, ivectors=None):
        self.shapes.add(inputs.shape[1])
        outputs = self.layer(inputs.mT).mT
        if ivectors is not None:
            outputs = outputs + self.of_ivector(ivectors)
        return outputs, -outputs

    def for_kaldi(self, kaldi, folder, has_ivectors):
        dim = self.layer.in_channels
        weights = [self.layer.weight.mT.flatten(1), self.layer.bias[:, None]]
        lines = [f"input-node name=input dim={dim}"]
        inputs = [f"Offset(input, {t})" for t in range(-3, 3)]
        if has_ivectors:
            weights.insert(1, self.of_ivector.weight)
            lines.append(f"input-node name=ivector dim={self.of_ivector.in_features}")
            inputs.append("ReplaceIndex(ivector, t, 0)")
        write_object(folder / "layer.mat", MATRIX, torch.cat(weights, 1).detach().numpy())
        lines += [
            f"component name=layer type=FixedAffineComponent matrix={folder}/layer.mat",
            f"component-node name=layer component=layer input=Append({', '.join(inputs)})",
            "output-node name=output input=layer",
        ]
        (folder / "nnet.config").write_text("\n".join(lines) + "\n")
        kaldi(f"nnet3-init {folder}/nnet.config {folder}/nnet.raw")
        return folder / "nnet.raw"


class OnWindows(nn.Module):
    """It knows nothing but one window for each frame, and returns frames x pdfs."""

    def __init__(self, features):
        super().__init__()
        torch.manual_seed(0)
        window = features.left_context + 1 + features.right_context
        self.dropout = nn.Dropout()
        self.layer = nn.Linear(window * features.input_dim, features.num_pdfs)

    def forward(self, inputs):
        return self.layer(self.dropout(inputs).flatten(1)).log_softmax(-1)


@pytest.mark.parametrize("frames_per_chunk", [None, 1, 37])
def test_an_nnet2_model_gives_what_kaldi_computes(kaldi, few, frames, written, frames_per_chunk):
    model = Nnet2Model.load(DEMO / "exp/nnet2/final.mdl")
    pipe = f"{lda_and_fmllr(DATA, 'exp/tri_ali')} nnet-am-compute exp/nnet2/final.mdl ark:- ark:-"
    ours = written(model, frames, **TRANSFORMS, frames_per_chunk=frames_per_chunk, priors=False)
    assert_close({key: np.exp(m) for key, m in ours.items()}, matrices(f"{pipe} |", few), 1e-4)

    # This program normalizes each frame again once it has divided by the priors.
    pipe = pipe.replace("nnet-am-compute", "nnet-am-compute --divide-by-priors")
    ours = written(model, frames, **TRANSFORMS, frames_per_chunk=frames_per_chunk)
    ours = {key: torch.tensor(m).softmax(1).numpy() for key, m in ours.items()}
    assert_close(ours, matrices(f"{pipe} |", few), 1e-4)


@pytest.mark.parametrize("corpus", ["an4", "fsdd"])
def test_kaldi_decodes_the_table_as_it_does_the_model(kaldi, tmp_path, corpus):
    root, data = reference_data(corpus), "data/test"
    if corpus == "an4":
        inputs, given = AN4_NNET2, {"transforms": "exp/test_transforms"}
        pipe = lda_and_fmllr(data, "exp/test_transforms")
    else:
        inputs, given, pipe = FSDD_NNET2, {}, cmvn(data, "--norm-vars=true")
    # The model's context counts, and not the section's.
    run = selected(tmp_path, "frames", {"left-context": 9}, inputs | {"root": root})
    model, table = "exp/nnet2/final.mdl", f"{tmp_path}/loglikes"
    output = f"ark,scp:{table}.ark,{table}.scp"
    module = Nnet2Model.load(root / model)
    write_log_likelihoods(module, RunFeatures(run), data, output, root=root, **given)
    system = f"--beam=10 --lattice-beam=0.5 --acoustic-scale=0.1 {model} exp/graph/HCLG.fst"
    ours = kaldi(f"latgen-faster-mapped {system} scp:{table}.scp ark:/dev/null ark,t:-", cwd=root)
    theirs = kaldi(f"{pipe} nnet-latgen-faster {system} ark:- ark:/dev/null ark,t:-", cwd=root)
    assert len(ours.stdout.split()) > 800
    assert ours.stdout == theirs.stdout


@pytest.mark.parametrize(
    ("section", "options", "has_ivectors", "given", "frames_per_chunk"),
    [
        ("nnet3", {}, False, None, 8),
        ("nnet3", {}, True, None, 8),
        ("nnet3", {"frame-subsampling-factor": 2}, True, 25, 25),
        ("nnet3", {"frames-per-eg": -1}, True, None, 3000),
        ("nnet3", {"frames-per-eg": 100}, True, None, 100),
        ("chain", {}, True, None, 150),
        ("chain", {}, True, 50, 50),
        ("chain", {}, False, 1, 1),
    ],
)
def test_chunks_give_what_nnet3_computes(
    kaldi, few, written, tmp_path, section, options, has_ivectors, given, frames_per_chunk
):
    inputs = {"online-ivectors": "exp/ivectors" if has_ivectors else None}
    features = RunFeatures(selected(tmp_path, section, CONTEXT | options, inputs))
    module = Tdnn(features)
    ours = written(module, features, frames_per_chunk=given, **(IVECTORS if has_ivectors else {}))

    network = module.for_kaldi(kaldi, tmp_path, has_ivectors)
    flags = f"--frame-subsampling-factor={features.frame_subsampling_factor} "
    flags += f"--frames-per-chunk={frames_per_chunk} "
    if has_ivectors:
        flags += "--online-ivectors=scp:exp/ivectors/ivector_online.scp --online-ivector-period=10"
    if section == "nnet3":
        priors = tmp_path / "out/work/nnet3_egs/priors.vec"
        model = (
            f"nnet3-am-init exp/nnet2/final.mdl {network} - | nnet3-am-adjust-priors - {priors} -"
        )
        network, flags = f"'{model} |'", f"{flags} --use-priors"
    given_to_kaldi = cmvn(DATA, "--norm-means=false" if has_ivectors else "")
    computed = f"{given_to_kaldi} nnet3-compute {flags} {network} ark:- ark:- |"
    assert_close(ours, matrices(computed, few))
    if section == "nnet3" and given is None and frames_per_chunk != 3000:
        assert module.shapes == {3 + frames_per_chunk + 2}


def test_a_network_on_windows_gets_what_it_was_trained_on(tmp_path):
    inputs = {"online-ivectors": "exp/ivectors", "model": "exp/tri_ali/final.mdl"}
    run = selected(tmp_path, "frames", {"num-utts-subset": 0} | CONTEXT, inputs)
    features, path = RunFeatures(run), tmp_path / "loglikes.ark"
    module = OnWindows(features)
    write_log_likelihoods(module, features, DATA, path, root=DEMO, **TRANSFORMS, **IVECTORS)
    with torch.no_grad():
        trained = [module.eval()(batch.inputs) for batch in ShardFrames(run, shuffle=False)]
    ours = np.concatenate(list(matrices(path).values()))
    np.testing.assert_allclose(ours, np.concatenate(trained) - np.log(features.priors), atol=1e-4)


def test_priors_can_be_given_or_left_out(frames, written, tmp_path):
    module = OnWindows(frames)
    plain = written(module, frames, **TRANSFORMS, priors=False)
    assert all(np.allclose(np.exp(each).sum(1), 1, atol=1e-4) for each in plain.values())
    counts = np.arange(1.0, 161)
    write_object(tmp_path / "counts.vec", VECTOR, counts)
    expected = {key: each - np.log(counts / counts.sum()) for key, each in plain.items()}
    for priors in (counts, torch.tensor(counts, requires_grad=True), tmp_path / "counts.vec"):
        assert_close(written(module, frames, **TRANSFORMS, priors=priors), expected, 1e-5)
    unseen = written(module, frames, **TRANSFORMS, priors=counts - 1)
    assert all((unseen[key] - plain[key])[:, 0].max() < np.log(161) for key in plain)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-4), (torch.bfloat16, 0.2)])
def test_inputs_take_the_type_of_the_module(frames, written, dtype, tolerance):
    expected = written(OnWindows(frames), frames, **TRANSFORMS)
    assert_close(written(OnWindows(frames).to(dtype), frames, **TRANSFORMS), expected, tolerance)


def test_each_submodule_gets_its_mode_back(frames, written):
    module = OnWindows(frames)
    module.layer.eval()
    seen = []
    module.dropout.register_forward_hook(
        lambda each, *_: seen.append(each.training or torch.is_grad_enabled())
    )
    written(module, frames, **TRANSFORMS)
    assert set(seen) == {False}
    assert [each.training for each in module.modules()] == [True, True, False]


def test_a_long_utterance_goes_through_the_module_in_pieces(tmp_path):
    features = RunFeatures(
        selected(tmp_path, "chain", CONTEXT | {"cmvn-opts": "--norm-means=false"})
    )
    stored = np.random.default_rng(0).normal(size=(50_000, 13)).astype(np.float32)
    write_object(tmp_path / "long.mat", MATRIX, stored)
    (tmp_path / "feats.scp").write_text("long long.mat\n")
    (tmp_path / "utt2spk").write_text("long speaker\n")
    module, rows = Tdnn(features), []
    module.register_forward_pre_hook(lambda _, given: rows.append(given[0].shape[:2].numel()))
    write_log_likelihoods(module, features, ".", tmp_path / "out.ark", root=tmp_path)
    assert max(rows) <= 4096
    whole, _ = module(torch.from_numpy(np.pad(stored, ((3, 3), (0, 0)), "edge"))[None])
    assert_close(matrices(tmp_path / "out.ark"), {"long": whole[0].detach().numpy()}, 1e-5)
    assert len(whole[0]) == 16_667


def nan_in_short_utterances(outputs):
    return outputs.index_fill(1, torch.tensor([7]), torch.nan) if len(outputs) < 150 else outputs


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        (lambda x: x[:, 1:], {}, r"utterance ada-001: .*\((\d+), 159\), but \(\1, 1, 160\) is"),
        (lambda x: x[1:], {}, "utterance ada-001: .* with a context of 4 and 4"),
        (lambda x: {"output": x}, {}, "returned a dict, not a tensor"),
        (nan_in_short_utterances, {}, r"utterance \S+: .* is nan at frame 0, pdf 7"),
        (lambda x: x, {"priors": np.ones(3)}, r"shape \(3,\), but the run has 160 pdfs"),
        (lambda x: x, {"priors": np.log(np.full(160, 0.1))}, "none below 0"),
        (lambda x: x, {"frames_per_chunk": 0}, "frames-per-chunk"),
    ],
)
def test_a_fault_leaves_the_old_table(frames, written, tmp_path, change, keywords, message):
    module = OnWindows(frames)
    module.register_forward_hook(lambda _, __, outputs: change(outputs))
    (tmp_path / "loglikes.ark").write_text("old")
    with pytest.raises((DataError, OptionError), match=message):
        written(module, frames, **TRANSFORMS, **keywords)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    assert module.training


class Stateful(Tdnn):
    """It caches a tensor, and acts on a change of mode as LoRA's layers do."""

    is_merged, scale = False, None

    def train(self, mode=True):
        self.is_merged = not mode
        return super().train(mode)

    def forward(self, inputs):
        if self.scale is None:
            self.scale = torch.ones(1)
        return super().forward(inputs)[0] * self.scale


def test_training_can_go_on_after_decoding(written, tmp_path):
    features = RunFeatures(selected(tmp_path, "nnet3", CONTEXT))
    module = Stateful(features)
    written(module, features)
    assert not module.is_merged
    module(torch.ones(1, 6, features.input_dim)).sum().backward()
    assert module.layer.weight.grad.any()


@pytest.mark.parametrize("wrap", [nn.DataParallel, partial(torch.compile, backend="eager")])
def test_a_wrapped_nnet2_model_keeps_its_priors(frames, written, wrap):
    model = Nnet2Model.load(DEMO / "exp/nnet2/final.mdl")
    expected = written(model, frames, **TRANSFORMS)
    assert_close(written(wrap(model), frames, **TRANSFORMS), expected, 1e-5)


@pytest.mark.parametrize("output", ["-", "| gzip -c > out.gz"])
def test_a_stream_is_not_taken_for_a_file_name(frames, few, output, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = Nnet2Model.load(DEMO / "exp/nnet2/final.mdl")
    with pytest.raises(OptionError, match="needs a table's type in front"):
        write_log_likelihoods(model, frames, DATA, output, root=few, **TRANSFORMS)
    assert not [*tmp_path.iterdir()]

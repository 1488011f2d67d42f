import copy
import re

import numpy as np
import pytest
import torch

from egsmith.errors import DataError
from egsmith.io.reader import Reader
from egsmith.nnet2.model import read_acoustic_model, write_acoustic_model
from egsmith.nnet2.network import read_network
from egsmith.nnet2.nonlinear import DropoutComponent, LogSoftmaxComponent, SoftmaxComponent
from egsmith.nnet2.routing import SumGroupComponent
from egsmith.torch import Nnet2Model
from networks import (
    RUNNABLE,
    STORED_ONLY,
    dense_layer,
    model_of,
    nonlinearity,
    time_delay_model,
    write_constants,
)
from support import DEMO, relative_error

MODEL = DEMO / "exp/nnet2/final.mdl"


@pytest.fixture
def one_layer(kaldi, tmp_path):
    def make(line):
        write_constants(tmp_path)
        reader = Reader(kaldi("nnet-init - -", input=line.format(tmp_path).encode()).stdout)
        reader.detect_binary()
        reader.expect("<Nnet>")
        write_acoustic_model(tmp_path / "mdl", model_of(*read_network(reader).components))
        return tmp_path / "mdl"

    return make


@pytest.mark.parametrize("line", RUNNABLE, ids=[line.split()[0] for line in RUNNABLE])
def test_each_layer_runs_backwards_and_forwards_and_is_saved(one_layer, tmp_path, line):
    path = one_layer(line)
    model, network = Nnet2Model.load(path), read_acoustic_model(path).network
    model.save(tmp_path / "saved")
    assert (tmp_path / "saved").read_bytes() == path.read_bytes()
    assert any(True for _ in model.parameters()) == ("learning-rate" in line)

    chunks = np.random.default_rng(0).normal(size=(2, 9, 12))
    x = torch.tensor(chunks, requires_grad=True)
    y = model.double().layers(x)
    assert relative_error(y.detach().flatten(0, 1), network.forward(chunks)) < 1e-6
    assert torch.autograd.gradcheck(model.layers, x, fast_mode=True)
    # Minibatches are padded with zeros.
    zeros = torch.zeros_like(x, requires_grad=True)
    (0 * model.layers(zeros)).sum().backward()
    assert (zeros.grad == 0).all()


@pytest.mark.parametrize(
    "original",
    [
        time_delay_model(),
        time_delay_model(last=LogSoftmaxComponent),
        model_of(
            dense_layer(3, 7),
            nonlinearity(SoftmaxComponent, 7),
            SumGroupComponent(sizes=np.int32([1, 3, 2, 1])),
        ),
    ],
    ids=["softmax", "log-softmax", "mixtures"],
)
def test_the_output_is_floored_log_posteriors(tmp_path, original):
    write_acoustic_model(tmp_path / "mdl", original)
    model = Nnet2Model.load(tmp_path / "mdl")
    features = np.random.default_rng(0).normal(size=(30, 3)).astype(np.float32)
    features[20:] *= 100
    scores = model(torch.from_numpy(features)) - model.priors.log()
    assert relative_error(scores.detach(), original.log_likelihoods(features)) < 0.02
    assert relative_error(scores.detach()[:10], original.log_likelihoods(features)[:10]) < 1e-5


def test_a_hopeless_label_still_has_a_gradient():
    model = Nnet2Model(model_of(nonlinearity(SoftmaxComponent, 4)))
    x = torch.tensor([[0.0, 0, 0, 200]], requires_grad=True)
    output = model(x)[0, 0]
    output.backward()
    assert output.item() == pytest.approx(np.log(1e-20))
    assert x.grad.tolist() == [[1, 0, 0, -1]]


def test_dropout_acts_only_in_training():
    model = Nnet2Model(model_of(DropoutComponent(dim=4, scale=0.2, proportion=0.25)))
    x = torch.ones(5000, 4)
    assert torch.equal(model.layers(x), x)
    torch.manual_seed(0)
    y = model.train().layers(x)
    assert (y == 0.2).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert y.mean().item() == pytest.approx(1, abs=0.02)


def test_weights_and_priors_survive_copying_and_saving(tmp_path):
    changed, model = copy.deepcopy(Nnet2Model.load(MODEL)).double(), Nnet2Model.load(MODEL)
    for values in [*changed.parameters(), changed.priors]:
        values.detach().mul_(2)
    model.load_state_dict(changed.state_dict())
    model.save(tmp_path / "mdl", binary=False)
    assert (tmp_path / "mdl").read_bytes().startswith(b"<TransitionModel>")
    for name, values in Nnet2Model.load(tmp_path / "mdl").state_dict().items():
        assert relative_error(values, changed.state_dict()[name]) < 1e-5


def test_kaldi_decodes_with_saved_weights(kaldi, an4, tmp_path):
    speakers = "--utt2spk=ark:data/test/utt2spk"
    features = (
        f"apply-cmvn {speakers} scp:data/test/cmvn.scp 'scp:head -25 data/test/feats.scp |' ark:- |"
        "splice-feats --left-context=3 --right-context=3 ark:- ark:- |"
        "transform-feats exp/nnet2/final.mat ark:- ark:- |"
        f"transform-feats {speakers} 'ark:cat exp/test_transforms/trans.? |' ark:- ark:- |"
    )
    model = Nnet2Model.load(an4 / "exp/nnet2/final.mdl")
    torch.manual_seed(0)
    for values in model.parameters():
        values.detach().mul_(1 + 0.05 * torch.randn_like(values))
    model.save(tmp_path / "mdl")
    assert (tmp_path / "mdl").read_bytes() != (an4 / "exp/nnet2/final.mdl").read_bytes()
    decoded = kaldi(
        f"{features} nnet-latgen-faster --acoustic-scale=0.1 --beam=12 {tmp_path}/mdl "
        "exp/graph/HCLG.fst ark:- ark:/dev/null ark,t:-",
        cwd=an4,
    ).stdout.decode()
    words = dict(line.split()[::-1] for line in (an4 / "exp/graph/words.txt").open())
    text = re.sub(r"(?<= )\d+", lambda number: words[number[0]], decoded)
    score = kaldi(
        "compute-wer --mode=present ark:data/test/text ark:-", input=text.encode(), cwd=an4
    ).stdout.decode()
    assert "Scored 25 sentences" in score
    assert float(re.search(r"%WER (\S+)", score)[1]) < 10


def test_models_that_cannot_be_loaded(one_layer, tmp_path):
    with pytest.raises(DataError, match=r"mdl: layer 0 \(PowerComponent\): .* but not run"):
        Nnet2Model.load(one_layer(STORED_ONLY[0]))
    with pytest.raises(DataError, match=r"final\.mdl: is not an nnet2 model"):
        Nnet2Model.load(DEMO / "exp/tri_ali/final.mdl")
    with pytest.raises(DataError, match="absent"):
        Nnet2Model.load(tmp_path / "absent")


@pytest.mark.parametrize("shape", [(20,), (8, 20), (2, 9, 19)])
def test_input_of_the_wrong_shape(shape):
    with pytest.raises(DataError, match="takes over 8 frames of dimension 20, not a tensor"):
        Nnet2Model.load(MODEL)(torch.zeros(shape))


def test_a_model_that_kaldi_could_not_use_is_not_saved(tmp_path):
    model = Nnet2Model(time_delay_model())
    model.layers[4].bias.detach()[0] = torch.nan
    with pytest.raises(DataError, match=r"cannot be saved: layer 4 .*: bias has a value that is"):
        model.save(tmp_path / "mdl")
    model.layers[2] = torch.nn.GELU()
    with pytest.raises(DataError, match=r"layer 2 \(GELU\) is not one of nnet2's"):
        model.save(tmp_path / "mdl")
    assert not list(tmp_path.iterdir())

import gzip

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from egsmith.nnet2 import nonlinear
from egsmith.nnet2.model import ACOUSTIC_MODEL, AcousticModel, read_acoustic_model, read_model
from networks import dense_layer, model_of, splice, time_delay_model
from support import DEMO, assert_survives_damage, relative_error

PARAMETERS = "<LearningRate> 0.5 <LinearParams> [ 1 2 ] <BiasParams> [ 3 ]"


def with_text_layer(name, fields):
    text = ACOUSTIC_MODEL.encode(time_delay_model(), binary=False).partition(b"<Nnet>")[0]
    layer = f"<{name}> {fields} </{name}>"
    return (
        text + f"<Nnet> <NumComponents> 1 <Components> {layer} </Components> </Nnet> [ ]".encode()
    )


def test_the_demo_model_is_written_back():
    path = DEMO / "exp/nnet2/final.mdl"
    assert ACOUSTIC_MODEL.encode(read_acoustic_model(path)) == path.read_bytes()


def test_an4_is_written_back_in_both_forms(kaldi, an4):
    path = an4 / "exp/nnet2/final.mdl"
    text = kaldi(f"nnet-am-copy --binary=false {path} -").stdout
    model = read_acoustic_model(path)
    assert ACOUSTIC_MODEL.encode(model) == path.read_bytes()
    assert ACOUSTIC_MODEL.encode(model, binary=False) == text
    assert ACOUSTIC_MODEL.encode(ACOUSTIC_MODEL.decode(text), binary=False) == text


@pytest.mark.parametrize("name", ["tanh.mdl", "pnorm.mdl", "pnorm.mdl.txt", "block.grad"])
def test_2014_files_become_what_kaldi_makes_of_them(kaldi, kaldi_2014, name):
    path = kaldi_2014 / "precondition" / name
    assert (
        ACOUSTIC_MODEL.encode(read_acoustic_model(path)) == kaldi(f"nnet-am-copy {path} -").stdout
    )


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("AffineComponent", PARAMETERS),
        ("AffineComponent", f"{PARAMETERS} <AvgInput> [ 1 1 ] <AvgInputCount> 2 <IsGradient> T"),
        ("AffineComponentPreconditioned", f"{PARAMETERS} <Alpha> 4"),
        (
            "AffineComponentPreconditionedOnline",
            f"{PARAMETERS} <Rank> 1 <NumSamplesHistory> 9 <Alpha> 4 <MaxChangePerSample> 0.1",
        ),
        ("SpliceMaxComponent", "<Dim> 2 <LeftContext> 1 <RightContext> 2"),
    ],
)
def test_older_spellings(kaldi, name, fields):
    old = with_text_layer(name, fields)
    today = kaldi("nnet-am-copy - -", input=old).stdout
    assert ACOUSTIC_MODEL.encode(ACOUSTIC_MODEL.decode(old)) == today


@pytest.mark.parametrize(
    ("name", "fields", "fault"),
    [
        ("LstmComponent", "", "layer 0 has the unknown type '<LstmComponent>'"),
        ("AffineComponent", PARAMETERS.replace("3", "3 4"), r"bias of shape \(2,\)"),
        ("PermuteComponent", "<Reorder> [ 0 2 ]", "not a permutation"),
        ("MaxoutComponent", "<InputDim> 7 <OutputDim> 2", "7 inputs do not make 2"),
        ("SumGroupComponent", "<Sizes> [ 2147483647 2147483647 ]", "dimension 4294967294"),
        ("SpliceMaxComponent", "<Dim> 2 <LeftContext> 2000000000 <RightContext> 0", "2000000000"),
        ("SpliceMaxComponent", "<Dim> 2 <Context> [ 1 0 ]", "must rise"),
    ],
)
def test_impossible_layers(name, fields, fault):
    with pytest.raises(DataError, match=fault):
        ACOUSTIC_MODEL.decode(with_text_layer(name, fields))


def test_layers_must_fit_together():
    with pytest.raises(DataError, match=r"layer 1 \(AffineComponent\) takes 5 values, but gets 6"):
        model_of(splice(3, [0, 1]), dense_layer(5, 4))


def test_read_model_tells_the_kinds_apart(tmp_path):
    data = ACOUSTIC_MODEL.encode(time_delay_model())
    (tmp_path / "nnet2.gz").write_bytes(gzip.compress(data))
    (tmp_path / "nnet3").write_bytes(data.replace(b"<Nnet> ", b"<Nnet3> \n"))
    transitions, model = read_model(f"gunzip -c {tmp_path}/nnet2.gz |")
    assert model.transitions is transitions
    assert (model.network.left_context, model.network.right_context) == (3, 2)
    for other in (tmp_path / "nnet3", DEMO / "exp/tri_ali/final.mdl"):
        assert read_model(other)[1] is None
        with pytest.raises(DataError, match="is not an nnet2 model"):
            read_acoustic_model(other)


def test_an4_forward_is_kaldis(kaldi, an4, an4_features):
    path = an4 / "exp/nnet2/final.mdl"
    model = read_acoustic_model(path)
    _, features = next(read_table(f"ark:{an4_features('deep')}", MATRIX))
    command = f"nnet-am-compute --pad-input=false {path} ark:- ark:-"
    expected = MATRIX.decode(kaldi(command, input=b"k " + MATRIX.encode(features)).stdout[2:])
    assert len(expected) > 512, "the features must span several batches"
    assert relative_error(model.network.forward(features[None]), expected) < 1e-5
    scores = np.log(expected / model.priors)
    np.testing.assert_allclose(model.log_likelihoods(features), scores, atol=2e-4)


def test_two_splices_are_kaldis(kaldi, tmp_path):
    model = time_delay_model()
    features = np.random.default_rng(0).normal(size=(30, 3)).astype(np.float32)
    windows = np.stack([features[t : t + 6] for t in range(25)])
    whole = model.network.forward(features[None])
    (tmp_path / "mdl").write_bytes(ACOUSTIC_MODEL.encode(model))
    command = f"nnet-am-compute --pad-input=false {tmp_path}/mdl ark:- ark:-"
    expected = MATRIX.decode(kaldi(command, input=b"k " + MATRIX.encode(features)).stdout[2:])
    assert relative_error(whole, expected) < 1e-6
    assert relative_error(model.network.forward(windows), whole) < 1e-6
    logs = time_delay_model(last=nonlinear.LogSoftmaxComponent).log_likelihoods(features)
    assert relative_error(logs, np.log(whole / model.priors)) < 1e-6


def test_log_likelihoods_refuse_what_does_not_fit():
    model = time_delay_model()
    assert model.log_likelihoods(np.zeros((5, 3))).shape == (0, 4)
    for features, fault in [
        (np.zeros((4, 3)), "4 frames are fewer than the context of 5"),
        (np.zeros((9, 2)), r"dimension 3, not an array of shape \(9, 2\)"),
        (np.full((9, 3), np.nan), "NaN"),
    ]:
        with pytest.raises(DataError, match=fault):
            model.log_likelihoods(features)
    for priors, fault in [([], "0 priors for 4 pdfs"), ([1, 1, 0, 1], "prior of pdf 2 is 0")]:
        with pytest.raises(DataError, match=fault):
            AcousticModel(model.transitions, model.network, np.float32(priors)).check_scores()


def test_damage():
    features = np.ones((9, 3))
    assert_survives_damage(
        ACOUSTIC_MODEL, time_delay_model(), lambda m: m.log_likelihoods(features)
    )

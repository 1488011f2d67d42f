"""Every file that the original programs wrote, against ours."""

import dataclasses

import numpy as np
import pytest

from egsmith.examples.scoring import compute_prob
from egsmith.nnet2.model import ACOUSTIC_MODEL, read_acoustic_model
from egsmith.products.precondition import commands
from support import relative_error

EXAMPLES = {"tanh": "tanh.egs", "pnorm": "pnorm.egs", "block": "tanh.egs"}
FLAGS = {
    "default": [],
    "default.txt": ["--binary=false"],
    "scale0.25": ["--scale=0.25"],
    "normalize": ["--normalize=true"],
    "alpha0.5": ["--alpha=0.5"],
    "norenorm": ["--renormalize=false"],
    "noprecon": ["--do-precondition=false"],
    "negscale_normalize": ["--scale=-0.25", "--normalize=true"],
    "of_model": [],
}


@pytest.fixture(autouse=True)
def folder(kaldi_2014, monkeypatch):
    monkeypatch.chdir(kaldi_2014 / "precondition")
    return kaldi_2014 / "precondition"


def call(command, *arguments):
    command.main(list(map(str, arguments)), standalone_mode=False)


def assert_alike(path, reference_path, tolerance):
    """Every field of every layer, the priors and the transition model."""
    ours, reference = read_acoustic_model(path), read_acoustic_model(reference_path)
    assert ours.transitions.numbers_like(reference.transitions)
    np.testing.assert_allclose(ours.priors, reference.priors, rtol=1e-6)
    for a, b in zip(ours.network.components, reference.network.components, strict=True):
        assert type(a) is type(b)
        for field in dataclasses.fields(b):
            value, expected = getattr(a, field.name), getattr(b, field.name)
            if field.name == "cached_with":
                continue
            if np.any(expected):
                assert relative_error(value, expected) < tolerance, (a.name, field.name)
            else:
                assert np.array_equal(value, expected), (a.name, field.name)


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("kind", ["grad", "grad.txt", "precon", "precon.txt"])
def test_gradients_and_scatters(tmp_path, name, kind):
    command = commands.nnet_gradient if "grad" in kind else commands.nnet_get_preconditioner
    binary = f"--binary={'txt' not in kind}"
    call(command, binary, f"{name}.mdl", f"ark:{EXAMPLES[name]}", tmp_path / "out")
    assert_alike(tmp_path / "out", f"{name}.{kind}", 1e-5)
    assert (tmp_path / "out").read_bytes().startswith(b"\0B") == ("txt" not in kind)


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("own_sums", [False, True])
def test_preconditioned_outputs(folder, tmp_path, name, own_sums):
    sums, gradient = f"{name}.precon", f"{name}.grad"
    if own_sums:
        sums, gradient = tmp_path / "precon", tmp_path / "grad"
        call(commands.nnet_get_preconditioner, f"{name}.mdl", f"ark:{EXAMPLES[name]}", sums)
        call(commands.nnet_gradient, f"{name}.mdl", f"ark:{EXAMPLES[name]}", gradient)
    cases = {path.name.partition(".out.")[2] for path in folder.glob(f"{name}.out.*")}
    assert len(cases) >= 3
    for case in sorted(cases - {"cached_alpha0.5"}):
        source = f"{name}.mdl" if case == "of_model" else gradient
        call(commands.nnet_precondition, *FLAGS[case], sums, source, tmp_path / "out")
        assert_alike(tmp_path / "out", f"{name}.out.{case}", 5e-4)


@pytest.mark.parametrize("name", ["tanh", "pnorm"])
@pytest.mark.parametrize("form", ["", ".txt"])
def test_cached_inverses(tmp_path, name, form):
    out, cached = tmp_path / "out", tmp_path / "cached"
    call(commands.nnet_precondition, f"{name}.precon{form}", f"{name}.grad", out, cached)
    assert_alike(cached, f"{name}.cached{form}", 1e-5)
    for flags, case in [([], "default"), (["--alpha=0.5"], "alpha0.5")]:
        # The original gave the default's result for any alpha.
        call(commands.nnet_precondition, *flags, f"{name}.cached{form}", f"{name}.grad", out)
        assert_alike(out, f"{name}.out.{case}", 5e-4)


@pytest.mark.parametrize("name", ["tanh.precon", "tanh.cached", "pnorm.cached.txt"])
def test_the_preconditioner_layer_keeps_its_bytes(folder, name):
    def layers(data):
        return [part.split(b"</AffineComponentA>")[0] for part in data.split(b"<AffineComponentA>")]

    written = ACOUSTIC_MODEL.encode(read_acoustic_model(name), binary="txt" not in name)
    _, *original = layers((folder / name).read_bytes())
    assert len(original) == 2
    assert layers(written)[1:] == original


@pytest.mark.parametrize("name", EXAMPLES)
def test_log_probability_is_kaldis(kaldi, name):
    done = kaldi(f"nnet-compute-prob {name}.mdl ark:{EXAMPLES[name]}")
    for form in ("", ".txt"):
        score = compute_prob(read_acoustic_model(f"{name}.mdl{form}"), f"ark:{EXAMPLES[name]}")
        assert score.log_prob == pytest.approx(float(done.stdout), abs=1e-5)
        assert f"accuracy is {score.accuracy:g} with total weight {score.weight:g}" in done.stderr


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("binary", ["true", "false"])
def test_kaldi_reads_what_we_write(kaldi, tmp_path, name, binary):
    gradient, out, flag = tmp_path / "grad", tmp_path / "out", f"--binary={binary}"
    call(commands.nnet_gradient, flag, f"{name}.mdl", f"ark:{EXAMPLES[name]}", gradient)
    call(commands.nnet_precondition, flag, f"{name}.precon", gradient, out)
    for path in (gradient, out):
        assert kaldi(f"nnet-am-copy {flag} {path} -").stdout == path.read_bytes()

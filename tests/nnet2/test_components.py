import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.io.matrices import MATRIX
from egsmith.io.reader import Reader
from egsmith.io.writer import Writer
from egsmith.nnet2 import nonlinear, routing
from egsmith.nnet2.component import COMPONENT_TYPES, Trainable
from egsmith.nnet2.model import ACOUSTIC_MODEL
from egsmith.nnet2.network import read_network, repeatable_arithmetic, write_network
from networks import RUNNABLE, STORED_ONLY, model_of, nonlinearity, write_constants
from support import assert_survives_damage, relative_error


def each(lines):
    return pytest.mark.parametrize("line", lines, ids=[line.split()[0] for line in lines])


@pytest.fixture(scope="module")
def made_by_kaldi(kaldi, tmp_path_factory):
    """Gives the file of a one-layer network, and the network."""
    folder = tmp_path_factory.mktemp("layers")
    write_constants(folder)
    made = {}

    def make(line):
        if line not in made:
            path = folder / f"{len(made)}.raw"
            kaldi(f"nnet-init - {path}", input=line.format(folder).encode())
            made[line] = path, decode(path.read_bytes())
        return made[line]

    return make


def decode(data):
    reader = Reader(data)
    reader.detect_binary()
    reader.expect("<Nnet>")
    return read_network(reader)


def encode(network, binary):
    writer = Writer(binary=binary).raw(b"\0B" if binary else b"")
    write_network(writer, network)
    return bytes(writer.data)


def test_every_kind_is_tested():
    tested = {f"<{line.split()[0]}>" for line in RUNNABLE + STORED_ONLY}
    assert set(COMPONENT_TYPES) - tested == {"<AffineComponentA>"}


@each(RUNNABLE + STORED_ONLY)
def test_kaldis_bytes_dimensions_and_context(kaldi, made_by_kaldi, line):
    path, network = made_by_kaldi(line)
    text = kaldi(f"raw-nnet-copy --binary=false {path} -").stdout
    assert encode(network, True) == path.read_bytes()
    assert encode(network, False) == encode(decode(text), False) == text
    info = kaldi(f"raw-nnet-info {path}").stdout.decode()
    for name in ("input_dim", "output_dim", "left_context", "right_context"):
        assert f"\n{name.replace('_', '-')} {getattr(network, name)}\n" in info


@each([line for line in RUNNABLE if "Dropout" not in line])
def test_forward_is_kaldis(kaldi, made_by_kaldi, line):
    path, network = made_by_kaldi(line)
    x = np.random.default_rng(0).normal(size=(20, 12)).astype(np.float32)
    x[8], x[9] = 0, 100 * x[9]
    command = f"nnet-compute --pad-input=false {path} ark:- ark:-"
    expected = MATRIX.decode(kaldi(command, input=b"k " + MATRIX.encode(x)).stdout[2:])
    y = network.forward(x[None])
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, expected, rtol=3e-5, atol=1e-5)


def slopes(function, point):
    found = np.empty(point.shape)
    for place in np.ndindex(point.shape):
        step = np.zeros(point.shape)
        step[place] = 1e-6
        found[place] = (function(point + step) - function(point - step)) / 2e-6
    return found


@each(RUNNABLE)
def test_backward_agrees_with_finite_differences(made_by_kaldi, line):
    (layer,) = made_by_kaldi(line)[1].seeded(3).components
    rng = np.random.default_rng(1)
    x = rng.normal(size=(4, layer.input_dim * len(layer.offsets)))
    dy = rng.normal(size=(4, layer.output_dim))
    x.flags.writeable = dy.flags.writeable = False
    expected = slopes(lambda x: (layer.forward(x) * dy).sum(), x)
    assert relative_error(layer.backward(x, layer.forward(x), dy), expected) < 1e-7
    if isinstance(layer, Trainable):
        expected = slopes(lambda m: (layer.replaced(linear=m).forward(x) * dy).sum(), layer.linear)
        assert relative_error(layer.linear_gradient(x, dy), expected) < 1e-7


@each(RUNNABLE)
def test_zeros_have_a_finite_single_precision_derivative(made_by_kaldi, line):
    (layer,) = made_by_kaldi(line)[1].seeded(3).components
    x = np.zeros((2, layer.input_dim * len(layer.offsets)), np.float32)
    y = layer.forward(x)
    dx = layer.backward(x, y, np.ones_like(y))
    assert dx.dtype == np.float32
    assert np.isfinite(dx).all()


@each(STORED_ONLY)
def test_a_layer_that_cannot_run_is_named(made_by_kaldi, line):
    with pytest.raises(DataError, match=rf"layer 0 \({line.split()[0]}\) .* not run"):
        made_by_kaldi(line)[1].forward(np.zeros((1, 9, 12), np.float32))


@each(RUNNABLE + STORED_ONLY)
def test_damage(made_by_kaldi, line):
    def use(model):
        network = model.network
        shape = 1, network.left_context + 2 + network.right_context, network.input_dim
        if shape[1] * shape[2] < 10_000:
            with repeatable_arithmetic():
                y = network.seeded(0).forward(np.ones(shape, np.float32))
            assert y.shape == (2, network.output_dim)

    model = model_of(*made_by_kaldi(line)[1].components)
    assert_survives_damage(ACOUSTIC_MODEL, model, use, rounds=100)


def test_dropout_keeps_the_mean_and_repeats():
    layer = nonlinear.DropoutComponent(dim=100, scale=0.2, proportion=0.25)
    x = np.ones((400, 100), np.float32)
    y = layer.seeded(1).forward(x)
    assert np.array_equal(layer.forward(x), x)
    assert np.array_equal(layer.seeded(1).forward(x), y)
    assert not np.array_equal(layer.seeded(2).forward(x), y)
    assert (y == np.float32(0.2)).mean() == pytest.approx(0.25, abs=0.01)
    assert y.mean() == pytest.approx(1, abs=0.01)


def test_extreme_inputs_stay_finite():
    x = np.float32([[1e30, -1e30, 3, 0]])
    softmax = nonlinearity(nonlinear.SoftmaxComponent, 4)
    assert np.array_equal(softmax.forward(x), np.float32([[1, 1e-20, 1e-20, 1e-20]]))
    pooled = routing.PnormComponent(inputs=4, outputs=2, p=4.0).forward(x)
    np.testing.assert_allclose(pooled, [[2**0.25 * 1e30, 3]], rtol=1e-6)

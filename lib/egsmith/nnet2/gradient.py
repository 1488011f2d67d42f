"""Summing a network's gradient, and the scatters of its affine layers, over minibatches."""

import numpy as np

from egsmith.arrays import Float64s, Floats
from egsmith.errors import DataError
from egsmith.nnet2.affine import Affine
from egsmith.nnet2.component import Component, Trainable
from egsmith.nnet2.model import AcousticModel
from egsmith.nnet2.network import repeatable_arithmetic
from egsmith.nnet2.nonlinear import Elementwise, Nonlinearity
from egsmith.nnet2.objective import Minibatch, Score, output_derivative, score_output
from egsmith.nnet2.scatters import AffineComponentA
from egsmith.randomness import derive_key


class GradientAccumulator:
    """Takes minibatches, and returns their gradient or, with `scatters`, their preconditioner.

    Each minibatch passes through the network in its own precision and is summed in double.
    """

    def __init__(self, model: AcousticModel, *, scatters: bool = False, seed: int = 0) -> None:
        layers = model.network.components
        model.network.check_runs()
        if not any(isinstance(layer, Affine if scatters else Trainable) for layer in layers):
            raise DataError(f"the network has no {'affine' if scatters else 'trainable'} layer")
        self.score = Score()
        self._model = model
        self._scatters = scatters
        self._seed = seed
        self._sums = [_sums_for(layer, scatters) for layer in layers]
        self._lowest = next(i for i, layer in enumerate(layers) if isinstance(layer, Trainable))

    def add(self, batch: Minibatch) -> None:
        network = self._model.network.seeded(derive_key(self._seed, "dropout", self.score.frames))
        with repeatable_arithmetic():
            activations = list(network.activations(batch.chunks))
            output = activations[-1].y
            self.score += score_output(network, output, batch.labels)
            top = output_derivative(network, output, batch.labels)
            for index, dy in network.derivatives(batch.chunks, activations, top, self._lowest):
                self._sums[index].add(*activations[index], dy)

    def result(self) -> AcousticModel:
        """The sums, laid out as the model is. A preconditioner has no priors."""
        model = self._model
        if self.score.frames == 0:
            raise DataError("there are no examples")
        with repeatable_arithmetic():
            summed = model.with_components(sums.result() for sums in self._sums)
        check_finite(summed, "gradient")
        if self._scatters:
            return AcousticModel(model.transitions, summed.network, np.zeros(0, np.float32))
        return summed


def check_finite(model: AcousticModel, what: str) -> None:
    for index, layer in enumerate(model.network.components):
        if isinstance(layer, Trainable) and not np.isfinite(layer.parameters).all():
            raise DataError(f"{model.network.describe(index)}: the {what} is NaN or infinite")


class _Sums:
    """What one layer gathers: here, nothing."""

    def __init__(self, layer: Component) -> None:
        self.layer = layer

    def add(self, x: Floats, y: Floats, dy: Floats) -> None:
        pass

    def result(self) -> Component:
        return self.layer


class _ActivationSums(_Sums):
    def __init__(self, layer: Nonlinearity) -> None:
        super().__init__(layer)
        self.gathers = layer.gathers_sums
        self.count = 0.0
        self.values = np.zeros(layer.dim if self.gathers else len(layer.value_sum))
        self.slopes = np.zeros(layer.dim if isinstance(layer, Elementwise) else 0)

    def add(self, x: Floats, y: Floats, dy: Floats) -> None:
        if self.gathers:
            self.count += len(y)
            self.values += y.sum(axis=0)
        if isinstance(self.layer, Elementwise):
            self.slopes += self.layer.slope(x, y).sum(axis=0)

    def result(self) -> Component:
        values, slopes = self.values.astype(np.float32), self.slopes.astype(np.float32)
        return self.layer.replaced(value_sum=values, deriv_sum=slopes, count=self.count)


class _GradientSums(_Sums):
    layer: Trainable

    def __init__(self, layer: Trainable) -> None:
        super().__init__(layer)
        self.gradient = np.zeros(layer.parameters.shape)

    def add(self, x: Floats, y: Floats, dy: Floats) -> None:
        self.gradient[:, :-1] += self.layer.linear_gradient(x, dy)
        self.gradient[:, -1] += dy.sum(axis=0, dtype=np.float64)

    def result(self) -> Trainable:
        return self.layer.as_gradient(self.gradient)


class _ScatterSums(_GradientSums):
    def __init__(self, layer: Affine) -> None:
        super().__init__(layer)
        self.inputs = np.zeros((layer.input_dim + 1, layer.input_dim + 1))
        self.outputs = np.zeros((layer.output_dim, layer.output_dim))

    def add(self, x: Floats, y: Floats, dy: Floats) -> None:
        super().add(x, y, dy)
        extended = np.ones((len(x), x.shape[1] + 1))
        extended[:, :-1] = x
        self.inputs += _scatter(extended)
        self.outputs += _scatter(dy.astype(np.float64))

    def result(self) -> Trainable:
        return AffineComponentA.of(super().result(), self.inputs.copy(), self.outputs.copy())


def _scatter(rows: Float64s) -> Float64s:
    # NumPy sees the transpose, computes one triangle and mirrors it.
    return rows.T @ rows


def _sums_for(layer: Component, scatters: bool) -> _Sums:
    if scatters and isinstance(layer, Affine):
        return _ScatterSums(layer)
    if isinstance(layer, Trainable):
        return _GradientSums(layer)
    return _ActivationSums(layer) if isinstance(layer, Nonlinearity) else _Sums(layer)

"""Preconditioning: an affine layer's gradient M becomes P_out M P_in.

M is (outputs, inputs + 1), and each P is the inverse of the smoothed scatter on that side.
A preconditioner is a model whose affine layers are of the kind `AffineComponentA`.
"""

import copy
import logging
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from egsmith.arrays import Float64s
from egsmith.errors import DataError, located
from egsmith.nnet2.affine import Affine
from egsmith.nnet2.component import Component, Trainable
from egsmith.nnet2.gradient import check_finite
from egsmith.nnet2.model import AcousticModel, read_acoustic_model
from egsmith.nnet2.network import repeatable_arithmetic
from egsmith.nnet2.nonlinear import Nonlinearity
from egsmith.nnet2.options import ApplyOptions, FisherOptions
from egsmith.nnet2.scatters import AffineComponentA, CacheSettings

_log = logging.getLogger(__name__)


def precondition(
    preconditioner: AcousticModel, gradient: AcousticModel, options: ApplyOptions | None = None
) -> AcousticModel:
    """Precondition, scale and normalize the trainable layers of `gradient`. The rest is kept.

    `preconditioner` must have been computed for a network with the same layers and dimensions.
    """
    options = options or ApplyOptions()
    check_fits(preconditioner, gradient)
    if options.do_precondition:
        preconditioner = with_inverses(preconditioner, options)
    with repeatable_arithmetic():
        result = gradient.with_components(
            _apply(statistics, layer, options) if isinstance(layer, Trainable) else layer
            for statistics, layer in _paired(preconditioner, gradient)
        )
    check_finite(result, "result")
    return result


def with_inverses(preconditioner: AcousticModel, options: FisherOptions) -> AcousticModel:
    """The preconditioner with inverses for `options`. It keeps those on record as made for them."""
    _check_is_preconditioner(preconditioner)
    settings = CacheSettings(options.alpha, options.renormalize)
    layers = list(preconditioner.network.components)
    for index, layer in enumerate(layers):
        if not isinstance(layer, AffineComponentA) or layer.cached_with == settings:
            continue
        with located(f"layer {index}"), repeatable_arithmetic():
            if not layer.count > 0:
                raise DataError(f"the scatters were summed over {layer.count:g} examples")
            layers[index] = layer.replaced(
                input_inverse=_inverse(layer.input_scatter / layer.count, "input", options),
                output_inverse=_inverse(layer.output_scatter / layer.count, "output", options),
                cached_with=settings,
            )
        if len(layer.input_inverse):
            _log.info("layer %d: replaced inverses made %s", index, _origin(layer.cached_with))
    return preconditioner.with_components(layers)


def gradient_in(preconditioner: AcousticModel, model: AcousticModel) -> AcousticModel:
    """The gradient that a preconditioner holds, laid out as its `model` is."""
    check_fits(preconditioner, model)
    return model.with_components(
        layer.as_gradient(held.parameters)
        if isinstance(layer, Trainable) and isinstance(held, Trainable)
        else held
        for held, layer in _paired(preconditioner, model)
    )


def sum_preconditioners(parts: Iterable[AcousticModel | str | Path]) -> AcousticModel:
    """Add preconditioners, or their files, in the order given and in double precision.

    There must be one or more, all for one network. A binary file holds a preconditioner without
    loss, so the sum is the same either way.
    """
    first: AcousticModel | None = None
    totals: list[dict[str, Float64s]] = []
    for number, source in enumerate(parts, 1):
        part = source if isinstance(source, AcousticModel) else read_acoustic_model(source)
        with (
            located(f"part {number}" if part is source else str(source)),
            np.errstate(all="ignore"),
        ):
            check_fits(part, first or part)
            terms = [_summed_fields(layer) for layer in part.network.components]
            if first is None:
                first = part
                totals = copy.deepcopy(terms)
            else:
                _add_to(totals, terms)
        del part, terms  # Or their scatters would stay while the next part is read.
    if first is None:
        raise DataError("there are no preconditioners to sum")
    with np.errstate(over="ignore"):
        total = first.with_components(map(_with_sums, first.network.components, totals))
    check_finite(total, "gradient")
    return total


def check_fits(preconditioner: AcousticModel, model: AcousticModel) -> None:
    """Refuse anything but a preconditioner made for a network of this shape."""
    _check_is_preconditioner(preconditioner)
    held, needed = len(preconditioner.network.components), len(model.network.components)
    if held != needed:
        raise DataError(f"the preconditioner has {held} layers, but the model has {needed}")
    for index, (statistics, layer) in enumerate(_paired(preconditioner, model)):
        kind = AffineComponentA if isinstance(layer, Affine) else type(layer)
        if type(statistics) is not kind or _shape(statistics) != _shape(layer):
            raise DataError(
                f"layer {index} is {statistics.name} ({_shape(statistics)}) in the preconditioner, "
                f"but {layer.name} ({_shape(layer)}) in the model"
            )


def _check_is_preconditioner(model: AcousticModel) -> None:
    layers = model.network.components
    for index, layer in enumerate(layers):
        if isinstance(layer, Affine) and not isinstance(layer, AffineComponentA):
            raise DataError(
                f"not a preconditioner: {model.network.describe(index)} has no scatters"
            )
    if not any(isinstance(layer, Affine) for layer in layers):
        raise DataError("not a preconditioner: no layer has scatters")


def _paired(a: AcousticModel, b: AcousticModel) -> Iterator[tuple[Component, Component]]:
    return zip(a.network.components, b.network.components, strict=True)


def _shape(layer: Component) -> str:
    shape = f"{layer.input_dim} to {layer.output_dim}"
    if isinstance(layer, Trainable) and layer.linear.shape[1] != layer.input_dim:
        return f"{shape}, {layer.linear.shape[1]} at a time"
    return shape


def _origin(settings: CacheSettings | None) -> str:
    if settings is None:
        return "with settings that the file does not record"
    return f"with alpha {settings.alpha} and renormalize {str(settings.renormalize).lower()}"


def _inverse(mean_scatter: Float64s, side: str, options: FisherOptions) -> Float64s:
    """It overwrites `mean_scatter`, since a copy for 9,000 pdfs takes 650 MB."""
    if not np.isfinite(mean_scatter).all():
        raise DataError(f"the {side} scatter is NaN or infinite")
    level = mean_scatter.diagonal().mean()
    if level == 0:
        raise DataError(f"the {side} scatter is zero: no derivative reaches this layer")
    fisher = mean_scatter
    fisher[np.diag_indices_from(fisher)] += options.alpha * level
    try:
        np.linalg.cholesky(fisher)
        inverse = np.linalg.inv(fisher)
    except np.linalg.LinAlgError:
        raise DataError(
            f"the {side} scatter is not positive definite with an alpha of {options.alpha}"
        ) from None
    # A file keeps one triangle, and what is read back must be what was used.
    factor = (1 + options.alpha) * level if options.renormalize else 1.0
    symmetric: Float64s = (inverse + inverse.T) * (factor / 2)
    return symmetric


def _apply(statistics: Component, layer: Trainable, options: ApplyOptions) -> Trainable:
    matrix = layer.parameters.astype(np.float64)
    if options.do_precondition and isinstance(statistics, AffineComponentA):
        matrix = statistics.output_inverse @ matrix @ statistics.input_inverse
    matrix *= options.scale
    if options.normalize and isinstance(layer, Affine) and (largest := np.abs(matrix).max()):
        matrix /= largest
        matrix *= math.sqrt(layer.output_dim / np.square(matrix).sum())
    return layer.with_parameters(matrix)


def _summed_fields(layer: Component) -> dict[str, Float64s]:
    names = ["parameters"] if isinstance(layer, Trainable) else []
    if isinstance(layer, AffineComponentA):
        names += ["input_scatter", "output_scatter"]
    if isinstance(layer, Nonlinearity):
        names += ["value_sum", "deriv_sum", "count"]
    return {name: np.asarray(getattr(layer, name), np.float64) for name in names}


def _add_to(totals: list[dict[str, Float64s]], terms: list[dict[str, Float64s]]) -> None:
    for index, (total, term) in enumerate(zip(totals, terms, strict=True)):
        for name, values in term.items():
            if values.shape != total[name].shape:
                raise DataError(f"layer {index}: {name} has another size than in the first part")
            total[name] += values


def _with_sums(layer: Component, sums: dict[str, Float64s]) -> Component:
    if isinstance(layer, Nonlinearity):
        values, slopes = (sums[name].astype(np.float32) for name in ("value_sum", "deriv_sum"))
        return layer.replaced(value_sum=values, deriv_sum=slopes, count=float(sums["count"]))
    if not isinstance(layer, Trainable):
        return layer
    gradient = layer.with_parameters(sums["parameters"])
    if isinstance(layer, AffineComponentA):
        return AffineComponentA.of(gradient, sums["input_scatter"], sums["output_scatter"])
    return gradient

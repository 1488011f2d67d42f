"""An nnet2 acoustic model as a module."""

import dataclasses
import os
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from egsmith.errors import DataError, located
from egsmith.nnet2.model import AcousticModel, read_acoustic_model, write_acoustic_model
from egsmith.nnet2.nonlinear import PROBABILITY_FLOOR, SoftmaxComponent
from egsmith.nnet2.routing import SumGroupComponent
from egsmith.torch.layers import Layer, PreciseBuffers, finite_values, floored, log_softmax, widened

ModelFile = str | os.PathLike[str]
"""A path or, as text, one of Kaldi's extended file names."""


class Nnet2Model(PreciseBuffers):
    """Returns log-posteriors, floored at log(1e-20). It starts in evaluation mode: no dropout.

    The input has the shape (..., left_context + frames + right_context, input_dim), and the output
    (..., frames, output_dim). `layers` has a module for each component, numbered as in Kaldi.
    """

    priors: Tensor

    def __init__(self, model: AcousticModel) -> None:
        super().__init__()
        network = model.network
        self._original = model
        self.transitions = model.transitions
        self.left_context, self.right_context = network.left_context, network.right_context
        self.input_dim, self.output_dim = network.input_dim, network.output_dim
        self.layers = nn.Sequential()
        for index, component in enumerate(network.components):
            with located(network.describe(index)):
                self.layers.append(Layer(component))
        self.register_buffer("priors", torch.tensor(model.priors, dtype=torch.float32))
        self.eval()

    @classmethod
    def load(cls, name: ModelFile) -> Self:
        """Read a `.mdl` file, binary or text."""
        model = read_acoustic_model(file_name(name))
        with located(os.fspath(name)):
            return cls(model)

    def save(self, name: ModelFile, *, binary: bool = True) -> None:
        """Write the model that was loaded, with the present weights and priors."""
        components = []
        with located(f"{os.fspath(name)}: cannot be saved"):
            for index, layer in enumerate(self.layers):
                if not isinstance(layer, Layer):
                    raise DataError(f"layer {index} ({type(layer).__name__}) is not one of nnet2's")
                with located(f"layer {index} ({layer.component.name})"):
                    components.append(layer.to_component())
            model = self._original.with_components(components)
            model = dataclasses.replace(model, priors=finite_values("priors", self.priors))
        write_acoustic_model(file_name(name), model, binary=binary)

    def forward(self, inputs: Tensor) -> Tensor:
        context = self.left_context + self.right_context
        if inputs.ndim < 2 or inputs.shape[-2] <= context or inputs.shape[-1] != self.input_dim:
            raise DataError(
                f"the network takes over {context} frames of dimension {self.input_dim}, "
                f"not a tensor of shape {tuple(inputs.shape)}"
            )
        *hidden, last = self.layers
        component = getattr(last, "component", None)
        is_mixture = isinstance(component, SumGroupComponent)
        for layer in hidden:
            is_softmax = isinstance(getattr(layer, "component", None), SoftmaxComponent)
            # In float16, most of a mixture's probabilities would be 0, and so would their floor.
            is_summed = is_mixture and is_softmax and layer is hidden[-1]
            inputs = layer(widened(inputs) if is_summed else inputs)
        if isinstance(component, SoftmaxComponent):
            return log_softmax(inputs)
        outputs: Tensor = last(inputs)
        if component is None or component.gives_logs:
            return outputs
        return floored(outputs, PROBABILITY_FLOOR).log()


def file_name(name: ModelFile) -> str | Path:
    return name if isinstance(name, str) else Path(name)

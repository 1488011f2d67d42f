"""Lattice-free MMI, the loss of chain models, with Kaldi's regularizers."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from egsmith.arrays import Float64s
from egsmith.errors import OptionError, located
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.initial import check_denominator
from egsmith.examples.chain.objective import OUTPUT_LIMIT, Denominator
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.codec import FST
from egsmith.io.codec import read_object
from egsmith.options import Options, option
from egsmith.torch.batches import ChainBatch, to_host
from egsmith.torch.chain_checks import check_finite, checked_supervisions
from egsmith.torch.chain_graph_check import GraphCheck
from egsmith.torch.chain_numerators import Occupancies, numerator_totals, picked
from egsmith.torch.device_denominator import DeviceDenominator
from egsmith.torch.model import ModelFile, file_name
from egsmith.torch.options import Reduction, check_reduction
from egsmith.torch.untraced import untraced

_COMPILED_DEVICES = {"cpu"}


@dataclass(frozen=True, kw_only=True)
class ChainLossOptions(Options):
    leaky_hmm_coefficient: float = option(
        1e-5, "The share of the denominator's mass that may restart at each frame.", above=0
    )
    l2_regularize: float = option(0.0, "Weight of half the squared outputs.", at_least=0)
    out_of_range_regularize: float = option(
        0.01, "Weight of half the squares by which outputs pass plus or minus 30.", at_least=0
    )
    xent_regularize: float = option(0.0, "Weight of the second output's cross-entropy.", at_least=0)
    apply_deriv_weights: bool = option(True, "Scale each frame's gradient by its stored weight.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (leak := self.leaky_hmm_coefficient) >= 1:
            raise OptionError(f"leaky-hmm-coefficient must be below 1, not {leak}")


class ChainParts(NamedTuple):
    """Objectives per weighted frame, as in Kaldi's logs, and the weighted number of `frames`.

    The penalties include their weights, but `xent` does not.
    """

    lf_mmi: float
    xent: float
    l2: float
    out_of_range: float
    frames: float


class ChainLoss(nn.Module):
    """Minus the LF-MMI objective of a minibatch and its regularizers, over its weighted examples.

    `den_graph` is a `den.fst` or its graph. The other keywords are Kaldi's flags, with its
    defaults: `leaky_hmm_coefficient`, `l2_regularize`, `out_of_range_regularize`,
    `xent_regularize` and `apply_deriv_weights`. "mean" divides by the weighted number of frames.
    `parts` has the terms of the last call. A graph that is not the examples' is refused.

    The gradient is Kaldi's. It is that of the value too, except that derivative weights scale only
    the gradient, that none flows through the cross-entropy's targets, and that an output beyond
    plus or minus 30 keeps its gradient from the denominator, which clamps it.
    """

    def __init__(
        self, den_graph: ModelFile | Acceptor, *, reduction: Reduction = "sum", **options: Any
    ) -> None:
        super().__init__()
        check_reduction(reduction)
        self._reduction = reduction
        self._options = ChainLossOptions.from_mapping(options)
        self._graph_name = "den_graph"
        if not isinstance(den_graph, Acceptor):
            self._graph_name = os.fspath(den_graph)
            den_graph = read_object(file_name(den_graph), FST)
        with located(self._graph_name):
            self._denominator = Denominator(den_graph)
            self._graph_check = GraphCheck(check_denominator(den_graph))
        # The graph follows the outputs. As buffers, `half()` would round its probabilities.
        self._on_devices: dict[object, DeviceDenominator] = {}
        self.parts: ChainParts | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_on_devices": {}}

    @untraced
    def forward(
        self,
        outputs: Tensor,
        batch: ChainBatch,
        xent_outputs: Tensor | None = None,
        *,
        name: str = "output",
    ) -> Tensor:
        """`outputs` is examples x frames x pdfs, for the supervisions called `name`.

        `xent_outputs` has the same shape, and holds logits or log-probabilities.
        """
        self.parts = None
        options = self._options
        supervisions = checked_supervisions(batch, name, outputs, xent_outputs)
        if xent_outputs is None and options.xent_regularize:
            raise OptionError(f"xent-regularize is {options.xent_regularize}, so give xent_outputs")
        if xent_outputs is not None and not options.xent_regularize:
            raise OptionError("there are xent_outputs, but xent-regularize is 0")
        with located(self._graph_name):
            self._denominator.check_pdfs(outputs.shape[2])
        weights = _example_weights(supervisions)
        deriv_weights = np.ones(outputs.shape[:2])
        if options.apply_deriv_weights:
            deriv_weights = to_host(batch.deriv_weights[name])
            check_finite(deriv_weights.sum(axis=1), batch.names, "a derivative weight")
        frame_weights = weights[:, None] * deriv_weights
        values = outputs.detach().to(torch.promote_types(outputs.dtype, torch.float32)).contiguous()
        excess = self._excess(values, batch.names)

        needs_gradient = outputs.requires_grad and torch.is_grad_enabled()
        needs_posteriors = needs_gradient or xent_outputs is not None
        numerators, posteriors = numerator_totals(
            values, supervisions, batch.names, with_posteriors=needs_posteriors
        )
        with located(self._graph_name):
            self._graph_check.check(supervisions, batch.names, name)
        gradient = torch.empty_like(values) if needs_gradient else None
        denominators = self._denominator_totals(values, gradient)
        check_finite(denominators, batch.names, "the denominator", "raise leaky-hmm-coefficient")
        lf_mmi = weights * (numerators - denominators)
        l2 = weights * _penalties(values, options.l2_regularize)
        # Kaldi gives this one no example's weight.
        out_of_range = np.zeros(len(weights))
        if excess is not None:
            out_of_range = _penalties(excess, options.out_of_range_regularize)
        objectives = lf_mmi + l2 + out_of_range
        # Their sum must fit the type of the loss too.
        fits = abs(objectives) < torch.finfo(values.dtype).max / len(objectives)
        check_finite(np.where(fits, objectives, np.inf), batch.names, "the objective")

        loss = values.new_tensor(-objectives.sum())
        if gradient is not None and posteriors is not None:
            # So far it holds the denominator's posteriors.
            places = torch.from_numpy(posteriors.places).to(values.device)
            gradient.view(-1).index_add_(0, places, values.new_tensor(-posteriors.values))
            if options.l2_regularize:
                gradient.add_(values, alpha=options.l2_regularize)
            gradient *= values.new_tensor(frame_weights[..., None])
            if excess is not None:
                scales = options.out_of_range_regularize * deriv_weights[..., None]
                gradient.addcmul_(excess, values.new_tensor(scales))
            loss = _with_gradient(loss, outputs, gradient)
        xent = np.zeros(len(weights))
        if xent_outputs is not None and posteriors is not None:
            xent, term = _cross_entropy(xent_outputs, posteriors, weights, frame_weights)
            check_finite(xent, batch.names, "the cross-entropy")
            loss = loss + options.xent_regularize * term

        frames = float(weights.sum()) * outputs.shape[1]
        means = (float(part.sum()) / (frames or 1) for part in (lf_mmi, xent, l2, out_of_range))
        self.parts = ChainParts._make((*means, frames))
        return loss if self._reduction == "sum" else loss / (frames or 1)

    def _excess(self, values: Tensor, names: list[str]) -> Tensor | None:
        """By how much outputs pass the limit, if any do and are penalized. All must be finite."""
        if (np.abs(to_host(torch.stack(values.aminmax()))) <= OUTPUT_LIMIT).all():
            return None
        check_finite(values.abs().amax(dim=(1, 2)), names, "an output of the network")
        if not self._options.out_of_range_regularize:
            return None
        return nn.functional.softshrink(values, OUTPUT_LIMIT)

    def _denominator_totals(self, values: Tensor, posteriors: Tensor | None) -> Float64s:
        leak = self._options.leaky_hmm_coefficient
        if values.device.type in _COMPILED_DEVICES:
            filled = None if posteriors is None else posteriors.numpy()
            threads = torch.get_num_threads()
            return self._denominator.totals(values.numpy(), filled, leak=leak, threads=threads)
        key = (values.device, values.dtype, values.shape[2])
        if key not in self._on_devices:
            self._on_devices[key] = DeviceDenominator(self._denominator.graph, leak, values)
        return self._on_devices[key].totals(values, posteriors)


def _example_weights(supervisions: list[Supervision]) -> Float64s:
    weights = np.array([each.weight for each in supervisions], np.float64)
    return weights.repeat([each.num_sequences for each in supervisions])


def _penalties(values: Tensor, weight: float) -> Float64s:
    """For each example, minus half the weighted sum of squares."""
    if not weight:
        return np.zeros(len(values))
    norms = to_host(torch.linalg.vector_norm(values, dim=2))
    penalties: Float64s = -0.5 * weight * np.square(norms).sum(axis=1)
    return penalties


def _cross_entropy(
    outputs: Tensor, targets: Occupancies, weights: Float64s, frame_weights: Float64s
) -> tuple[Float64s, Tensor]:
    """Each example's weighted log-probability of the targets, and the loss that they make."""
    _, frames, num_pdfs = outputs.shape
    precision = torch.promote_types(outputs.dtype, torch.float32)
    log_probs = picked(outputs.log_softmax(dim=2, dtype=precision), targets.places)
    rows = targets.places // num_pdfs
    objectives = weights * np.bincount(rows // frames, targets.values * to_host(log_probs))
    gradient = log_probs.new_tensor(-targets.values * frame_weights.take(rows))
    return objectives, _with_gradient(log_probs.new_tensor(-objectives.sum()), log_probs, gradient)


def _with_gradient(value: Tensor, argument: Tensor, gradient: Tensor) -> Tensor:
    """The scalar `value`, as a function of `argument`."""
    result: Tensor = _KnownGradient.apply(value, argument, gradient)  # type: ignore[no-untyped-call]
    return result


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, argument: Tensor, gradient: Tensor) -> Tensor:
        context.save_for_backward(gradient)
        return value.clone()

    @staticmethod
    @untraced
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[None, Tensor, None]:
        # Autograd rounds this to half precision only afterwards, so a loss scale does its work.
        return None, context.saved_tensors[0] * upstream, None

"""An nnet3 network as a module."""

import contextlib
import dataclasses
import fnmatch
import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, distributed, nn

from egsmith.arrays import Int64s
from egsmith.errors import DataError, OptionError, located
from egsmith.io.codec import read_object, write_object
from egsmith.nnet3.components.base import UnknownComponent
from egsmith.nnet3.components.framewise import BatchNormComponent
from egsmith.nnet3.context import (
    INPUT,
    IVECTOR,
    OUTPUT,
    Context,
    find_context,
)
from egsmith.nnet3.files import NNET3_FILE, Nnet3File
from egsmith.nnet3.plan import Step, make_plan
from egsmith.options import Options, option
from egsmith.randomness import derive_key
from egsmith.torch.inference import evaluating
from egsmith.torch.layers import PreciseBuffers, finite_values
from egsmith.torch.model import ModelFile, file_name
from egsmith.torch.nnet3.chunks import ChunkedModel, ChunkingOptions, Matrix
from egsmith.torch.nnet3.layers import BatchNormLayer, Nnet3Layer
from egsmith.torch.nnet3.operations import OPERATIONS
from egsmith.torch.nnet3.steps import run_steps
from egsmith.torch.untraced import untraced

Inputs = Tensor | Mapping[str, Tensor]
Times = dict[str, Int64s]

_PLANS_KEPT = 256


@dataclass(frozen=True, kw_only=True)
class _Loading(Options):
    frame_subsampling_factor: int = option(1, "Input frames for each output.", at_least=1)
    seed: int = option(0, "It decides the masks of dropout and spec-augment.")


@dataclass(frozen=True, kw_only=True)
class _Framing(Options):
    extra_left_context: int = option(0, "Rows before the network's own context.", at_least=0)
    extra_right_context: int = option(0, "Rows after the network's own context.", at_least=0)
    output_frames: int | None = option(None, "How many outputs to compute.", at_least=1)


class Nnet3Model(PreciseBuffers):
    """It starts in evaluation mode: stored batch-norm statistics, and no random masks.

    `layers` has a module for each component, in the file's order. The masks of training depend only
    on the seed, the rank, and the count of `passes` in training mode, which `state_dict` holds.
    """

    priors: Tensor
    passes: Tensor

    def __init__(self, stored: Nnet3File, **options: Any) -> None:
        super().__init__()
        settings = _Loading.from_mapping(options)
        self.frame_subsampling_factor, self._seed = settings.frame_subsampling_factor, settings.seed
        self._stored, self.network = stored, stored.network
        self.transitions = stored.transitions
        self.layers = nn.ModuleList()
        for name, component in self.network.components.items():
            if isinstance(component, UnknownComponent) or type(component) not in OPERATIONS:
                raise DataError(f"{name} is a {component.name}, which cannot be run")
            if isinstance(component, BatchNormComponent):
                self.layers.append(BatchNormLayer(name, component))
            else:
                self.layers.append(Nnet3Layer(name, component))
        self._numbers = {name: number for number, name in enumerate(self.network.components)}
        self._plans: dict[object, list[Step]] = {}
        self.register_buffer("priors", torch.tensor(stored.priors, dtype=torch.float32))
        self.register_buffer("passes", torch.tensor(0))
        self.eval()

    @classmethod
    def load(cls, name: ModelFile, **options: Any) -> Self:
        """Read a `.mdl` or `.raw` file. The keywords are `frame_subsampling_factor` and `seed`."""
        stored = read_object(file_name(name), NNET3_FILE)
        with located(os.fspath(name)):
            return cls(stored, **options)

    def save(self, name: ModelFile, *, binary: bool = True) -> None:
        """Write the file that was loaded, with the present weights, statistics and priors."""
        components = {}
        with located(f"{os.fspath(name)}: cannot be saved"):
            for layer_name in self._numbers:
                with located(layer_name):
                    components[layer_name] = self.layer(layer_name).to_component()
            stored = self._stored.with_components(components)
            priors = finite_values("priors", self.priors)
            if not np.array_equal(priors, stored.priors.astype(np.float32)):
                if self.transitions is None or priors.shape not in ((0,), (self.output_dim,)):
                    raise DataError("priors need a .mdl file, and one must stand for each output")
                stored = dataclasses.replace(stored, priors=priors)
        write_object(file_name(name), NNET3_FILE, stored, binary=binary)

    @property
    def left_context(self) -> int:
        return self._context.left

    @property
    def right_context(self) -> int:
        return self._context.right

    @property
    def input_dim(self) -> int:
        return self.network.inputs.get(INPUT, 0)

    @property
    def ivector_dim(self) -> int:
        return self.network.inputs.get(IVECTOR, 0)

    @property
    def output_dim(self) -> int:
        return (self.network.dim(OUTPUT) or 0) if OUTPUT in self.network.nodes else 0

    def layer(self, name: str) -> Nnet3Layer:
        """The module of a component."""
        if name not in self._numbers:
            raise OptionError(f"the network has no component {name!r}")
        if not isinstance(layer := self.layers[self._numbers[name]], Nnet3Layer):
            raise DataError(f"{name} has been replaced by a {type(layer).__name__}")
        return layer

    def freeze(self, *names: str) -> None:
        """These layers get no gradient, and act as in evaluation.

        A name is a component's, the start of several before a dot, or a pattern such as `tdnnf?`.
        """
        for layer in self._named(names):
            layer.requires_grad_(False).zero_grad()
            layer.is_frozen = True

    def unfreeze(self, *names: str) -> None:
        for layer in self._named(names):
            layer.requires_grad_(True).is_frozen = False

    def set_dropout_proportion(self, proportion: float, *names: str) -> None:
        """Of the named layers, or of all. `save` writes it."""
        if not 0 <= proportion <= 1:
            raise OptionError(f"the dropout proportion must be in 0 to 1, not {proportion}")
        for layer in self._named(names or ["*"]):
            if hasattr(layer.component, "proportion"):
                layer.component = layer.component.replaced(proportion=float(proportion))

    @contextlib.contextmanager
    def recomputing_batch_norm(self) -> Iterator[None]:
        """Calls inside are in training mode, without gradients. Their statistics count equally."""
        layers = [each for each in self.layers if isinstance(each, BatchNormLayer)]
        decays = [layer.decay for layer in layers]
        with evaluating(self):
            try:
                for layer in layers:
                    layer.count.zero_()
                    layer.decay = 1.0
                self.train()
                yield
            finally:
                for layer, decay in zip(layers, decays, strict=True):
                    layer.decay = decay

    @untraced
    def forward(
        self,
        inputs: Inputs,
        ivector: Tensor | None = None,
        *,
        outputs: str | Sequence[str] = OUTPUT,
        indexes: Mapping[str, Tensor] | None = None,
        **framing: Any,
    ) -> Tensor | tuple[Tensor, ...]:
        """The values of a node, or of each of several, as examples x frames x dimension.

        `inputs` is examples x rows x dimension, or a minibatch's `features`. `ivector` is examples
        x 1 x dimension. The rows are laid out as follows, with an output for every
        `frame_subsampling_factor` frames, or only the first `output_frames` of those:

            extra_left_context | left_context | frames | right_context | extra_right_context

        With a minibatch's `indexes`, those tell the times instead.
        """
        names = [outputs] if isinstance(outputs, str) else list(outputs)
        if unknown := [name for name in names if name not in self.network.nodes]:
            raise OptionError(f"the network has no node {unknown[0]!r}")
        tensors = self._checked_inputs(inputs, ivector)
        if indexes is None:
            given, wanted = self._usual_times(tensors, names, _Framing.from_mapping(framing))
        elif framing:
            raise OptionError(f"indexes tell the times, so leave out {min(framing)}")
        else:
            given, wanted = _indexed_times(indexes, tensors, names)
        key = derive_key(self._seed, "masks")
        if self.training:
            rank = (
                distributed.get_rank()
                if distributed.is_available() and distributed.is_initialized()
                else 0
            )
            key = derive_key(key, rank, int(self.passes.add_(1)))
        values = [each.transpose(0, 1).contiguous() for each in tensors.values()]
        values = run_steps(
            self._plan(given, wanted), values, self.layer, np.random.default_rng(key)
        )
        found = dict(zip(wanted, values[len(values) - len(wanted) :], strict=True))
        results = tuple(found[name].transpose(0, 1).contiguous() for name in names)
        return results[0] if isinstance(outputs, str) else results

    def compute(
        self,
        features: Matrix,
        ivectors: Matrix | None = None,
        *,
        node: str = OUTPUT,
        **options: Any,
    ) -> Tensor:
        """What `nnet3-compute` gives for one utterance's frames x dimension, in evaluation mode.

        `ivectors` is one vector, or a row for every `online_ivector_period` frames. The other
        keywords are `frames_per_chunk` and Kaldi's four extra contexts.
        """
        chunked = ChunkedModel(self, node, ChunkingOptions.from_mapping(options))
        return chunked.of_one(features, ivectors)

    def compute_each(
        self,
        utterances: Iterable[tuple[str, Matrix, Matrix | None]],
        *,
        node: str = OUTPUT,
        **options: Any,
    ) -> Iterator[tuple[str, Tensor]]:
        """Each key with its result of `compute`, from keys, features and any iVectors.

        It reads a few minutes of speech ahead, and is faster by running them together.
        """
        return ChunkedModel(self, node, ChunkingOptions.from_mapping(options)).of_each(utterances)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_plans": {}}

    @functools.cached_property
    def _context(self) -> Context:
        try:
            return find_context(self.network)
        except DataError as error:
            if self._stored.context is None:
                raise DataError(
                    f"the context cannot be told, since {error}; give indexes"
                ) from None
            return self._stored.context

    def _named(self, names: Sequence[str]) -> list[Nnet3Layer]:
        if not names:
            raise OptionError("name some layers, or all with '*'")
        found = []
        for name in names:
            patterns = (name, f"{name}.*")
            matches = [n for n in self._numbers if any(fnmatch.fnmatchcase(n, p) for p in patterns)]
            if not matches:
                raise OptionError(f"no layer is named {name!r}")
            found += matches
        return list(map(self.layer, found))

    def _checked_inputs(self, inputs: Inputs, ivector: Tensor | None) -> dict[str, Tensor]:
        named = inputs if isinstance(inputs, Mapping) else {INPUT: inputs}
        # A minibatch's features may include dense targets.
        tensors = {name: each for name, each in named.items() if name not in self.network.outputs}
        if ivector is not None:
            tensors[IVECTOR] = ivector[:, None] if ivector.ndim == 2 else ivector
        for name, tensor in tensors.items():
            if (dim := self.network.inputs.get(name)) is None:
                raise DataError(f"the network has no input {name!r}")
            if tensor.ndim != 3 or tensor.shape[2] != dim or not tensor.numel():
                raise DataError(
                    f"{name} must be examples x rows x {dim}, not {tuple(tensor.shape)}"
                )
        if len(sizes := {len(tensor) for tensor in tensors.values()}) != 1:
            raise DataError(f"the inputs must have one number of examples, not {sorted(sizes)}")
        return tensors

    def _usual_times(
        self, tensors: dict[str, Tensor], names: list[str], framing: _Framing
    ) -> tuple[Times, Times]:
        if INPUT not in tensors or any(t.shape[1] > 1 for n, t in tensors.items() if n != INPUT):
            raise DataError(f"give indexes, unless there is {INPUT!r} and others have one row each")
        rows = tensors[INPUT].shape[1]
        left = self.left_context + framing.extra_left_context
        right = self.right_context + framing.extra_right_context
        times = np.arange(0, rows - left - right, self.frame_subsampling_factor)
        if len(times) < (needed := framing.output_frames or 1):
            raise DataError(
                f"{rows} rows with a context of {left} and {right} give {len(times)} outputs, "
                f"not {needed}"
            )
        given = dict.fromkeys(tensors, np.zeros(1, np.int64)) | {INPUT: np.arange(rows) - left}
        return given, dict.fromkeys(names, times[: framing.output_frames])

    def _plan(self, given: Times, wanted: Times) -> list[Step]:
        key = tuple(tuple((n, t.tobytes()) for n, t in each.items()) for each in (given, wanted))
        plan = self._plans.pop(key, None) or make_plan(self.network, given, wanted)
        self._plans[key] = plan
        if len(self._plans) > _PLANS_KEPT:
            del self._plans[next(iter(self._plans))]
        return plan


def _indexed_times(
    indexes: Mapping[str, Tensor], tensors: dict[str, Tensor], names: list[str]
) -> tuple[Times, Times]:
    """A node that the examples do not name gets the times of their output."""
    times = {}
    for name, rows in indexes.items():
        _, times[name], others = rows.cpu().numpy().astype(np.int64).T
        if others.any() or len(np.unique(times[name])) < len(others):
            raise DataError(f"the indexes of {name} must differ in their times alone")
    for name, tensor in tensors.items():
        if len(times.get(name, ())) != tensor.shape[1]:
            raise DataError(f"the indexes do not have the {tensor.shape[1]} rows of {name}")
    given = {name: times.pop(name) for name in tensors}
    usual = times.get(OUTPUT, next(iter(times.values())) if len(times) == 1 else None)
    wanted = {name: found for name in names if (found := times.get(name, usual)) is not None}
    if lacking := set(names) - wanted.keys():
        raise DataError(f"the indexes have no times for {min(lacking)}, nor for {OUTPUT}")
    return given, wanted

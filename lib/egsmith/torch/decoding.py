"""Writing a module's log-likelihoods for a data directory, as Kaldi's decoders take them."""

import contextlib
import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from egsmith.arrays import Float32s
from egsmith.errors import DataError, OptionError, located
from egsmith.io.codec import read_object
from egsmith.io.matrices import DOUBLE_VECTOR, MATRIX
from egsmith.io.specifiers import is_specifier
from egsmith.io.table_writer import TableWriter
from egsmith.nnet3.context import OUTPUT
from egsmith.options import Options, option
from egsmith.products.run_features import Name, RunFeatures, UtteranceFeatures
from egsmith.shards.priors import priors_from_counts
from egsmith.torch.batches import to_host
from egsmith.torch.inference import ChunkedModule, ChunkWidth, evaluating
from egsmith.torch.model import Nnet2Model, file_name
from egsmith.torch.nnet3.chunks import ChunkedModel, ChunkingOptions
from egsmith.torch.nnet3.model import Nnet3Model

Priors = Tensor | ArrayLike | Name | Literal[False] | None
Utterances = Iterable[UtteranceFeatures]
Outputs = Iterator[tuple[str, Float32s]]

# For a module that was trained on whole utterances, or on pieces of any length.
_LONG_CHUNK_FRAMES = 3000


@dataclass(frozen=True, kw_only=True)
class _Chunking(Options):
    frames_per_chunk: int | None = option(None, "Input frames in a chunk.", at_least=1)


def write_log_likelihoods(
    module: nn.Module,
    features: RunFeatures,
    data: Name,
    output: Name,
    *,
    root: Name = ".",
    transforms: Name | None = None,
    online_ivectors: Name | None = None,
    spk_vecs: Name | None = None,
    relocate: Mapping[str, Name] | None = None,
    priors: Priors = None,
    frames_per_chunk: int | None = None,
    **extra_contexts: int,
) -> int:
    """Write the table that `latgen-faster-mapped` decodes, and return its number of utterances.

    `module` gets what the datasets of the section of `features` give, and returns chunks x frames x
    pdfs, or a tuple that starts with that. `output` is a wspecifier or a file. `data` and the next
    five arguments are those of `RunFeatures.read`.

    The logarithms of `priors` are subtracted: (pdfs,) priors or counts, a file of them, or False
    for none. They default to a Kaldi model's own, or else to those of `features`.
    `frames_per_chunk` counts input frames, and defaults to the width of the section's examples.
    An `Nnet3Model` also takes Kaldi's four extra contexts, such as `extra_left_context`.
    """
    _Chunking(frames_per_chunk=frames_per_chunk)
    if not isinstance(features, RunFeatures):
        raise OptionError(f"features must be a RunFeatures, not a {type(features).__name__}")
    if not isinstance(module, nn.Module):
        raise OptionError(f"module must be a torch.nn.Module, not a {type(module).__name__}")
    module = _unwrapped(module)
    width, features = _width(module, features, frames_per_chunk), copy.copy(features)
    if isinstance(module, Nnet3Model):
        chunking = _nnet3_chunking(module, features, width, extra_contexts)
        # It repeats the edge frames itself.
        features.left_context = features.right_context = 0
    elif extra_contexts:
        raise OptionError(f"{min(extra_contexts)} is no argument for a {type(module).__name__}")
    elif isinstance(module, Nnet2Model):
        features.left_context, features.right_context = module.left_context, module.right_context
    log_priors = np.log(_priors(module, features, priors))
    utterances = features.read(
        data,
        root=root,
        transforms=transforms,
        online_ivectors=online_ivectors,
        spk_vecs=spk_vecs,
        relocate=relocate,
    )
    if isinstance(module, Nnet3Model):
        results = _nnet3_outputs(module, chunking, utterances)
    else:
        results = _one_by_one(ChunkedModule(module, features, width), os.fspath(data), utterances)
    with (
        TableWriter(_target(output), MATRIX) as table,
        contextlib.closing(utterances),
        evaluating(module),
    ):
        for key, outputs in results:
            with located(f"{os.fspath(data)}: utterance {key}"):
                _check_finite(outputs)
            outputs -= log_priors
            table.write(key, outputs)
    return table.count


def _one_by_one(module: ChunkedModule, data: str, utterances: Utterances) -> Outputs:
    for utterance in utterances:
        with located(f"{data}: utterance {utterance.key}"):
            outputs = module.outputs(utterance)
        yield utterance.key, outputs


def _nnet3_outputs(model: Nnet3Model, chunking: ChunkingOptions, utterances: Utterances) -> Outputs:
    inputs = ((u.key, u.inputs, u.ivectors if model.ivector_dim else None) for u in utterances)
    for key, values in ChunkedModel(model, OUTPUT, chunking).of_each(inputs):
        yield key, values.to("cpu", torch.float32).numpy()


def _nnet3_chunking(
    model: Nnet3Model, features: RunFeatures, width: ChunkWidth, extra_contexts: dict[str, int]
) -> ChunkingOptions:
    """A recurrence gets as many frames to settle as the run's examples give it."""
    factor = features.frame_subsampling_factor
    if (model.frame_subsampling_factor, model.output_dim) != (factor, features.num_pdfs):
        raise DataError(
            f"the model has {model.output_dim} outputs and was loaded with a "
            f"frame_subsampling_factor of {model.frame_subsampling_factor}, but the run has "
            f"{features.num_pdfs} and {factor}"
        )
    forwards, backwards = model.network.recurrence()
    chunking: dict[str, Any] = {
        "frames_per_chunk": factor * width.outputs,
        "extra_left_context": forwards * max(features.left_context - model.left_context, 0),
        "extra_right_context": backwards * max(features.right_context - model.right_context, 0),
        "online_ivector_period": features.ivector_period or 1,
        **extra_contexts,
    }
    return ChunkingOptions.from_mapping(chunking)


def _unwrapped(module: nn.Module) -> nn.Module:
    """A wrapper hides a Kaldi model, and a distributed one would wait for the other ranks."""
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(module.module)
    # `torch.compile` keeps the module under this name.
    return _unwrapped(module.get_submodule("_orig_mod")) if hasattr(module, "_orig_mod") else module


def _target(output: Name) -> str | Path:
    if isinstance(output, str) and is_specifier(output):
        return output
    if isinstance(output, str) and (output == "-" or output.lstrip().startswith("|")):
        raise OptionError(f"output {output!r} needs a table's type in front: 'ark:{output}'")
    return Path(output)


def _width(module: nn.Module, features: RunFeatures, frames: int | None) -> ChunkWidth:
    widths = () if isinstance(module, Nnet2Model) else features.chunk_sizes
    is_fixed = frames is None and len(widths) == 1
    frames = frames or (widths[0] if widths else _LONG_CHUNK_FRAMES)
    return ChunkWidth(-(-frames // features.frame_subsampling_factor), is_fixed)


def _priors(module: nn.Module, features: RunFeatures, given: Priors) -> Float32s:
    """(pdfs,) numbers above 0, which are 1 where nothing is to be subtracted."""
    name = "priors"
    if given is None and isinstance(module, Nnet2Model | Nnet3Model) and len(module.priors):
        name, given = "the model's priors", module.priors
    elif given is None:
        name, given = "the run's priors", features.priors
    if given is None or given is False:
        return np.ones(features.num_pdfs, np.float32)
    if isinstance(given, str | os.PathLike):
        name, given = os.fspath(given), read_object(file_name(given), DOUBLE_VECTOR)
    elif isinstance(given, Tensor):
        given = to_host(given)
    counts = np.asarray(given, np.float64)
    if counts.shape != (features.num_pdfs,):
        raise DataError(
            f"{name}: have the shape {counts.shape}, but the run has {features.num_pdfs} pdfs"
        )
    if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.max() > 0):
        raise DataError(f"{name}: must be finite, none below 0, and not all 0")
    return priors_from_counts(counts, counts.max() * 1e-30)


def _check_finite(outputs: Float32s) -> None:
    if not np.isfinite(outputs).all():
        frame, pdf = np.argwhere(~np.isfinite(outputs))[0]
        raise DataError(f"the module's output is {outputs[frame, pdf]} at frame {frame}, pdf {pdf}")

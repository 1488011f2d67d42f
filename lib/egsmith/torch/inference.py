"""Running a module over one utterance, in chunks like the examples that it was trained on."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import DataError
from egsmith.products.run_features import RunFeatures, UtteranceFeatures

_INPUT_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class ChunkWidth:
    outputs: int
    is_fixed: bool = False
    """Whether the module may know no other, so that a shorter utterance is padded to it."""


@contextlib.contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Afterwards each submodule has its own mode again: some may have been frozen."""
    modes = [(each, each.training) for _, each in module.named_modules(remove_duplicate=False)]
    try:
        if any(was_training for _, was_training in modes):
            module.eval()
        # What a module caches in inference mode would be of no use in later training.
        with torch.no_grad():
            yield
    finally:
        for each, was_training in modes:
            # Parents come first. Some modules do more in `train` than set the mode.
            if each.training != was_training:
                each.train(was_training)


class ChunkedModule:
    """Gives `module` inputs of chunks x rows x dimension, and any iVectors of chunks x 1 x dim."""

    def __init__(self, module: nn.Module, features: RunFeatures, width: ChunkWidth) -> None:
        self._module = module
        self._features = features
        self._width = width
        self._context = features.left_context + features.right_context
        tensors = itertools.chain(module.parameters(), module.buffers())
        first = next((t for t in tensors if t.is_floating_point()), torch.empty(0, device="cpu"))
        self._device, self._dtype = first.device, first.dtype

    def outputs(self, utterance: UtteranceFeatures) -> Float32s:
        """ceil(frames / subsampling factor) x pdfs."""
        factor = self._features.frame_subsampling_factor
        count = -(-(len(utterance.inputs) - self._context) // factor)
        width = self._width.outputs if self._width.is_fixed else min(self._width.outputs, count)
        rows = np.arange(factor * width + self._context)
        outputs = np.empty((count, self._features.num_pdfs), np.float32)
        step = width * max(1, _INPUT_ROWS_AT_ONCE // len(rows))
        for first in range(0, count, step):
            firsts = np.arange(first, min(first + step, count), width)
            ends = np.minimum(firsts + width, count)
            # The last chunk reaches back to be as wide as the rest, and only its end is kept.
            starts = np.maximum(ends - width, 0)
            inputs = [utterance.inputs.take(factor * starts[:, None] + rows, axis=0, mode="clip")]
            if utterance.ivectors is not None:
                inputs.append(self._ivectors(utterance.ivectors, firsts, ends))
            chunks = self._run(inputs, width)
            outputs[first : firsts[-1]] = chunks[:-1].reshape(-1, outputs.shape[1])
            outputs[firsts[-1] : ends[-1]] = chunks[
                -1, firsts[-1] - starts[-1] : count - starts[-1]
            ]
        return outputs

    def _ivectors(self, ivectors: Float32s, firsts: Int64s, ends: Int64s) -> Float32s:
        """As in Kaldi's decoders: the one halfway between a chunk's first and last new output."""
        middles = self._features.frame_subsampling_factor * (firsts + ends - 1) // 2
        rows: Int64s = middles[:, None] // self._features.ivector_period
        return ivectors.take(rows, axis=0, mode="clip")

    def _run(self, inputs: list[Float32s], width: int) -> Float32s:
        tensors = [torch.from_numpy(each).to(self._device, self._dtype) for each in inputs]
        given = " and ".join(str(each.shape) for each in inputs)
        try:
            result = self._module(*tensors)
        except Exception as error:
            error.add_note(f"The module was given input of shape {given}.")
            raise
        if isinstance(result, tuple | list) and result:
            result = result[0]
        if not isinstance(result, Tensor):
            raise DataError(f"the module returned a {type(result).__name__}, not a tensor")
        needed = (len(inputs[0]), width, self._features.num_pdfs)
        if _without_ones(result.shape) != _without_ones(needed):
            features = self._features
            raise DataError(
                f"the module's output has the shape {tuple(result.shape)}, but {needed} is needed "
                f"for input of shape {given}, with a context of {features.left_context} and "
                f"{features.right_context} and frame-subsampling-factor "
                f"{features.frame_subsampling_factor}"
            )
        return result.to("cpu", torch.float32).numpy().reshape(needed)


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    """The losses ignore axes of length 1, so a module may have dropped or kept any."""
    return [size for size in shape if size != 1]

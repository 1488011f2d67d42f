"""Running a model on whole utterances, in the chunks into which Kaldi's decoders cut them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from egsmith.errors import DataError, located
from egsmith.nnet3.context import edges_matter, time_period
from egsmith.options import Options, option
from egsmith.torch.inference import evaluating

if TYPE_CHECKING:
    from egsmith.torch.nnet3.model import Nnet3Model

Matrix = Tensor | ArrayLike

_ROWS_AT_ONCE = 2048
_FRAMES_POOLED = 16_000
_PADDED_TO_OUTPUTS = 8
# Kaldi's decoders allow as much.
_MOST_FRAMES_PAST_IVECTORS = 50


@dataclass(frozen=True, kw_only=True)
class ChunkingOptions(Options):
    frames_per_chunk: int = option(50, "Input frames in a chunk, without context.", at_least=1)
    extra_left_context: int = option(0, "Frames before the network's own context.", at_least=0)
    extra_right_context: int = option(0, "Frames after the network's own context.", at_least=0)
    extra_left_context_initial: int = option(-1, "The first chunk's, unless -1.", at_least=-1)
    extra_right_context_final: int = option(-1, "The last chunk's, unless -1.", at_least=-1)
    online_ivector_period: int = option(10, "Frames for each row of the iVectors.", at_least=1)


class _Utterance(NamedTuple):
    frames: Tensor
    ivectors: Tensor | None


class _Shape(NamedTuple):
    outputs: int
    extra_left: int
    extra_right: int


class ChunkedModel:
    """Chunks of one shape go through `model` together, even those of different utterances."""

    def __init__(self, model: "Nnet3Model", node: str, options: ChunkingOptions) -> None:
        self._model, self._node, self._options = model, node, options
        self._factor = model.frame_subsampling_factor
        # Each chunk starts at a multiple of this.
        self._step = math.lcm(self._factor, time_period(model.network))
        self._edges_matter = edges_matter(model.network)

    def of_one(self, features: Matrix, ivectors: Matrix | None) -> Tensor:
        return self._outputs([self._checked(features, ivectors)])[0]

    def of_each(
        self, utterances: Iterable[tuple[str, Matrix, Matrix | None]]
    ) -> Iterator[tuple[str, Tensor]]:
        keys, pooled, frames = list[str](), list[_Utterance](), 0
        for key, features, ivectors in utterances:
            with located(f"utterance {key}"):
                pooled.append(self._checked(features, ivectors))
            keys.append(key)
            if (frames := frames + len(pooled[-1].frames)) >= _FRAMES_POOLED:
                yield from zip(keys, self._outputs(pooled), strict=True)
                keys, pooled, frames = [], [], 0
        yield from zip(keys, self._outputs(pooled), strict=True)

    def _checked(self, features: Matrix, ivectors: Matrix | None) -> _Utterance:
        model = self._model
        like = next(model.parameters(), model.priors)
        frames = torch.as_tensor(features).to(like)
        if frames.shape[1:] != (model.input_dim,) or len(frames) == 0:
            raise DataError(
                f"features must be frames x {model.input_dim}, not {tuple(frames.shape)}"
            )
        if ivectors is None:
            if model.ivector_dim:
                raise DataError("the network needs iVectors")
            return _Utterance(frames, None)
        vectors, period = torch.as_tensor(ivectors).to(like), self._options.online_ivector_period
        if vectors.ndim not in (1, 2) or vectors.shape[-1] != model.ivector_dim:
            raise DataError(
                f"the network takes iVectors of {model.ivector_dim}, not {tuple(vectors.shape)}"
            )
        if vectors.ndim == 1:
            return _Utterance(frames, vectors[None])
        if not 0 < len(vectors) * period >= len(frames) - _MOST_FRAMES_PAST_IVECTORS:
            raise DataError(
                f"{len(vectors)} iVectors of period {period} do not cover {len(frames)} frames"
            )
        return _Utterance(frames, vectors)

    def _outputs(self, utterances: list[_Utterance]) -> list[Tensor]:
        by_shape = defaultdict(list)
        for number, utterance in enumerate(utterances):
            for first, shape in self._cut(utterance):
                by_shape[shape].append((number, first))
        results: dict[int, Tensor] = {}
        with evaluating(self._model):
            for shape, places in by_shape.items():
                rows = shape.extra_left + self._factor * shape.outputs + shape.extra_right
                at_once = max(1, _ROWS_AT_ONCE // rows)
                for some in (places[n : n + at_once] for n in range(0, len(places), at_once)):
                    chunks = self._run([(utterances[n], first) for n, first in some], shape)
                    for (number, first), chunk in zip(some, chunks, strict=True):
                        total = -(-len(utterances[number].frames) // self._factor)
                        if number not in results:
                            results[number] = chunk.new_empty(total, chunk.shape[1])
                        results[number][first : first + len(chunk)] = chunk[: total - first]
        return [results[number] for number in range(len(utterances))]

    def _cut(self, utterance: _Utterance) -> Iterator[tuple[int, _Shape]]:
        """The number of each chunk's first output, and its shape."""
        options, total = self._options, -(-len(utterance.frames) // self._factor)
        if not self._edges_matter and (utterance.ivectors is None or len(utterance.ivectors) == 1):
            # Wide chunks repeat less context, and a little padding leaves far fewer shapes.
            options = ChunkingOptions(frames_per_chunk=_ROWS_AT_ONCE)
            total += -total % _PADDED_TO_OUTPUTS
        width = -(-options.frames_per_chunk // self._step) * self._step // self._factor
        for first in range(0, total, width):
            left, right = options.extra_left_context, options.extra_right_context
            if first == 0 and options.extra_left_context_initial >= 0:
                left = options.extra_left_context_initial
            if first + width >= total and options.extra_right_context_final >= 0:
                right = options.extra_right_context_final
            outputs = total - first
            if not self._edges_matter and options is self._options:
                # Padded to the others' width, the last chunk needs no plan or pass of its own.
                outputs = width if first else outputs + -outputs % _PADDED_TO_OUTPUTS
            yield first, _Shape(min(width, outputs), left, right)

    def _run(self, chunks: list[tuple[_Utterance, int]], shape: _Shape) -> Tensor:
        model, (outputs, left, right) = self._model, shape
        last, period = self._factor * (outputs - 1), self._options.online_ivector_period
        times = np.arange(-left - model.left_context, last + model.right_context + right + 1)
        rows, vectors = [], []
        for (frames, ivectors), first in chunks:
            start = self._factor * first
            rows.append(frames[(start + times).clip(0, len(frames) - 1)])
            if ivectors is not None:
                unpadded = min(last, (len(frames) - 1 - start) // self._factor * self._factor)
                vectors.append(ivectors[min((start + unpadded // 2) // period, len(ivectors) - 1)])
        ivector = torch.stack(vectors) if vectors else None
        extra = {"extra_left_context": left, "extra_right_context": right}
        values: Tensor = model(torch.stack(rows), ivector, outputs=self._node, **extra)
        return values

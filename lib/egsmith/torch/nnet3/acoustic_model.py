"""A decoder's view of an nnet3 model: log-likelihoods for one utterance at a time, as arrays."""

from pathlib import Path

import torch

from egsmith.arrays import Float32s
from egsmith.nnet3.context import OUTPUT
from egsmith.products.nnet3.network import WARM_UP_FRAMES
from egsmith.torch.nnet3.chunks import ChunkedModel, ChunkingOptions
from egsmith.torch.nnet3.model import Nnet3Model

# A chunk has one iVector, as in training. Kaldi's 50 would spend most of the work on context.
_FRAMES_PER_CHUNK = 150


class AcousticModel:
    """Utterances that ran together would round by their company, so each runs by itself."""

    def __init__(self, path: Path, frame_subsampling_factor: int, ivector_period: int) -> None:
        model = Nnet3Model.load(path, frame_subsampling_factor=frame_subsampling_factor)
        before, after = (WARM_UP_FRAMES * each for each in model.network.recurrence())
        chunking = ChunkingOptions(
            frames_per_chunk=_FRAMES_PER_CHUNK,
            extra_left_context=before,
            extra_right_context=after,
            online_ivector_period=ivector_period,
        )
        self._network = ChunkedModel(model, OUTPUT, chunking)
        self._log_priors = model.priors.log() if len(model.priors) else 0

    @torch.inference_mode()
    def log_likelihoods(self, features: Float32s, ivectors: Float32s | None) -> Float32s:
        """Outputs x pdfs, from frames x dimension and an iVector for each period."""
        outputs = self._network.of_one(features, ivectors)
        outputs -= self._log_priors
        return outputs.numpy()

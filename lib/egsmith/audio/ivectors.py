"""Online iVectors, as a decoder computes them for an utterance whose speaker is new to it."""

from pathlib import Path
from typing import Self

import numpy as np

from egsmith.arrays import Float32s
from egsmith.audio.ivectors_estimation import (
    choose_gaussians,
    follow,
    prior,
    score_map,
    statistics_of,
)
from egsmith.audio.ivectors_model import ExtractorModel, read_extractor
from egsmith.errors import DataError
from egsmith.experiment.model_files import ExtractorFiles
from egsmith.features.online_cmvn import OnlineCmvn
from egsmith.features.pipeline import FeaturePipeline
from egsmith.features.plan import (
    CmvnOptions,
    OnlineSpec,
    PipelineSpec,
    SpliceOptions,
    WindowOptions,
)

_FRAMES_AT_ONCE = 5000


class IvectorExtractor:
    """Does what `ivector-extract-online2` does when each utterance is its own speaker."""

    def __init__(self, model: ExtractorModel, files: ExtractorFiles) -> None:
        """`model` must be as `read_extractor` gives it. `files` gives the decoder's settings."""
        self.dim: int = model.subspace.bases[0].shape[1]
        self.feature_dim: int = model.cmvn_stats.shape[1] - 1
        self.period = files.period
        self._files = files
        self._gaussians = len(model.ubm.weights)
        self._prior_offset = model.subspace.prior_offset
        self._scorer = score_map(model.ubm)
        self._statistics = statistics_of(model.subspace)

        cmvn = model.cmvn.narrowed(CmvnOptions)
        splice = SpliceOptions(left_context=files.left_context, right_context=files.right_context)
        spec = PipelineSpec(cmvn, splice=splice, lda=model.lda.tolist())
        self._lda = FeaturePipeline(spec, self.feature_dim)
        # Kaldi's own text keeps only seven digits.
        stats = "\n".join(" ".join(map(repr, row)) for row in model.cmvn_stats.tolist())
        online = OnlineSpec(model.cmvn.narrowed(WindowOptions), f"[\n{stats} ]")
        self._cmvn = OnlineCmvn(cmvn, online, self.feature_dim) if cmvn.norm_means else None
        self._cmvn_window = model.cmvn.cmn_window

    @classmethod
    def read(cls, files: ExtractorFiles, root: Path) -> Self:
        """Load `files`, whose paths start in `root`, and check that they fit one another."""
        return cls(read_extractor(files, root), files)

    def extract(self, features: Float32s) -> Float32s:
        """The iVectors of one utterance's (frames, feature_dim), which have had no CMVN.

        Returns (frames / period rounded up, dim). Row i has seen frames 0 to i * period.
        """
        if len(features) and features.shape[1:] != (self.feature_dim,):
            raise DataError(
                f"the features have dimension {features.shape[-1]}, but the iVector extractor "
                f"{self._files.extractor} takes {self.feature_dim}"
            )
        files, period = self._files, self.period
        ivectors = np.empty((-(-len(features) // period), self.dim), np.float32)
        posterior = prior(self.dim, self._prior_offset)
        # Each piece reads a CMVN window before itself again, so is no shorter than that.
        step = -(-max(_FRAMES_AT_ONCE, self._cmvn_window) // period)
        start = 0
        for first in range(0, len(ivectors), step):
            rows = ivectors[first : first + step]
            ends = np.arange(first, first + len(rows)) * period + 1
            for_ubm, for_extractor = self._inputs(features, start, int(ends[-1]))
            most = min(files.num_gselect, self._gaussians)
            chosen, weights = choose_gaussians(
                for_ubm, self._scorer, self._gaussians, most, float(files.min_post)
            )
            weights *= np.float32(files.posterior_scale)
            frames = (for_extractor, chosen, weights, ends - start)
            prior_terms = (self._prior_offset, float(files.max_count))
            follow(posterior, self._statistics, *frames, *prior_terms, rows)
            if not (weights[:, 0].all() and np.isfinite(rows).all()):
                raise DataError(
                    f"{files.extractor} gives no finite iVectors: the features or the extractor "
                    "have NaN, infinite or huge values"
                )
            start = int(ends[-1])
        return ivectors

    def _inputs(self, features: Float32s, start: int, end: int) -> tuple[Float32s, Float32s]:
        """Frames `start` to `end` after splicing and LDA: for the UBM, and for the extractor."""
        left, right = self._lda.context
        first = max(start - left - self._cmvn_window, 0)
        plain = np.array(features[first : end + right], np.float32, order="C")
        rows = np.arange(start - first, end - first)
        normalized = plain
        if self._cmvn is not None:
            normalized = self._cmvn.apply(plain, np.zeros((2, self.feature_dim + 1)))
        for_ubm = self._lda.apply(normalized, None, None, rows)
        if self._files.online_cmvn_iextractor or normalized is plain:
            return for_ubm, for_ubm
        return for_ubm, self._lda.apply(plain, None, None, rows)

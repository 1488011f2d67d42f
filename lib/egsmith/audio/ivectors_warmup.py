"""A small piece of work, by which `egsmith compile` reaches the kernels of iVectors."""

from pathlib import Path

import numpy as np

from egsmith.audio.ivectors import IvectorExtractor
from egsmith.audio.ivectors_model import DiagonalGmm, ExtractorModel, Subspace
from egsmith.experiment.base_model import ExtractorFiles
from egsmith.features.plan import OnlineCmvnOptions


def warm_up() -> None:
    one = np.ones((1, 1))
    ubm, subspace = DiagonalGmm(one[0], one, one), Subspace([one], [one[0]], 1.0)
    lda = one.astype(np.float32)
    model = ExtractorModel(OnlineCmvnOptions(), np.ones((2, 2)), lda, ubm, subspace)
    unread = Path()
    files = ExtractorFiles(unread, unread, unread, unread, unread, left_context=0, right_context=0)
    IvectorExtractor(model, files).extract(np.ones((2, 1), np.float32))

"""A finished run's `degs/`, as `RunFeatures` reads it. The model may be of either kind."""

from pathlib import Path

import numpy as np

from egsmith.arrays import Float32s
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE
from egsmith.features.plan import Plan
from egsmith.io.codec import read_object
from egsmith.nnet2.model import read_model
from egsmith.nnet3.files import NNET3_FILE
from egsmith.products.discriminative.nnet3.placing import Placing
from egsmith.products.discriminative.options import FILES, MODEL
from egsmith.recipe.product import StoredProduct
from egsmith.shards.catalog import StoredHeader
from egsmith.shards.layout import ProductFiles
from egsmith.shards.stored import load_document, load_settings, settings_fingerprint


class StoredDiscriminative(StoredProduct):
    target = FILES.name

    def __init__(self, root: Path, files: ProductFiles, plan: Plan) -> None:
        super().__init__(root, files, plan)
        # Only nnet2's rule for lengths takes labels at the full rate whatever the factor is.
        lengths = load_document(root / files.catalog_header, StoredHeader).lengths
        self._is_nnet2 = self.appends_vectors = lengths.allows_full_rate
        if not self._is_nnet2:
            path = self.existing(files.settings)
            settings_fingerprint(path)  # It refuses the settings of another catalog.
            chunks = load_settings(path, Placing).chunks
            self.frame_subsampling_factor = chunks.frame_subsampling_factor
            self.chunk_sizes = () if chunks.num_frames == WHOLE_UTTERANCE else chunks.chunk_sizes

    def priors(self) -> Float32s | None:
        """The model's, as in sequence training. Without any, only nnet2 takes the labels'."""
        if not self._is_nnet2:
            priors = read_object(self._model(), NNET3_FILE).priors
            return np.array(priors, np.float32) if len(priors) else None
        if self.plan.network is not None:
            _, model = read_model(self._model())
            if model is not None and len(model.priors):
                return np.array(model.priors, np.float32)
        return super().priors()

    def _model(self) -> Path:
        return self.existing(Path(FILES.name, MODEL))

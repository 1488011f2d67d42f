"""The product `degs/`. Its own rules are in `rules/discriminative.smk`."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from egsmith.arrays import Float32s
from egsmith.products.discriminative.options import (
    FILES,
    MODEL,
    Discriminative,
    DiscriminativeInputs,
)
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Build, Product, Starter, StoredProduct


class DiscriminativeProduct(Product[Discriminative, DiscriminativeInputs]):
    section = "discriminative"
    options = Discriminative
    inputs = DiscriminativeInputs
    files = FILES

    def review(self, config: RunOptions) -> list[str]:
        if config.inputs.lang and self.options_in(config).silence_phones is not None:
            return ["inputs: lang is not used, since silence-phones is given"]
        return []

    def build(self, config: RunOptions) -> Build[Discriminative, DiscriminativeInputs]:
        from egsmith.products.discriminative.build import DiscriminativeBuild

        return DiscriminativeBuild(self, config)

    def starter(self) -> Starter[DiscriminativeInputs]:
        return _DiscriminativeStarter()

    def stored(self) -> type[StoredProduct]:
        return _StoredDiscriminative


class _DiscriminativeStarter(Starter[DiscriminativeInputs]):
    signs: ClassVar = {"lattices": "lat.[01]*"}


class _StoredDiscriminative(StoredProduct):
    target = FILES.name
    appends_vectors = True

    def priors(self) -> Float32s:
        """Those of the nnet2 model, if it has any, as in sequence training."""
        from egsmith.nnet2.model import read_model

        if self.plan.network is not None:
            _, model = read_model(self.existing(Path(FILES.name, MODEL)))
            if model is not None and len(model.priors):
                return np.array(model.priors, np.float32)
        return super().priors()


PRODUCT = DiscriminativeProduct()

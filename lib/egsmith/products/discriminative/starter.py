"""How `init` recognises an experiment whose nnet3 model is to be sequence-trained."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from egsmith.errors import DataError
from egsmith.experiment.files import Experiment
from egsmith.experiment.network_needs import read_needs
from egsmith.products.discriminative.nnet3.network import has_nnet3_model
from egsmith.products.discriminative.options import Discriminative, DiscriminativeInputs
from egsmith.recipe.product import Defaults, Starter


class DiscriminativeStarter(Starter[DiscriminativeInputs]):
    signs: ClassVar = {"lattices": "lat.[01]*"}

    def start(self, inputs: DiscriminativeInputs) -> Defaults | None:
        return Defaults() if inputs.lattices and has_nnet3_model(_with_model(inputs)) else None

    def main_keys(self, options: Discriminative) -> Sequence[str]:
        """Those for a model of the other kind are `unused`, and so not shown."""
        of_nnet2, of_nnet3 = (
            ["max-length", "samples-per-iter"],
            ["frames-per-eg", "frames-per-iter"],
        )
        return ["criterion", "drop-frames", "acoustic-scale", *of_nnet2, *of_nnet3]

    def adapt(
        self, found: DiscriminativeInputs, given: DiscriminativeInputs
    ) -> DiscriminativeInputs:
        return _with_model(found)


def _with_model(inputs: DiscriminativeInputs) -> DiscriminativeInputs:
    """A trained network is the `model` here, unless it has lattices for chain training."""
    others = inputs.to_mapping()
    if not inputs.model and not others.get("numerator-lattices") and (path := others["network"]):
        with contextlib.suppress(DataError):
            needs = read_needs(Experiment(inputs), Path(path).expanduser())
            if needs and needs.has_transitions:
                moved: dict[str, Any] = {"model": path, "network": None}
                return dataclasses.replace(inputs, **moved)
    return inputs

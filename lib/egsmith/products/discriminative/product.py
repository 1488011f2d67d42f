"""The product `degs/`. Its own rules are in `rules/discriminative.smk`."""

from collections.abc import Mapping
from typing import Any

from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import ModelInputs
from egsmith.options import declarations
from egsmith.products.discriminative.nnet3 import network
from egsmith.products.discriminative.options import (
    FILES,
    Discriminative,
    DiscriminativeInputs,
    foreign_keys,
)
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Build, Defaults, Product, Starter, StoredProduct


class DiscriminativeProduct(Product[Discriminative, DiscriminativeInputs]):
    section = "discriminative"
    options = Discriminative
    inputs = DiscriminativeInputs
    files = FILES

    def defaults(self, given: Mapping[str, Any], config: RunOptions) -> Defaults:
        inputs = self.inputs_in(config)
        is_nnet3 = network.has_nnet3_model(inputs)
        unused = Defaults(unused=foreign_keys(is_nnet3=is_nnet3))
        return unused | network.defaults(given, Experiment(inputs)) if is_nnet3 else unused

    def review(self, config: RunOptions) -> list[str]:
        inputs, options, warnings = self.inputs_in(config), self.options_in(config), []
        if inputs.lang and options.silence_phones is not None:
            warnings.append("inputs: lang is not used, since silence-phones is given")
        is_nnet3 = network.has_nnet3_model(inputs)
        given, usual = options.to_mapping(), Discriminative().to_mapping()
        keys = foreign_keys(is_nnet3=is_nnet3)
        unused = [f"{self.section}: {key}" for key in keys if given[key] != usual[key]]
        if not is_nnet3:
            return warnings + [f"{key} is not used without an nnet3 model" for key in unused]
        read = {"lang", "lattices", *(each.name for each in declarations(ModelInputs))}
        unused += [
            f"inputs: {key}"
            for key, value in inputs.to_mapping().items()
            if value is not None and key not in read and config.readers(key) == [self.section]
        ]
        warnings += [f"{key} is not used with an nnet3 model" for key in unused]
        if options.num_utts_subset == 0:
            warnings.append(
                f"{self.section}: with num-utts-subset 0, valid_diagnostic.degs is empty, so the "
                "trainer has no objective on held-out speech"
            )
        return warnings

    def build(self, config: RunOptions) -> Build[Discriminative, DiscriminativeInputs]:
        """The start of the model's file tells which examples to make."""
        if network.has_nnet3_model(self.inputs_in(config)):
            from egsmith.products.discriminative.nnet3.build import Nnet3DiscriminativeBuild

            return Nnet3DiscriminativeBuild(self, config)
        from egsmith.products.discriminative.build import DiscriminativeBuild

        return DiscriminativeBuild(self, config)

    def starter(self) -> Starter[DiscriminativeInputs]:
        from egsmith.products.discriminative.starter import DiscriminativeStarter

        return DiscriminativeStarter()

    def stored(self) -> type[StoredProduct]:
        from egsmith.products.discriminative.stored import StoredDiscriminative

        return StoredDiscriminative


PRODUCT = DiscriminativeProduct()

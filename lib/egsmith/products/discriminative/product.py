"""The product `degs/`. Its own rules are in `rules/discriminative.smk`."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from egsmith.errors import DataError, EgsmithError
from egsmith.experiment.files import RATE, AnyExperiment, Experiment, ModelExperiment
from egsmith.experiment.inputs import ModelInputs
from egsmith.experiment.network_needs import network_token, read_needs
from egsmith.nnet3.network import START_OF_NETWORK
from egsmith.options import declarations
from egsmith.products.chain.options import Chain
from egsmith.products.discriminative.options import (
    FILES,
    MODEL,
    USUAL_HELD_OUT,
    Discriminative,
    DiscriminativeInputs,
    foreign_keys,
)
from egsmith.products.nnet3 import network
from egsmith.products.nnet3.network import Target
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Build, Defaults, Product, Starter, StoredProduct

_OF_THE_SCRIPTS = Defaults({"num_utts_subset": USUAL_HELD_OUT, "one_silence_class": True})


class DiscriminativeProduct(Product[Discriminative, DiscriminativeInputs]):
    section = "discriminative"
    options = Discriminative
    inputs = DiscriminativeInputs
    files = FILES

    def defaults(self, given: Mapping[str, Any], config: RunOptions) -> Defaults:
        inputs = self.inputs_in(config)
        is_nnet3 = _has_nnet3_model(inputs)
        unused = Defaults(unused=foreign_keys(is_nnet3=is_nnet3))
        return unused | _nnet3_defaults(given, Experiment(inputs)) if is_nnet3 else unused

    def review(self, config: RunOptions) -> list[str]:
        inputs, options, warnings = self.inputs_in(config), self.options_in(config), []
        if inputs.lang and options.silence_phones is not None:
            warnings.append("inputs: lang is not used, since silence-phones is given")
        is_nnet3 = _has_nnet3_model(inputs)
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
        if _has_nnet3_model(self.inputs_in(config)):
            from egsmith.products.discriminative.nnet3.build import Nnet3DiscriminativeBuild

            return Nnet3DiscriminativeBuild(self, config)
        from egsmith.products.discriminative.build import DiscriminativeBuild

        return DiscriminativeBuild(self, config)

    def starter(self) -> Starter[DiscriminativeInputs]:
        return _DiscriminativeStarter()

    def stored(self) -> type[StoredProduct]:
        from egsmith.products.discriminative.stored import StoredDiscriminative

        return StoredDiscriminative


class _DiscriminativeStarter(Starter[DiscriminativeInputs]):
    """It recognises an experiment whose nnet3 model is to be sequence-trained."""

    signs: ClassVar = {"lattices": "lat.[01]*"}

    def start(self, inputs: DiscriminativeInputs) -> Defaults | None:
        return Defaults() if inputs.lattices and _has_nnet3_model(_with_model(inputs)) else None

    def main_keys(self, options: Discriminative) -> Sequence[str]:
        """Those for a model of the other kind are `unused`, and so not shown."""
        of_nnet2 = ["max-length", "samples-per-iter"]
        of_nnet3 = ["frames-per-eg", "frames-per-iter"]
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


def _has_nnet3_model(inputs: ModelInputs) -> bool:
    """False too if the model is absent or unreadable. The plan then says what is wrong."""
    experiment = Experiment(inputs)
    with contextlib.suppress(EgsmithError):
        return _is_nnet3(experiment, experiment.model)
    return False


def _is_nnet3(experiment: AnyExperiment, path: Path) -> bool:
    with contextlib.suppress(DataError):
        return network_token(experiment, path) == START_OF_NETWORK
    return False


def find_target(experiment: ModelExperiment) -> Target:
    """The model is the one that will be trained, so a contradiction with it stops a run."""
    model, aligned = experiment.model, experiment.system_directory
    # `align.sh` copies the model's options. Those beside a GMM's alignments are of other features.
    others = [aligned] if _is_nnet3(experiment, aligned / MODEL) else []
    return Target(read_needs(experiment, model), True, [model.parent, *others])


def _nnet3_defaults(given: Mapping[str, Any], experiment: ModelExperiment) -> Defaults:
    if network.is_complete(given) and "acoustic_scale" in given:
        return _OF_THE_SCRIPTS
    target = find_target(experiment)
    directories = [*target.directories, experiment.system_directory]
    found = network.rate_default(given, experiment, directories)
    if target.needs and target.needs.is_lattice_free:
        reason = f"{experiment.model} is a chain model, whose acoustic scale is 1"
        usual = {RATE: Chain.frame_subsampling_factor, "acoustic_scale": 1.0}
        found = Defaults(usual, [] if "acoustic_scale" in given else [reason]) | found
    factor = {**found.settings, **given}.get(RATE, 1)
    return (
        _OF_THE_SCRIPTS
        | network.context_defaults(given, experiment, target, shift=factor // 2)
        | found
        | network.cmvn_defaults(given, experiment, target)
    )


PRODUCT = DiscriminativeProduct()

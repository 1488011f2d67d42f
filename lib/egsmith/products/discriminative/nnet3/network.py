"""Whether the model is an nnet3 one, and the defaults that then follow from it."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from egsmith.errors import DataError, EgsmithError
from egsmith.experiment.files import RATE, AnyExperiment, Experiment, ModelExperiment
from egsmith.experiment.inputs import ModelInputs
from egsmith.experiment.network_needs import network_token, read_needs
from egsmith.nnet3.network import START_OF_NETWORK
from egsmith.products.chain.options import Chain
from egsmith.products.discriminative.options import MODEL, USUAL_HELD_OUT
from egsmith.products.nnet3 import network
from egsmith.products.nnet3.network import Target
from egsmith.recipe.product import Defaults

_OF_THE_SCRIPTS = Defaults({"num_utts_subset": USUAL_HELD_OUT, "one_silence_class": True})


def has_nnet3_model(inputs: ModelInputs) -> bool:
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


def defaults(given: Mapping[str, Any], experiment: ModelExperiment) -> Defaults:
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

"""What a chain network and the lattices ask of `cegs/`. No Numba here."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from egsmith.experiment.files import RATE, Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.features.plan import Plan
from egsmith.products.chain import files
from egsmith.products.chain.options import Chain
from egsmith.products.nnet3 import network
from egsmith.products.nnet3.network_fit import compare
from egsmith.recipe.config import Config
from egsmith.recipe.product import Defaults, Fit


def start(inputs: Inputs) -> Defaults | None:
    return Defaults() if network.network_to_start_from(inputs, for_chain=True) else None


def defaults(given: Mapping[str, Any], config: Config) -> Defaults:
    inputs, experiment = config.inputs, Experiment(config.inputs)
    if network.is_complete(given):
        return _lattice_defaults(given, experiment, given[RATE])
    target = network.find_target(inputs, for_chain=True, has_rival=network.has_rival(config))
    tree = [Path(inputs.chain_tree)] if inputs.chain_tree else []
    rate = network.rate_default(given, experiment, [*target.directories, *tree])
    factor = {**rate.settings, **given}.get(RATE, Chain.frame_subsampling_factor)
    return (
        network.context_defaults(given, experiment, target, shift=factor // 2)
        | rate
        | network.cmvn_defaults(given, experiment, target)
        | _lattice_defaults(given, experiment, factor)
    )


def _lattice_defaults(given: Mapping[str, Any], experiment: Experiment, factor: int) -> Defaults:
    """A chain model's lattices are subsampled already, and tolerances count their frames."""
    path = Path(experiment.inputs.numerator_lattices or "", RATE)
    is_stated = bool(experiment.inputs.numerator_lattices) and experiment.has(path)
    # Factors that do not divide are refused by the plan.
    usual = max(1, factor // experiment.number(path)) if is_stated else factor
    subsampling = given.get("alignment_subsampling_factor", usual)
    frames_in_one = max(1, factor // subsampling)
    settings = {
        "alignment_subsampling_factor": subsampling,
        "left_tolerance": max(1, Chain.left_tolerance // frames_in_one),
        "right_tolerance": max(1, Chain.right_tolerance // frames_in_one),
    }
    reason = f"the lattices have one frame for every {frames_in_one}"
    return Defaults(settings, [reason] if frames_in_one > 1 else [])


def fit(options: Chain, config: Config, get_plan: Callable[[], Plan | None]) -> Fit:
    return compare(options, config, get_plan, files.tree_and_model, section="chain")

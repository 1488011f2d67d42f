"""Where the outputs of nnet3 examples come from, and whether that takes a model. No Numba here."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from egsmith.errors import OptionError
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.products.nnet3.options import Nnet3
from egsmith.recipe.config import Config

_log = logging.getLogger(__name__)

_TABLE_NAME = re.compile(r"target.*\.(scp|ark|txt|gz)$", re.IGNORECASE)
_NEEDS_NUM_PDFS = "nnet3: posteriors need `num-pdfs` here, or else a `model` under inputs"


def output_table(experiment: Experiment) -> list[str]:
    inputs = experiment.inputs
    if not (inputs.targets or inputs.posteriors or inputs.alignments):
        raise OptionError("inputs: alignments, posteriors or targets are needed, but none is given")
    return ["targets"] if inputs.targets else experiment.frame_labels()


def waives_model(inputs: Inputs, options: Nnet3) -> bool:
    """Only transition-ids need a model. Posteriors take just their number of pdfs from one."""
    return bool(inputs.targets or (inputs.posteriors and options.num_pdfs) or _lacks_model(inputs))


def review(options: Nnet3, config: Config) -> list[str]:
    """Alignments or posteriors beside the targets may be there for another section."""
    inputs = config.inputs
    others = [product for product in config.products if "targets" not in product.input_keys]
    if inputs.targets:
        if inputs.posteriors and set(others).isdisjoint(config.readers("posteriors")):
            raise OptionError(
                "inputs: targets and posteriors could each be the outputs of nnet3; remove one"
            )
    elif _lacks_model(inputs) and options.num_pdfs is None:
        raise OptionError(_NEEDS_NUM_PDFS)
    is_model_used = not waives_model(inputs, options) or any(other.uses_model for other in others)
    if inputs.alignments and not is_model_used:
        source = "targets" if inputs.targets else "posteriors and num-pdfs"
        return [f"inputs: alignments is not used, since nnet3 takes its outputs from {source}"]
    return []


def recognise(given: Inputs, paths: Sequence[str]) -> dict[str, str]:
    """Matrices of targets look like features, so `init` tells their file by its name."""
    named = (path for path in paths if _TABLE_NAME.search(Path(path).name))
    found = [path for path in named if Path(given.root, path).is_file()]
    if len(found) + bool(given.targets) > 1:
        first, second, *_ = [*found, given.targets]
        raise OptionError(f"{first} and {second} could both be the targets; give one")
    return {"targets": found[0]} if found else {}


def ask_for_num_pdfs(found: Inputs, _: Inputs) -> Inputs:
    """The posteriors do not tell it, since no frame need have the last pdf."""
    if _lacks_model(found) and not found.targets:
        _log.warning("%s", _NEEDS_NUM_PDFS)
    return found


def _lacks_model(inputs: Inputs) -> bool:
    return bool(inputs.posteriors) and not (inputs.model or inputs.alignments)

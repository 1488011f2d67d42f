"""What `init` changes in the inputs that it has found, for `egs/` to suit Kaldi's trainers."""

import dataclasses
import logging

from egsmith.errors import DataError
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.experiment.tables import TABLES
from egsmith.features.nnet2 import feature_type

_log = logging.getLogger(__name__)


def without_deltas(inputs: Inputs, given: Inputs) -> Inputs:
    """Kaldi's nnet2 trainers add no deltas, so transforms that need them go, unless flagged."""
    is_asked = given.feat_type or given.delta_opts is not None or given.transforms
    if is_asked or not (inputs.alignments and inputs.transforms):
        return inputs
    experiment = Experiment(inputs)
    try:
        if feature_type(experiment) != "delta" or TABLES["raw_transforms"].find(experiment):
            return inputs
    except DataError:
        return inputs  # `check` says what is wrong with the directories.
    _log.warning(
        "%s: is left out, since its transforms need deltas, which Kaldi's nnet2 trainers do "
        "not add; --transforms keeps it",
        inputs.transforms,
    )
    return dataclasses.replace(inputs, transforms=None)

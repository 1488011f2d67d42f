"""What `init` changes in the inputs that it has found, for `egs/` to suit Kaldi's trainers."""

import dataclasses
import logging

from egsmith.corpus.experiment import Experiment
from egsmith.corpus.feature_flags import feature_type
from egsmith.corpus.options import Inputs
from egsmith.corpus.tables import TABLES
from egsmith.errors import DataError

_log = logging.getLogger(__name__)


def without_deltas(inputs: Inputs, given: Inputs) -> Inputs:
    """Kaldi's nnet2 trainers add no deltas, so `frames` gets none unless a flag asks for them."""
    if not inputs.alignments or given.feat_type or given.delta_opts is not None:
        return inputs
    experiment = Experiment(inputs)
    try:
        if feature_type(experiment) != "delta":
            return inputs
        on_deltas = inputs.transforms is not None and not TABLES["raw_transforms"].find(experiment)
    except DataError:
        return inputs  # `check` says what is wrong with the directories.
    if on_deltas and given.transforms:
        return inputs
    if on_deltas:
        _log.warning(
            "%s: is left out, since its transforms need deltas, which Kaldi's nnet2 trainers do "
            "not add; --transforms keeps it",
            inputs.transforms,
        )
        inputs = dataclasses.replace(inputs, transforms=None)
    return dataclasses.replace(inputs, feat_type="raw")

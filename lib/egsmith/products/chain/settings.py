"""All that chain examples are made from, beside the catalog and the graphs."""

from dataclasses import dataclass

from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.products.chain.options import Cutting, Supervising
from egsmith.products.chain.planning import lattice_transitions


@dataclass(frozen=True)
class ChainSettings:
    """Runs store it, so its fields and theirs are part of the format."""

    cutting: Cutting
    supervising: Supervising
    lattice_model: bytes
    """The transition model of the numerator lattices, in Kaldi's binary form."""


def collect(inputs: Inputs, cutting: Cutting, supervising: Supervising) -> ChainSettings:
    model = TRANSITION_MODEL.encode(lattice_transitions(Experiment(inputs)))
    return ChainSettings(cutting, supervising, model)

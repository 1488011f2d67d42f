"""The product `nnet3_egs/`, which needs no rules of its own."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from egsmith.errors import OptionError
from egsmith.experiment.files import Experiment
from egsmith.products.nnet3 import network
from egsmith.products.nnet3.options import FILES, NEEDS_NUM_PDFS, Nnet3, Nnet3Inputs
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Build, Defaults, Product, Starter, StoredProduct

if TYPE_CHECKING:
    from egsmith.recipe.train_args import TrainerScript

_log = logging.getLogger(__name__)

_RECURRENT_CHUNK = 20
"""The width that `train_rnn.py` expects by default."""
_TABLE_NAME = re.compile(r"target.*\.(scp|ark|txt|gz)$", re.IGNORECASE)


class Nnet3Product(Product[Nnet3, Nnet3Inputs]):
    section = "nnet3"
    options = Nnet3
    inputs = Nnet3Inputs
    files = FILES
    corpus_keys = ("alignments", "posteriors", "targets")
    refusals: ClassVar = dict.fromkeys(
        ("xvector", "xvectors", "x-vector", "x-vectors"),
        "x-vector examples are not supported; make them with Kaldi's sid/nnet3/xvector/get_egs.sh",
    )

    def defaults(self, given: Mapping[str, Any], config: RunOptions) -> Defaults:
        if network.is_complete(given):
            return Defaults()
        experiment = Experiment(self.inputs_in(config))
        target = network.frame_level_target(experiment.inputs, network.has_rival(config))
        return (
            network.context_defaults(given, experiment, target, shift=0)
            | network.rate_default(given, experiment, target.directories)
            | network.cmvn_defaults(given, experiment, target)
        )

    def review(self, config: RunOptions) -> list[str]:
        """Alignments or posteriors beside the targets may be there for another section."""
        inputs, options = self.inputs_in(config), self.options_in(config)
        if inputs.targets and inputs.posteriors and config.readers("posteriors") == [self.section]:
            raise OptionError(
                "inputs: targets and posteriors could each be the outputs of nnet3; remove one"
            )
        if inputs.targets and config.weight != 1:
            raise OptionError(
                "weight must be 1 with dense targets, as an nnet3 example can carry one only by "
                "scaling them; if they are probabilities, scale them in their table"
            )
        if inputs.lacks_model and not inputs.targets and options.num_pdfs is None:
            raise OptionError(NEEDS_NUM_PDFS)
        is_alone = config.readers("alignments") == [self.section]
        if inputs.alignments and is_alone and not inputs.needs_model(options):
            source = "targets" if inputs.targets else "posteriors and num-pdfs"
            return [f"inputs: alignments is not used, since nnet3 takes its outputs from {source}"]
        return []

    def build(self, config: RunOptions) -> Build[Nnet3, Nnet3Inputs]:
        from egsmith.products.nnet3.build import Nnet3Build

        return Nnet3Build(self, config)

    def starter(self) -> Starter[Nnet3Inputs]:
        return _Nnet3Starter()

    def stored(self) -> type[StoredProduct]:
        from egsmith.products.nnet3.dataset import Nnet3Chunks

        return Nnet3Chunks


class _Nnet3Starter(Starter[Nnet3Inputs]):
    """It recognises dense targets, and a network that trains on frame labels."""

    signs: ClassVar = {"targets": "targets.*"}

    def recognise(self, given: Nnet3Inputs, paths: Sequence[str]) -> dict[str, str]:
        """Matrices of targets look like features, so their file is told by its name."""
        named = (path for path in paths if _TABLE_NAME.search(Path(path).name))
        found = [path for path in named if Path(given.root, path).is_file()]
        if len(found) + bool(given.targets) > 1:
            first, second, *_ = [*found, given.targets]
            raise OptionError(f"{first} and {second} could both be the targets; give one")
        return {"targets": found[0]} if found else {}

    def start(self, inputs: Nnet3Inputs) -> Defaults | None:
        """A network that does not tell its kind is for chain examples if those have lattices."""
        needs = network.frame_level_target(inputs, has_rival=True).for_init()
        has_lattices = inputs.to_mapping().get("numerator-lattices")
        if needs is None or (needs.is_lattice_free is None and inputs.network and has_lattices):
            return None
        if needs.has_transitions and inputs.to_mapping().get("lattices"):
            return None  # With denominator lattices, it is there to be sequence-trained.
        is_recurrent = any(needs.recurrence or ())
        return Defaults({"frames_per_eg": (_RECURRENT_CHUNK,)} if is_recurrent else {})

    def adapt(self, found: Nnet3Inputs, given: Nnet3Inputs) -> Nnet3Inputs:
        """The posteriors do not tell `num-pdfs`, since no frame need have the last pdf."""
        if found.lacks_model and not found.targets:
            _log.warning("%s", NEEDS_NUM_PDFS)
        return found

    def main_keys(self, options: Nnet3) -> Sequence[str]:
        return ["left-context", "right-context", "frames-per-eg", "cmvn-opts", "samples-per-iter"]

    def trainers(self) -> "Sequence[TrainerScript]":
        from egsmith.products.nnet3.train_args import SCRIPTS

        return SCRIPTS


PRODUCT = Nnet3Product()

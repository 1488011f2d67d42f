"""How `init` recognises dense targets, and a network that trains on frame labels."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from egsmith.errors import OptionError
from egsmith.products.nnet3 import network, train_args
from egsmith.products.nnet3.options import NEEDS_NUM_PDFS, Nnet3, Nnet3Inputs
from egsmith.recipe.product import Defaults, Starter
from egsmith.recipe.train_args import TrainerScript

_log = logging.getLogger(__name__)

_RECURRENT_CHUNK = 20
"""The width that `train_rnn.py` expects by default."""
_TABLE_NAME = re.compile(r"target.*\.(scp|ark|txt|gz)$", re.IGNORECASE)


class Nnet3Starter(Starter[Nnet3Inputs]):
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

    def trainers(self) -> Sequence[TrainerScript]:
        return train_args.SCRIPTS

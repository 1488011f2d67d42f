"""The network that nnet3 or chain examples are for, and the context that `init` gives them."""

import logging
import os
from pathlib import Path

from egsmith.corpus.experiment import Experiment
from egsmith.corpus.network_needs import Needs, read_needs
from egsmith.corpus.options import Inputs
from egsmith.errors import DataError
from egsmith.recipe.product import Start

_log = logging.getLogger(__name__)

WARM_UP_FRAMES = 40
"""For a recurrence to settle before a chunk: `train_rnn.py` asks for that many by default."""
_RECURRENT_CHUNK = 20
"""Likewise, the width that it expects."""


def find_network(inputs: Inputs, *, for_chain: bool, has_rival: bool) -> Needs | None:
    """That of `network`, or else one among the other inputs.

    `has_rival` says that the other of the two sections is there too, and may be the one meant.
    """
    experiment = Experiment(inputs)
    if inputs.network:
        needs = _named_network(experiment, inputs.network)
        if not (has_rival and needs.is_lattice_free is (not for_chain)):
            return needs
    model = inputs.model
    if not (model or for_chain or inputs.targets) and inputs.alignments:
        model = os.path.join(inputs.alignments, "final.mdl")
    found = _network_at(experiment, model)
    if found and bool(found.is_lattice_free) == for_chain:
        return found
    return _network_at(experiment, inputs.chain_graphs) if for_chain else None


def _network_at(experiment: Experiment, name: str | None) -> Needs | None:
    return read_needs(experiment, Path(name)) if name and experiment.has(Path(name)) else None


def _named_network(experiment: Experiment, name: str) -> Needs:
    if not experiment.has(Path(name)):
        raise DataError(f"inputs: network: {name} does not exist in {experiment.root}")
    if (needs := read_needs(experiment, Path(name))) is None:
        raise DataError(f"inputs: network: {name} is no nnet3 model, and has no configs/vars")
    return needs


def start(inputs: Inputs) -> Start | None:
    needs = network_to_start_from(inputs, for_chain=False)
    if needs is None:
        return None
    width = {"frames-per-eg": _RECURRENT_CHUNK} if any(needs.recurrence or ()) else {}
    return starting_context(needs, 0, width)


def network_to_start_from(inputs: Inputs, *, for_chain: bool) -> Needs | None:
    """A network that does not tell its kind is for chain examples if their lattices are given."""
    try:
        needs = find_network(inputs, for_chain=for_chain, has_rival=True)
    except DataError as error:
        if inputs.network:
            raise
        _log.warning("%s", error)
        return None
    is_unsure = needs is not None and needs.is_lattice_free is None and bool(inputs.network)
    return None if is_unsure and inputs.numerator_lattices and not for_chain else needs


def starting_context(needs: Needs, shift: int, others: dict[str, int]) -> Start:
    """`shift` is how far the trainer moves the input against the output."""
    if needs.context is None:
        return Start(others, f"{unknown_context(needs)}; set left-context and right-context")
    before, after = (WARM_UP_FRAMES * each for each in needs.recurrence or (False, False))
    left, right = needs.context
    reason = f"{needs.context_source} has a context of {left} and {right} frames"
    if shift:
        reason += f", plus {shift} on each side for the trainer's frame shifts"
    if before or after:
        reason += f", plus {before} and {after} for its recurrence"
    context = {"left-context": left + shift + before, "right-context": right + shift + after}
    return Start(context | others, reason)


def unknown_context(needs: Needs) -> str:
    return f"the context of {needs.source} cannot be told, since {needs.why_no_context}"

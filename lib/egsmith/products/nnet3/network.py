"""The network that nnet3 or chain examples are for, and the defaults that follow from it."""

import contextlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from egsmith.errors import DataError, EgsmithError, OptionError
from egsmith.experiment.files import RATE, AnyExperiment, Experiment, rate_files
from egsmith.experiment.flags import NO_CMVN, as_flags
from egsmith.experiment.inputs import NetworkInputs
from egsmith.experiment.network_needs import Needs, read_needs
from egsmith.features.cmvn_keys import recorded_cmvn
from egsmith.features.plan import OnlineCmvnOptions
from egsmith.products.nnet3.options import Nnet3Inputs
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Defaults

_log = logging.getLogger(__name__)

WARM_UP_FRAMES = 40
"""For a recurrence to settle before a chunk: `train_rnn.py` asks for that many by default."""
_CONTEXT_KEYS = ("left_context", "right_context")


class Target(NamedTuple):
    """What a section's examples are made for."""

    needs: Needs | None
    is_named: bool
    """Whether that is the network of `network`, and not one found among the other inputs."""
    directories: list[Path]
    """Those that may record its CMVN and frame rate, in the order in which they are believed."""
    fault: DataError | None = None
    """Why a model among the other inputs cannot be read."""

    def for_init(self) -> Needs | None:
        if self.fault:
            _log.warning("%s", self.fault)
        return self.needs


def frame_level_target(inputs: Nnet3Inputs, has_rival: bool) -> Target:
    model = inputs.model
    if not (model or inputs.targets) and inputs.alignments:
        model = os.path.join(inputs.alignments, "final.mdl")
    return find_target(inputs, model, None, for_chain=False, has_rival=has_rival)


def find_target(
    inputs: NetworkInputs,
    model: str | None,
    graphs: str | None,
    *,
    for_chain: bool,
    has_rival: bool,
) -> Target:
    """That of `network`, or else any in `model` or in the directory of the `graphs`.

    `has_rival` says that the config has both sections, so `network` may be the other's.
    """
    experiment, others = Experiment(inputs), [Path(graphs)] if graphs else []
    if inputs.network:
        named = _named_network(experiment, inputs.network)
        if not (has_rival and named.is_lattice_free is (not for_chain)):
            return Target(named, True, [named.directory, *others])
    try:
        found = _network_at(experiment, model)
        if not (found and bool(found.is_lattice_free) == for_chain):
            found = _network_at(experiment, graphs)
    except DataError as error:
        return Target(None, False, others, error)
    return Target(found, False, [found.directory, *others] if found else others)


def has_rival(config: RunOptions) -> bool:
    return len(config.readers("network")) > 1


def _network_at(experiment: AnyExperiment, name: str | None) -> Needs | None:
    return read_needs(experiment, Path(name)) if name and experiment.has(Path(name)) else None


def _named_network(experiment: AnyExperiment, name: str) -> Needs:
    if not experiment.has(Path(name)):
        raise DataError(f"inputs: network: {name} does not exist in {experiment.root}")
    if (needs := read_needs(experiment, Path(name))) is None:
        raise DataError(f"inputs: network: {name} is no nnet3 model, and has no configs/vars")
    return needs


def is_complete(given: Mapping[str, Any]) -> bool:
    """Whether no network need be read, as in the config that each job on a cluster reads again.

    With online CMVN from the sum of `cmvn.scp`, that config has no statistics, and so is not.
    """
    has_cmvn = "cmvn_opts" in given and (
        given.get("online_cmvn") is False or {"online_cmvn", "global_cmvn_stats"} <= given.keys()
    )
    return has_cmvn and {*_CONTEXT_KEYS, RATE} <= given.keys()


def context_defaults(
    given: Mapping[str, Any], experiment: AnyExperiment, target: Target, shift: int
) -> Defaults:
    """`shift` is how far the trainer moves the input against the output."""
    needs, remedy = target.needs, "set left-context and right-context"
    if given.keys() >= set(_CONTEXT_KEYS):
        return Defaults()
    if target.fault:
        raise DataError(f"{target.fault}; repair that file, or {remedy}")
    if needs is None:
        return _context_of_examples(experiment, target.directories)
    if needs.context is None:
        raise DataError(f"{unknown_context(needs)}; {remedy}")
    before, after = (WARM_UP_FRAMES * each for each in needs.recurrence or (False, False))
    left, right = needs.context
    reason = f"{needs.context_source} has a context of {left} and {right} frames"
    if shift:
        reason += f", plus {shift} on each side for the trainer's frame shifts"
    if before or after:
        reason += f", plus {before} and {after} for its recurrence"
    context = (left + shift + before, right + shift + after)
    return Defaults(dict(zip(_CONTEXT_KEYS, context, strict=True)), [reason])


def _context_of_examples(experiment: AnyExperiment, directories: list[Path]) -> Defaults:
    """Graphs may be taken from an earlier `cegs/`, which has its context in `info/`."""
    for directory in directories:
        paths = {key: directory / "info" / key for key in _CONTEXT_KEYS}
        if all(map(experiment.has, paths.values())):
            context = {key: experiment.number(path, least=0) for key, path in paths.items()}
            left, right = context.values()
            return Defaults(context, [f"{directory} has a context of {left} and {right} frames"])
    return Defaults()


def unknown_context(needs: Needs) -> str:
    return f"the context of {needs.source} cannot be told, since {needs.why_no_context}"


def rate_default(
    given: Mapping[str, Any], experiment: AnyExperiment, directories: list[Path]
) -> Defaults:
    path = next(filter(experiment.has, rate_files(directories)), None)
    if RATE in given or path is None:
        return Defaults()
    factor = experiment.number(path)
    return Defaults({RATE: factor}, [f"{path} is {factor}"])


def cmvn_defaults(given: Mapping[str, Any], experiment: AnyExperiment, target: Target) -> Defaults:
    """Training copies the examples' CMVN beside the network, and that must change no value here."""
    recorded, stats_file = recorded_cmvn(experiment, target.directories) or (None, None)
    is_online = given.get("online_cmvn", recorded is not None and recorded.is_online)
    if recorded is None or recorded.is_online != is_online:
        if experiment.inputs.online_ivectors and not is_online and "cmvn_opts" not in given:
            return Defaults({"cmvn_opts": NO_CMVN}, ["with iVectors, the features get no CMVN"])
        return Defaults()
    settings: dict[str, Any] = {"online_cmvn": is_online}
    if recorded.stats is not None and not _is_sum_of_corpus(experiment, recorded.stats):
        settings["global_cmvn_stats"] = str(stats_file)
    if "cmvn_opts" in given:
        return Defaults(settings)
    try:
        options = recorded.flags.parse(OnlineCmvnOptions, experiment.root)
    except OptionError as error:
        raise DataError(f"{error}; repair that file, or set cmvn-opts") from None
    settings["cmvn_opts"] = as_flags(options, with_defaults=False)
    reason = f"{recorded.flags.origin} calls for {recorded.describe(experiment.root)}"
    return Defaults(settings, [reason])


def _is_sum_of_corpus(experiment: AnyExperiment, stats: bytes) -> bool:
    """Whether these are the statistics that the examples would get anyway."""
    # Reading any other config need not wait for this import.
    from egsmith.features.planning import summed_stats

    words = stats.split()
    dim = (len(words) - 2) // 2 - 1
    with contextlib.suppress(EgsmithError):
        return dim > 0 and summed_stats(experiment, dim).encode().split() == words
    return False

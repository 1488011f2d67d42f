"""What an nnet3 network asks of its examples, by its file or its `configs/`."""

import contextlib
import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

from egsmith.errors import DataError, located
from egsmith.experiment.files import AnyExperiment
from egsmith.io.codec import open_reader
from egsmith.io.reader import Reader
from egsmith.io.text import decode_text, read_lines
from egsmith.nnet3.context import OUTPUT, Context, find_context, read_stored_context
from egsmith.nnet3.network import START_OF_NETWORK, Nnet3Network, declared_inputs

START_OF_NNET2 = "<Nnet>"

_MODEL_FILES = ("final.mdl", "final.raw", "0.mdl", "0.raw")
_TRANSITION_FILES = ("final.mdl", "0.mdl", "0.trans_mdl")
_CONFIG_FILES = ("final.config", "ref.config", "init.config")
_END_OF_TRANSITIONS = "</TransitionModel>"
_CONTEXT_VARIABLE = re.compile(r"(?:model_)?(left|right)_context\s*=\s*(.*)")


@dataclass(frozen=True, kw_only=True)
class Needs:
    source: Path
    """The file that gave the dimensions, or else the context."""
    directory: Path
    """Where the network is trained."""
    context: Context | None = None
    context_source: Path | None = None
    why_no_context: str = ""
    inputs: dict[str, int] | None = None
    """The dimension of each input node."""
    output_dim: int | None = None
    recurrence: tuple[bool, bool] | None = None
    """Whether it carries a state forwards in time, and whether backwards."""
    is_lattice_free: bool | None = None
    """Whether it is made for LF-MMI. None if nothing tells."""
    has_transitions: bool = False
    """Whether its file, or one in its directory, can serve as `model`."""
    transitions: Path | None = None
    """The file with the transition model of its outputs: its own, or else one in its directory."""


def read_needs(experiment: AnyExperiment, path: Path) -> Needs | None:
    """Of a model file, a directory of training, its `configs/`, or the `vars` there.

    None if that holds no nnet3 network. In a directory, `configs/` goes before a trained model, as
    it is what the trainers start from.
    """
    if path.name == "vars" or (experiment.root / path).is_dir():
        needs = _from_directory(experiment, path.parent if path.name == "vars" else path)
    elif (needs := _from_file(experiment, path)) and not needs.context:
        needs = _with_variables(experiment, needs, _configs(experiment, path.parent))
    if needs is None or needs.transitions:
        return needs
    beside = (needs.directory / name for name in _TRANSITION_FILES)
    return dataclasses.replace(needs, transitions=next(filter(experiment.has, beside), None))


def network_token(experiment: AnyExperiment, path: Path) -> str:
    """The token that follows a model's transitions: `<Nnet3>`, nnet2's `<Nnet>`, or else none."""
    reader, source = open_reader(path, experiment.root)
    with contextlib.closing(source), located(str(path)):
        reader.detect_binary()
        if reader.accept("<TransitionModel>"):
            _skip_transitions(reader)
        return next(filter(reader.accept, (START_OF_NETWORK, START_OF_NNET2)), "")


def _configs(experiment: AnyExperiment, directory: Path) -> Path:
    is_configs = directory.name == "configs" or experiment.has(directory / "ref.config")
    return directory if is_configs else directory / "configs"


def _from_directory(experiment: AnyExperiment, directory: Path) -> Needs | None:
    configs = _configs(experiment, directory)
    files = [configs / "ref.raw", *(directory / name for name in _MODEL_FILES)]
    if path := next(filter(experiment.has, files), None):
        needs = _from_file(experiment, path)
    elif experiment.has(configs / "vars"):
        needs = _from_config(experiment, configs)
    else:
        return None
    if needs is None:
        return None
    needs = dataclasses.replace(needs, has_transitions=experiment.has(directory / "final.mdl"))
    return _with_variables(experiment, needs, configs)


def _from_config(experiment: AnyExperiment, configs: Path) -> Needs:
    for path in filter(experiment.has, (configs / name for name in _CONFIG_FILES)):
        lines = [decode_text(line) for _, line in read_lines(path, experiment.root)]
        with located(str(path)):
            if inputs := declared_inputs(lines):
                return Needs(source=path, directory=configs.parent, inputs=inputs)
    return Needs(source=configs / "vars", directory=configs.parent)


def _with_variables(experiment: AnyExperiment, needs: Needs, configs: Path) -> Needs:
    """The trainers go by `vars`, but the network cannot run on less than its own context."""
    if not experiment.has(path := configs / "vars"):
        return needs
    lines = (line.partition("#")[0].strip() for line in experiment.text(path).splitlines())
    values = {found[1]: found[2] for found in map(_CONTEXT_VARIABLE.fullmatch, lines) if found}
    for side in ("left", "right"):
        if not re.fullmatch(r"[0-9]{1,5}", values.get(side, "")):
            raise DataError(f"{path}: has no line such as model_{side}_context=5")
    stated = Context(int(values["left"]), int(values["right"]))
    context = Context(*map(max, stated, needs.context or stated))
    source = path if context == stated else needs.context_source
    return dataclasses.replace(needs, context=context, context_source=source)


def _from_file(experiment: AnyExperiment, path: Path) -> Needs | None:
    reader, source = open_reader(path, experiment.root)
    with contextlib.closing(source), located(str(path)):
        reader.detect_binary()
        has_transitions = reader.accept("<TransitionModel>")
        has_tuples = has_transitions and _skip_transitions(reader)
        if not reader.accept(START_OF_NETWORK):
            return None
        # Its many classes would slow the reading of every config.
        from egsmith.nnet3.files import read_network

        network = read_network(reader)
        context = read_stored_context(reader) if has_transitions else None
    reason = ""
    try:
        context = find_context(network)
    except DataError as error:
        reason = str(error)
    in_configs = _configs(experiment, path.parent) == path.parent
    return Needs(
        source=path,
        directory=path.parent.parent if in_configs else path.parent,
        context=context,
        context_source=path,
        why_no_context=reason,
        inputs=network.inputs,
        output_dim=network.dim(OUTPUT) if OUTPUT in network.outputs else None,
        recurrence=network.recurrence(),
        is_lattice_free=_is_lattice_free(network, has_tuples),
        has_transitions=has_transitions,
        transitions=path if has_transitions else None,
    )


def _skip_transitions(reader: Reader) -> bool:
    """Whether self-loops have pdfs of their own, for which Kaldi writes tuples and not triples."""
    has_tuples = reader.skip_to("<Tuples>", _END_OF_TRANSITIONS) == "<Tuples>"
    reader.skip_to(_END_OF_TRANSITIONS)
    reader.token()
    return has_tuples


def _is_lattice_free(network: Nnet3Network, has_tuples: bool) -> bool | None:
    """The topology alone does not tell, since other models at a low frame rate have it too."""
    if f"{OUTPUT}-xent" in network.outputs:
        return True
    last = network.last_component(OUTPUT)
    if network.outputs.get(OUTPUT) == "quadratic" or (last and "Softmax" in last.name):
        return False
    return has_tuples or None

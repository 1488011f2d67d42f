"""A first config for an experiment, with every option explained."""

import dataclasses
import json
import logging
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from egsmith.corpus.experiment import Experiment
from egsmith.corpus.feature_flags import feature_type
from egsmith.corpus.options import Inputs
from egsmith.errors import DataError, OptionError
from egsmith.options import Declaration, Options, declarations
from egsmith.recipe.config import Config

_log = logging.getLogger(__name__)

_TRANSFORMS = "*trans.[01]"
# A directory is the first of these whose file it has, and that is still free.
_SIGNS = (
    ("data", "feats.scp"),
    ("lang", "phones/silence.csl"),
    ("lattices", "lat.[01]*"),
    ("online_ivectors", "ivector_online.scp"),
    ("posteriors", "post.[01]*"),
    ("alignments", "ali.[01]*"),
    ("transforms", _TRANSFORMS),
    ("model", "final.mdl"),
)
_PLAIN_TEXT = re.compile(r"(?!null$)[\w./][\w./+-]*", re.IGNORECASE)


def recognise(given: Inputs, paths: Sequence[str]) -> Inputs:
    """Give each path its key in `inputs`, by the files in it."""
    root = Path(os.path.abspath(os.path.expanduser(given.root)))
    found = {key: value for key, value in vars(given).items() if value is not None}
    # Of two alignment directories, the one with transforms is given for those.
    for path in sorted(paths, key=lambda path: any((root / path).glob(_TRANSFORMS))):
        if not (root / path).exists():
            raise OptionError(f"{path}: does not exist in {root}")
        keys = [key for key, sign in _SIGNS if any((root / path).glob(sign))]
        keys = ["model"] if (root / path).is_file() else keys
        if not (free := [key for key in keys if key not in found]):
            why = f"{keys[0]} is already {found[keys[0]]}" if keys else "it has no file that tells"
            raise OptionError(f"{path}: its purpose is unclear, since {why}; name it with a flag")
        found[free[0]] = os.path.normpath(path)
    if "data" not in found or not {"alignments", "posteriors"} & set(found):
        raise OptionError("give at least a data directory and an alignment directory")
    return _trainable(dataclasses.replace(Inputs(**found), root=str(root)), given)


def _trainable(inputs: Inputs, given: Inputs) -> Inputs:
    """Kaldi's nnet2 trainers add no deltas, so `frames` gets none unless a flag asks for them."""
    if inputs.lattices or not inputs.alignments or given.feat_type or given.delta_opts is not None:
        return inputs
    experiment = Experiment(inputs)
    try:
        if feature_type(experiment) != "delta":
            return inputs
        on_deltas = inputs.transforms is not None and not experiment.parts("raw_transforms")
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


def commented_config(inputs: Inputs) -> str:
    """Sequence training's section is switched on if there are lattices, and else `frames`."""
    active = "discriminative" if inputs.lattices else "frames"
    lines = ["# A section that is present, even empty, gets built. `#key: value` shows a default."]
    for declaration in declarations(Config):
        lines += ["", *_comment(declaration, "")]
        if not declaration.is_section:
            lines.append(f"{declaration.name}: {as_yaml(declaration.default)}")
            continue
        is_on = declaration.name in ("inputs", active)
        lines.append(f"{'' if is_on else '#'}{declaration.name}:")
        lines += _section(inputs if declaration.name == "inputs" else declaration.kind())
    return "\n".join(lines) + "\n"


def as_yaml(value: object) -> str:
    if isinstance(value, Options):
        return "{" + ", ".join(f"{k}: {as_yaml(v)}" for k, v in value.to_mapping().items()) + "}"
    if isinstance(value, tuple) and len(value) == 1:
        return as_yaml(value[0])
    if isinstance(value, str) and _PLAIN_TEXT.fullmatch(value):
        return value
    return "~" if value is None else json.dumps(value, ensure_ascii=False)


def _section(options: Options) -> Iterator[str]:
    for declaration in declarations(type(options)):
        value = getattr(options, declaration.attribute)
        yield from _comment(declaration, "  ")
        yield f"  {'#' if value == declaration.default else ''}{declaration.name}: {as_yaml(value)}"


def _comment(declaration: Declaration, indent: str) -> list[str]:
    choices = f" One of {', '.join(declaration.choices)}." if declaration.choices else ""
    prefix = f"{indent}# "
    return textwrap.wrap(
        declaration.help + choices, 100, initial_indent=prefix, subsequent_indent=prefix
    )

"""A first config for an experiment, with every option explained."""

import contextlib
import dataclasses
import json
import logging
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from egsmith.corpus.experiment import Experiment
from egsmith.corpus.moved_files import ScriptPaths
from egsmith.corpus.options import Inputs
from egsmith.corpus.tables import TABLES
from egsmith.errors import OptionError
from egsmith.options import Declaration, Options, declarations
from egsmith.recipe.config import Config, with_homes_expanded
from egsmith.recipe.product import Product

_log = logging.getLogger(__name__)

# A directory is the first of these whose file it has, and that is still free.
_SIGNS = (
    ("lang", "phones/silence.csl"),
    *((table.key.replace("-", "_"), table.sign) for table in TABLES.values() if table.sign),
    ("model", "final.mdl"),
)
_PLAIN_TEXT = re.compile(r"(?!null$)[\w./][\w./+-]*", re.IGNORECASE)


def recognise(kind: type[Config], given: Inputs, paths: Sequence[str]) -> Inputs:
    """Give each path its key in `inputs`, by the files in it."""
    root = Path(os.path.abspath(os.path.expanduser(given.root)))
    found = {key: value for key, value in vars(given).items() if value is not None}
    for path in paths:
        if not (root / path).exists():
            raise OptionError(f"{path}: does not exist in {root}")
    for product in kind.known_products:
        claimed = product.recognise(dataclasses.replace(given, root=str(root)), paths)
        found |= {key.replace("-", "_"): os.path.normpath(path) for key, path in claimed.items()}
        paths = [path for path in paths if path not in claimed.values()]
    # Of two alignment directories, the one with transforms is given for those.
    for path in sorted(paths, key=lambda path: any((root / path).glob(TABLES["transforms"].sign))):
        keys = [key for key, sign in _SIGNS if any((root / path).glob(sign))]
        keys = ["model"] if (root / path).is_file() else keys
        if not (free := [key for key in keys if key not in found]):
            why = f"{keys[0]} is already {found[keys[0]]}" if keys else "it has no file that tells"
            raise OptionError(f"{path}: its purpose is unclear, since {why}; name it with a flag")
        found[free[0]] = os.path.normpath(path)
    return dataclasses.replace(Inputs(**found), root=str(root))


def with_moved_files(inputs: Inputs) -> Inputs:
    """With the `relocate` that finds what the script files name under another machine's paths."""
    if not (relocate := ScriptPaths(Experiment(with_homes_expanded(inputs))).suggestion()):
        return inputs
    _log.warning(
        "files that the .scp files name are missing, but were found under root, so the config "
        "has `relocate: %s`",
        as_yaml(relocate),
    )
    return dataclasses.replace(inputs, relocate=relocate)


def products_for(kind: type[Config], inputs: Inputs) -> list[Product[Any]]:
    """The first that has its features and labels among `inputs`, and any with labels of its own."""
    chosen: list[Product[Any]] = []
    for product in kind.known_products:
        with contextlib.suppress(OptionError):
            keys = [TABLES[t].key for t in ("features", *product.labels(Experiment(inputs)))]
            is_wanted = not chosen or any(kind().readers(key) == [product] for key in keys)
            if is_wanted and not product.made_from and all(map(inputs.get, keys)):
                chosen.append(product)
    if not chosen:
        raise OptionError(
            "give at least a data directory and an alignment directory, or numerator lattices and "
            "a chain tree in place of the alignments"
        )
    return chosen


def commented_config(kind: type[Config], inputs: Inputs, products: Sequence[Product[Any]]) -> str:
    """With the products' sections switched on."""
    lines = ["# A section that is present, even empty, gets built. `#key: value` shows a default."]
    for declaration in declarations(kind):
        lines += ["", *_comment(declaration, "")]
        if not declaration.is_section:
            lines.append(f"{declaration.name}: {as_yaml(declaration.default)}")
            continue
        is_on = declaration.name in ("inputs", *(product.section for product in products))
        lines.append(f"{'' if is_on else '#'}{declaration.name}:")
        lines += _section(inputs if declaration.name == "inputs" else declaration.kind())
    return "\n".join(lines) + "\n"


def as_yaml(value: object) -> str:
    if isinstance(value, Options):
        return as_yaml(value.to_mapping())
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_yaml(k)}: {as_yaml(v)}" for k, v in value.items()) + "}"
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

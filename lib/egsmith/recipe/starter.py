"""A first config for an experiment: which inputs and sections it has, and its text."""

import contextlib
import dataclasses
import json
import logging
import os
import re
import textwrap
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from egsmith.errors import DataError, EgsmithError, OptionError, located
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs, SharedInputs, in_corpus
from egsmith.experiment.moved_files import ScriptPaths
from egsmith.experiment.network_needs import read_needs
from egsmith.experiment.tables import Table
from egsmith.options import Declaration, Options, declarations, shortened
from egsmith.recipe.config import Config, with_homes_expanded
from egsmith.recipe.product import AnyBuild, AnyProduct, Defaults
from egsmith.recipe.train_args import TrainerCall

_log = logging.getLogger(__name__)

# A directory is the first of these whose file it has, and that is still free. The signs of
# the products' own keys come between the two.
_FIRST_SIGNS = {"lang": "phones/silence.csl", "data": "feats.scp"}
_LAST_SIGNS = {
    "online_ivectors": "ivector_online.scp",
    "posteriors": "post.[01]*",
    "alignments": "ali.[01]*",
    "transforms": "*trans.[01]",
    "model": "final.mdl",
}
# A file that shows what a directory is meant for, and the sign that it would need.
_NEAR_MISSES = (
    ("utt2spk", "feats.scp"),
    ("ivector_period", "ivector_online.scp"),
    ("final.ie", "ivector_online.scp, so it is an extractor and not its iVectors"),
    ("topo", "phones/silence.csl"),
    ("tree", "final.mdl"),
)
_PLAIN_TEXT = re.compile(r"(?!null$)[\w./][\w./+-]*", re.IGNORECASE)


def find_inputs(
    kind: type[Config], given: SharedInputs, paths: Sequence[str], corpora: Sequence[str]
) -> SharedInputs:
    if corpora:
        return recognise_corpora(kind, given, paths, corpora)
    return with_moved_files(kind, recognise(kind, given, paths))


def recognise(kind: type[Config], given: SharedInputs, paths: Sequence[str]) -> SharedInputs:
    """Give each path its key in `inputs`, by the files in it."""
    root = Path(os.path.abspath(os.path.expanduser(given.root)))
    found = {key: value for key, value in vars(given).items() if value is not None}
    for path in paths:
        if not (root / path).exists():
            raise OptionError(f"{path}: does not exist in {root}")
    if given.model and not given.network and _lacks_transitions(root, given.model):
        found["network"] = found.pop("model")
    starters = [product.starter() for product in kind.known_products]
    own = {key: sign for starter in starters for key, sign in starter.signs.items()}
    signs = _FIRST_SIGNS | own | _LAST_SIGNS
    for starter in starters:
        claimed = starter.recognise(dataclasses.replace(given, root=str(root)), paths)
        found |= {key.replace("-", "_"): os.path.normpath(path) for key, path in claimed.items()}
        paths = [path for path in paths if path not in claimed.values()]
    # Of two alignment directories, the one with transforms is given for those.
    for path in sorted(paths, key=lambda path: any((root / path).glob(signs["transforms"]))):
        keys = [key for key, sign in signs.items() if any((root / path).glob(sign))]
        if (root / path).is_file():
            _check_is_model(root, path)
            keys = ["model"]
        if keys in ([], ["model"]):
            keys = _keys_of_network(root, path) or keys
        if not (free := [key for key in keys if key not in found]):
            if not keys:
                raise OptionError(f"{path}: {_lack(root / path, signs.values())}")
            why = f"{keys[0]} is already {found[keys[0]]}"
            remedy = (
                "give each corpus with --corpus" if keys[0] == "data" else "name it with a flag"
            )
            raise OptionError(f"{path}: its purpose is unclear, since {why}; {remedy}")
        found[free[0]] = os.path.normpath(path)
    # Training there rewrites `final.mdl`, which as the `model` would rerun everything.
    is_trained_in = "model" in found and (root / found["model"] / "configs/ref.raw").exists()
    if is_trained_in and not given.model and "alignments" in found and "network" not in found:
        found["network"] = found.pop("model")
    return dataclasses.replace(type(given)(**found), root=str(root))


def recognise_corpora(
    kind: type[Config], given: SharedInputs, paths: Sequence[str], corpora: Sequence[str]
) -> SharedInputs:
    """Each of the `corpora` is `NAME=PATH,PATH`. The other `paths` are for all of them."""
    entries: dict[str, dict[str, Any]] = {}
    shared: dict[str, Any] = {}
    for corpus in corpora:
        name, equals, listed = corpus.partition("=")
        if not (equals and listed) or name in entries:
            fault = f"the name {name} is given twice" if listed else "expected NAME=PATH,PATH"
            raise OptionError(f"--corpus {shortened(corpus)}: {fault}")
        own = list(filter(None, listed.split(",")))
        with in_corpus(name):
            found = with_moved_files(kind, recognise(kind, given, [*paths, *own])).to_mapping()
        has_moved = found["relocate"] != given.relocate
        entries[name] = {"relocate": found.pop("relocate")} if has_moved else {}
        for key, value in found.items():
            is_own = key != "root" and value in map(os.path.normpath, own)
            (entries[name] if is_own else shared)[key] = (
                value if is_own else value or shared.get(key)
            )
    return type(given).from_mapping(shared | {"corpora": entries})


def _lack(directory: Path, signs: Iterable[str]) -> str:
    """Why no sign fits it."""
    for present, missing in _NEAR_MISSES:
        if (directory / present).exists():
            return f"has {present} but no {missing}"
    shown = (sign.replace("[01]", "N").replace("*", "") for sign in signs)
    return f"its purpose is unclear, since it has none of {', '.join(shown)} and configs/vars"


def _check_is_model(root: Path, path: str) -> None:
    """Any file would pass for the `model`. Kaldi's start with one of a few tokens."""
    with (root / path).open("rb") as file:
        start = file.read(1024)
    is_packed = path.endswith((".mdl.gz", ".raw.gz"))
    if not (
        is_packed or Path(path).name == "vars" or re.search(rb"<TransitionModel>|<Nnet", start)
    ):
        is_manifest = path.removesuffix(".gz").endswith((".jsonl", ".json"))
        hint = "; lhotse's manifests are not read, so export a Kaldi data directory"
        raise OptionError(
            f"{path}: is no Kaldi model or network"
            + (hint if is_manifest else "; give a directory, or name a table with a flag")
        )


def _lacks_transitions(root: Path, model: str) -> bool:
    """Whether it is a raw or untrained network."""
    with contextlib.suppress(DataError):
        needs = read_needs(Experiment(Inputs(root=str(root))), Path(os.path.expanduser(model)))
        return needs is not None and not needs.has_transitions
    return False


def _keys_of_network(root: Path, path: str) -> list[str]:
    """One with the transitions of frame labels is the `model`, unless that is taken."""
    try:
        needs = read_needs(Experiment(Inputs(root=str(root))), Path(path))
    except DataError:
        is_raw = path.endswith(".raw") or (root / path / "configs").is_dir()
        return ["network"] if is_raw else []  # Reading it for its context says what is wrong.
    if needs is None:
        return []
    is_model = needs.has_transitions and not needs.is_lattice_free
    return ["model", "network"] if is_model else ["network"]


def with_moved_files(kind: type[Config], inputs: SharedInputs) -> SharedInputs:
    """With the `relocate` that finds what the script files name under another machine's paths."""
    paths = ScriptPaths(Experiment(with_homes_expanded(inputs)), kind().known_tables())
    if not (relocate := paths.suggestion()):
        return inputs
    _log.warning(
        "files that the .scp files name are missing, but were found under root, so the config "
        "has `relocate: %s`",
        as_yaml(relocate),
    )
    return dataclasses.replace(inputs, relocate=relocate)


def choose_products(kind: type[Config], inputs: SharedInputs) -> dict[AnyProduct, Defaults]:
    """The products to switch on, with the keys that each starts with.

    One that trains a network among the inputs replaces the others that would take its labels,
    and one that works on another's examples replaces all.
    """
    known = [each for each in kind.known_products if each.corpus_keys is not None]
    known = known if inputs.corpora else list(kind.known_products)
    config = kind(inputs=inputs).by_corpus[0]
    inputs, expanded = config.inputs, with_homes_expanded(config.inputs)
    builds = {product: product.build(config) for product in known}
    labels = {
        each: found for each, build in builds.items() if (found := _labels(build)) is not None
    }
    starts = {product: product.starter().start(expanded) for product in known}
    if final := {each: start for each, start in starts.items() if start and each.made_from}:
        return final
    chosen = {each: start for each, start in starts.items() if start and each in labels}
    plain: list[AnyProduct] = []
    for product, tables in labels.items():
        has_own = any(config.readers(each.key, known=True) == [product.section] for each in tables)
        if inputs.data and _has_model(builds[product]) and (has_own or not plain):
            plain.append(product)
    if not plain:
        raise OptionError(
            "give at least a data directory and an alignment directory, or numerator lattices and "
            "a chain tree, or targets, in place of the alignments; or else recordings and a base "
            "model" + _what_was_found(inputs)
        )
    if inputs.network and not chosen:
        raise OptionError(
            f"{inputs.network}: the labels for this network are missing: a chain network needs "
            "numerator lattices and a chain tree, and any other needs alignments or posteriors"
            + _what_was_found(inputs)
        )
    taken = {table for product in chosen for table in labels[product]}
    return chosen | {product: Defaults() for product in plain if taken.isdisjoint(labels[product])}


def _labels(build: AnyBuild) -> list[Table] | None:
    """None unless the product makes examples, and the inputs hold its labels."""
    with contextlib.suppress(OptionError):
        labels = build.labels()
        if labels and all(build.inputs.get(each.key) for each in labels):
            return labels
    return None


def _has_model(build: AnyBuild) -> bool:
    """Whether it needs none, or is given one. `check` says if that is missing."""
    try:
        build.model()
    except EgsmithError as error:
        return not isinstance(error, OptionError)
    return True


def _what_was_found(inputs: SharedInputs) -> str:
    """For a message. A directory that lacks a file is taken for something else than was meant."""
    lacks = {"model": "ali.N.gz", "lattices": "final.mdl"}
    taken = []
    for key, path in inputs.to_mapping().items():
        if key == "root" or not isinstance(path, str):
            continue
        directory, file = Path(inputs.root, path), lacks.get(key, "")
        is_lacking = (
            file and os.path.isdir(directory) and not any(directory.glob(file.replace("N", "*")))
        )
        taken.append(f"{path} as {key}" + (f" (it has no {file})" if is_lacking else ""))
    return f"; found {', '.join(taken)}" if taken else ""


def with_defaults(
    kind: type[Config], inputs: SharedInputs, starts: Mapping[AnyProduct, Defaults]
) -> dict[AnyProduct, Defaults]:
    """Each product's section, with the values that a run would take from the experiment."""
    empty: dict[str, Any] = {product.section: product.options() for product in starts}
    config = kind(inputs=with_homes_expanded(inputs), **empty)
    sections = dict(starts)
    for product, start in starts.items():
        try:
            sections[product] = start | config.defaults_of(product, start.settings)
        except DataError as error:
            _log.warning("%s: %s", product.section, error)
    return sections


def commented_config(
    kind: type[Config],
    inputs: SharedInputs,
    sections: Mapping[AnyProduct, Defaults],
    call: TrainerCall | None = None,
) -> str:
    """These products' sections with their main keys, and with all that a trainer's `call` sets."""
    lines = [
        "# `#key: value` shows a default. `egsmith init --reference` prints every section and key.",
        f"output-dir: {as_yaml(kind.output_dir)}",
        f"seed: {call.seed if call else kind.seed}",
        "",
        "inputs:",
        *_keys(inputs, main=(), with_help=False),
    ]
    for product, section in sections.items():
        with located(product.section):
            options = product.options(**section.settings)
        main = set(product.starter().main_keys(options)) - set(section.unused)
        remarks = [*section.reasons, *(f"warning: {w}" for w in (call.warnings if call else ()))]
        lines += ["", f"{product.section}:"]
        lines += [line for remark in remarks for line in _comment(f"{remark}.", "  ")]
        lines += _keys(options, main, origins=call.origins if call else {})
    return "\n".join(lines) + "\n"


def reference(kind: type[Config]) -> str:
    """Every section and key, each commented out, with its meaning and its default."""
    lines = ["# A section that is present, even empty, gets built. `#key: value` shows a default."]
    for declared in declarations(kind):
        lines += ["", *_help(declared, "")]
        if declared.is_section:
            options = declared.kind()
            lines += [f"#{declared.name}:", *_keys(options, main=options.to_mapping())]
        else:
            lines.append(f"#{declared.name}: {as_yaml(declared.default)}")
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


def _keys(
    options: Options,
    main: Container[str],
    *,
    with_help: bool = True,
    origins: Mapping[str, str] = {},
) -> Iterator[str]:
    """The lines of the `main` keys, and of those that are not at their defaults.

    One with an origin is set even to its default, since unset it might follow the experiment.
    """
    for declared in declarations(type(options)):
        name, value = declared.name, getattr(options, declared.attribute)
        if name in origins:
            yield f"  {name}: {as_yaml(value)}  # {shortened(origins[name])}"
        elif declared.entry_kind and value:
            yield f"  {name}:"
            for entry_name, entry in value.items():
                keys = {key: each for key, each in entry.to_mapping().items() if each is not None}
                yield f"    {as_yaml(entry_name)}: {as_yaml(keys)}"
        elif name in main or value != declared.default:
            yield from _help(declared, "  ") if with_help else ()
            yield f"  {'#' if value == declared.default else ''}{name}: {as_yaml(value)}"


def _help(declared: Declaration, indent: str) -> list[str]:
    choices = f" One of {', '.join(declared.choices)}." if declared.choices else ""
    return _comment(declared.help + choices, indent)


def _comment(text: str, indent: str) -> list[str]:
    prefix = f"{indent}# "
    return textwrap.wrap(
        shortened(text, len(text)),
        100,
        initial_indent=prefix,
        subsequent_indent=prefix,
        break_long_words=False,
        break_on_hyphens=False,
    )

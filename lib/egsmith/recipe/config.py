"""The config of a run: its keys, their defaults, and reading it from files."""

import dataclasses
import functools
import itertools
import os
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from egsmith.errors import DataError, OptionError, located, raise_fault
from egsmith.experiment.inputs import Corpus, SharedInputs, in_corpus
from egsmith.experiment.tables import Table
from egsmith.options import borrowed, declarations, key_name, option
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import AnyBuild, AnyProduct, Defaults, Provision
from egsmith.recipe.yaml_files import read_yaml

KeysT = TypeVar("KeysT", SharedInputs, Corpus)

_SHARED_BY_CORPORA = (
    "is the same for all corpora, so give it beside `corpora`; corpora with different trees or "
    "front ends are not supported"
)


@dataclass(frozen=True, kw_only=True)
class Config(RunOptions):
    known_products: ClassVar[Sequence[AnyProduct]] = ()

    @property
    def products(self) -> list[AnyProduct]:
        """Those whose sections are present."""
        return [product for product in self.known_products if getattr(self, product.section)]

    @functools.cached_property
    def provisions(self) -> dict[AnyProduct, Provision]:
        found = {product: product.provision(self.by_corpus[0]) for product in self.known_products}
        return {product: provision for product, provision in found.items() if provision}

    @functools.cached_property
    def prepared_inputs(self) -> SharedInputs:
        if not self.provisions:
            return self.by_corpus[0].inputs
        keys: dict[str, Any] = {k: v for p in self.provisions.values() for k, v in p.keys.items()}
        provisions = (
            provision for each in self.by_corpus for provision in each.provisions.values()
        )
        promised = {name: text for each in provisions for name, text in each.files.items()}
        return dataclasses.replace(self.by_corpus[0].inputs, promised=promised, **keys)

    def builds(self, products: Sequence[AnyProduct]) -> list[AnyBuild]:
        """One that prepares inputs has a build for each corpus, so that no other reruns it."""
        return [
            product.build(config)
            for product in products
            for config in (self.by_corpus if product.prepares else [self])
        ]

    def defaults_of(self, product: AnyProduct, given: Mapping[str, Any]) -> Defaults:
        """For the keys that its section lacks. Corpora that call for one must agree on it."""
        joint, origins = Defaults(), dict[str, str]()
        for each in self.by_corpus:
            with in_corpus(each.corpus):
                own = product.defaults(given, each)
            for key, value in own.settings.items():
                if key not in given and joint.settings.get(key, value) != value:
                    raise DataError(
                        f"{product.section}: the corpus {origins[key]} calls for {key_name(key)} "
                        f"{joint.settings[key]!r}, but {each.corpus} for {value!r}; the corpora "
                        "must share one"
                    )
            origins = dict.fromkeys(own.settings, each.corpus) | origins
            joint |= own._replace(reasons=[r for r in own.reasons if r not in joint.reasons])
        return joint

    def to_mapping(self) -> dict[str, Any]:
        """Written out, a section of `only_shards` would ask for its archives."""
        return super().to_mapping() | dict.fromkeys(self.only_shards, False)

    def known_tables(self) -> list[Table]:
        """Those of any product, whether its section is present or not."""
        tables = (product.build(self).tables for product in self.known_products)
        return list(dict.fromkeys(table for each in tables for table in each))

    def warnings(self) -> list[str]:
        """A line for each key of `inputs` that no product uses, and what the products add."""
        if corpora := self.inputs.corpora:
            of_all = set.intersection(*(set(each.given_inputs()) for each in corpora.values()))
            replaced = [
                f"inputs: {key_name(key)} is not used, since each of the corpora has its own"
                for key in sorted(of_all - {"relocate"})
                if getattr(self.inputs, key)
            ]
            own = (line for one in self.by_corpus for line in one.warnings())
            return [*replaced, *dict.fromkeys(own)]
        lines = []
        for key, value in self.inputs.to_mapping().items():
            if value is None or self.readers(key):
                continue
            sections = " or ".join(self.readers(key, known=True))
            line = f"inputs: {key} is not used without a section {sections}"
            for product in self.products:
                if key in product.options_in(self).to_mapping():
                    line += f"; {product.section} has a {key} of its own"
            lines.append(line)
        return lines + [line for product in self.products for line in product.review(self)]


def config_class(products: Sequence[AnyProduct]) -> type[Config]:
    """The config with a section for each of these products, and with their keys of `inputs`."""
    section_inputs = {each.section: each.inputs for each in products if not each.made_from}
    # A dataclass lists the fields of its last base first.
    bases = (*reversed(section_inputs.values()), SharedInputs)
    shared = dataclasses.make_dataclass("Inputs", [], bases=bases, frozen=True, kw_only=True)
    entries = types.GenericAlias(dict, (str, _corpus_class(shared, products)))
    corpora: Any = ("corpora", entries | None, borrowed(SharedInputs, "corpora"))
    inputs = dataclasses.make_dataclass(
        "Inputs", [corpora], bases=(shared,), frozen=True, kw_only=True
    )
    fields: list[Any] = [("inputs", inputs, borrowed(RunOptions, "inputs", inputs()))]
    for product in products:
        source = product.made_from if product.needs_archives else None
        more = f", and `{source.name}/` for it" if source else ""
        field = option(None, f"Builds `{product.name}/`{more}.")
        fields.append((product.section, product.options | None, field))
    refusals = {key: why for product in products for key, why in product.refusals.items()}
    namespace = {"known_products": products, "section_inputs": section_inputs, "refusals": refusals}
    return dataclasses.make_dataclass(
        "Config", fields, bases=(Config,), namespace=namespace, frozen=True, kw_only=True
    )


def _corpus_class(inputs: type[SharedInputs], products: Sequence[AnyProduct]) -> type[Corpus]:
    """An entry of `corpora`, with those keys of `inputs` that the products let a corpus have."""
    own = {key for product in products for key in product.corpus_keys or ()}
    fields: list[Any] = [
        (each.attribute, each.kind | None, borrowed(inputs, each.attribute))
        for each in declarations(inputs)
        if each.name in own
    ]
    others = inputs().to_mapping().keys() - own - Corpus().to_mapping().keys()
    refusals = dict.fromkeys(others, _SHARED_BY_CORPORA)
    refusals["root"] = "is the same for all corpora; give this one full paths, and any `relocate`"
    return dataclasses.make_dataclass(
        "Corpus",
        fields,
        bases=(Corpus,),
        namespace={"refusals": refusals},
        frozen=True,
        kw_only=True,
    )


def load_config(
    kind: type[Config],
    files: Sequence[str | Path],
    overrides: Mapping[str, Any] | None = None,
    on_fault: Callable[[DataError], None] = raise_fault,
) -> Config:
    """Read and merge config files. `output-dir` and `root` start in the current directory.

    What a section leaves unset comes from the experiment. If that cannot be read and `on_fault`
    returns, the section gets its declared defaults.
    """
    merged: dict[str, Any] = {}
    for document in [*(read_yaml(Path(file)) for file in files), overrides or {}]:
        merged = merge_settings(merged, document)
    place = ", ".join(map(str, files)) or "config"
    with located(place):
        config, given = _with_empty_sections(kind, merged)
    config = _with_full_paths(config)
    implied: dict[str, Any] = {product.section: product.options() for product in config.provisions}
    config = dataclasses.replace(config, **implied)
    # Defaults follow from the inputs and from which sections are present, so one config serves all.
    sections: dict[str, Any] = {}
    inferred: list[tuple[str, str]] = []
    for product in config.products:
        values = own = given.get(product.section, {})
        for provision in (each for one in config.by_corpus for each in one.provisions.values()):
            values = {**provision.settings.get(product.section, {}), **values}
        try:
            values = {**config.defaults_of(product, values).settings, **values}
        except DataError as error:
            on_fault(error)
        with located(place), located(product.section):
            sections[product.section] = product.options(**values)
        inferred += [(product.section, key_name(key)) for key in values if key not in own]
    config = dataclasses.replace(config, inferred=tuple(inferred), **sections)
    with located(place):
        _check_takes_corpora(config)
        for each, product in itertools.product(config.by_corpus, config.products):
            with in_corpus(each.corpus):
                product.review(each)
    return config


def _check_takes_corpora(config: Config) -> None:
    able = [product.section for product in config.known_products if product.corpus_keys is not None]
    for product in config.products if config.inputs.corpora else ():
        if product.section not in able:
            raise OptionError(
                f"{product.section}: takes one corpus; `corpora` is for {', '.join(able)}"
            )


def _with_empty_sections(
    kind: type[Config], settings: Mapping[str, Any]
) -> tuple[Config, dict[str, dict[str, Any]]]:
    """The config as if its products' sections had no keys, and the values that these give."""
    known = {product.section: product.options for product in kind.known_products}
    emptied, given = dict(settings), {}
    for key, section in settings.items():
        if (name := key_name(key)) in known and isinstance(section, dict):
            with located(name):
                emptied[key], given[name] = {}, known[name].given_in(section)
    config = kind.from_mapping(emptied)
    if not config.products:
        *others, last = known
        raise OptionError(f"nothing to build: add a section {', '.join(others)} or {last}")
    for product in config.products:
        if (source := product.made_from) and source not in config.products:
            added: dict[str, Any] = {source.section: source.options()}
            if not product.needs_archives:
                added["only_shards"] = (*config.only_shards, source.section)
            config = dataclasses.replace(config, **added)
    return config, given


def merge_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """`new` over `old`, section by section. Keys of `old` give way to any spelling in `new`."""
    merged = dict(old)
    spellings = {str(key).replace("_", "-"): key for key in old}
    for key, value in new.items():
        earlier = merged.pop(spellings.pop(str(key).replace("_", "-"), ""), None)
        both = isinstance(earlier, Mapping) and isinstance(value, Mapping)
        if both and key == "relocate":
            merged[key] = {**earlier, **value}  # Its keys are paths, which have one spelling.
        else:
            merged[key] = merge_settings(earlier, value) if both else value
    return merged


def with_homes_expanded(inputs: KeysT) -> KeysT:
    expand = os.path.expanduser
    changed: dict[str, Any] = {k: expand(v) for k, v in vars(inputs).items() if isinstance(v, str)}
    if inputs.relocate:
        changed["relocate"] = {expand(old): expand(new) for old, new in inputs.relocate.items()}
    if isinstance(inputs, SharedInputs) and inputs.corpora:
        changed["corpora"] = {name: with_homes_expanded(c) for name, c in inputs.corpora.items()}
    return dataclasses.replace(inputs, **changed)


def _with_full_paths(config: Config) -> Config:
    inputs = with_homes_expanded(config.inputs)
    inputs = dataclasses.replace(inputs, root=os.path.realpath(inputs.root))
    if not os.path.isdir(inputs.root):
        raise OptionError(f"inputs: root: {inputs.root} is not a directory")
    output_dir = os.path.realpath(os.path.expanduser(config.output_dir))
    return dataclasses.replace(config, inputs=inputs, output_dir=output_dir)

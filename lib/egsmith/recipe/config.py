"""The config of a run: its keys, their defaults, and reading it from files."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from egsmith.errors import DataError, OptionError, located, raise_fault
from egsmith.experiment.inputs import Inputs
from egsmith.options import Options, OptionsT, key_name, option
from egsmith.recipe.product import Product
from egsmith.recipe.sizes import Quota, SubsetQuotas
from egsmith.recipe.yaml_files import read_yaml

MAX_JOBS = 4000
"""Snakemake takes minutes and most of a gigabyte to plan that many."""


@dataclass(frozen=True, kw_only=True)
class DiagnosticOptions(Options):
    num_frames_diagnostic: int = option(4000, "Frames in each `*_diagnostic.egs`.", at_least=1)
    num_train_frames_combine: int = option(10_000, "Training frames in `combine.egs`.", at_least=0)
    num_valid_frames_combine: int = option(0, "Validation frames in `combine.egs`.", at_least=0)

    def subset_quotas(self) -> SubsetQuotas:
        return SubsetQuotas(
            Quota("num-frames-diagnostic", self.num_frames_diagnostic, counts_frames=True),
            Quota("num-train-frames-combine", self.num_train_frames_combine, counts_frames=True),
            Quota("num-valid-frames-combine", self.num_valid_frames_combine, counts_frames=True),
        )


@dataclass(frozen=True, kw_only=True)
class ArchiveOptions(DiagnosticOptions):
    """The usual keys of a product with a `Shuffling`.

    The generic steps ask a section only for `num_utts_subset` and its quotas.
    """

    samples_per_iter: int = option(400_000, "Examples for each archive.", at_least=1)
    num_utts_subset: int = option(
        300, "Utterances held out for validation, but at most a tenth of all.", at_least=0
    )

    def archive_quota(self) -> Quota:
        return Quota("samples-per-iter", self.samples_per_iter, counts_frames=False)


@dataclass(frozen=True, kw_only=True)
class Config(Options):
    """The keys of any run. `config_class` adds a section for each product."""

    known_products: ClassVar[Sequence[Product[Any]]] = ()

    output_dir: str = option("results", "Where the products go.")
    jobs: int | None = option(
        None,
        "Jobs for each parallel step. No result depends on it. Default: from 1 to 200, by the size "
        "of the features.",
        at_least=1,
        at_most=MAX_JOBS,
    )
    seed: int = option(0, "Seed for every random choice.")
    max_skipped: float = option(
        0.05,
        "Fail if a larger share of the utterances is skipped. Dropped chain chunks count too.",
        at_least=0,
        at_most=1,
    )
    inputs: Inputs = option(Inputs(), "The Kaldi experiment.")

    @property
    def products(self) -> list[Product[Any]]:
        """Those whose sections are present."""
        return [product for product in self.known_products if getattr(self, product.section)]

    def section(self, product: Product[OptionsT]) -> OptionsT:
        options: OptionsT = getattr(self, product.section)
        return options

    def readers(self, key: str) -> list[Product[Any]]:
        """The known products that read a key of `inputs`. For a key that all read, none."""
        return [product for product in self.known_products if key in product.input_keys]


def config_class(products: Sequence[Product[Any]]) -> type[Config]:
    sections: list[Any] = []
    for product in products:
        more = f", and `{product.made_from.name}/` for it" if product.made_from else ""
        field = option(None, f"Builds `{product.name}/`{more}.")
        sections.append((product.section, product.options | None, field))
    namespace = {"known_products": products}
    return dataclasses.make_dataclass(
        "Config", sections, bases=(Config,), namespace=namespace, frozen=True, kw_only=True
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
    for product in config.products:
        values = given.get(product.section, {})
        try:
            values = {**product.defaults(values, config).settings, **values}
        except DataError as error:
            on_fault(error)
        with located(place), located(product.section):
            config = dataclasses.replace(config, **{product.section: product.options(**values)})
    with located(place):
        for product in config.products:
            product.review(config.section(product), config)
    return config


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
            config = dataclasses.replace(config, **{source.section: source.options()})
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


def with_homes_expanded(inputs: Inputs) -> Inputs:
    expand = os.path.expanduser
    changed: dict[str, Any] = {k: expand(v) for k, v in vars(inputs).items() if isinstance(v, str)}
    if inputs.relocate:
        changed["relocate"] = {expand(old): expand(new) for old, new in inputs.relocate.items()}
    return dataclasses.replace(inputs, **changed)


def _with_full_paths(config: Config) -> Config:
    inputs = with_homes_expanded(config.inputs)
    inputs = dataclasses.replace(inputs, root=os.path.realpath(inputs.root))
    if not os.path.isdir(inputs.root):
        raise OptionError(f"inputs: root: {inputs.root} is not a directory")
    output_dir = os.path.realpath(os.path.expanduser(config.output_dir))
    return dataclasses.replace(config, inputs=inputs, output_dir=output_dir)

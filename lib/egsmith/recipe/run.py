"""One run of the recipe, as its rules see it: files and step arguments."""

import dataclasses
import functools
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from egsmith.corpus import shards
from egsmith.corpus.experiment import Experiment, Table, TablePart
from egsmith.corpus.feature_flags import flag_files
from egsmith.corpus.options import Inputs
from egsmith.errors import OptionError
from egsmith.recipe import layout
from egsmith.recipe.calls import call
from egsmith.recipe.config import INPUT_USERS, Config
from egsmith.recipe.layout import Job, Product
from egsmith.recipe.tracking import Watched, code_fingerprint, watch

Group = Literal["features", "labels", "lattices"]
"""Tables that one rule ingests."""
Source = Group | Literal["system", "speakers", "lattice system", "log-likelihoods"]
"""Input files that steps depend on together."""

TABLES: dict[Group, tuple[Table, ...]] = {
    "features": ("features", "cmvn", "transforms", "raw_transforms", "ivectors", "speaker_vectors"),
    "labels": ("alignments", "posteriors"),
    "lattices": ("lattices",),
}
_SYSTEM_FILES = (
    *("final.mdl", "tree", "phones.txt", "final.mat"),
    *("cmvn_opts", "splice_opts", "delta_opts", "delta_order"),
)
_SECTIONS: dict[Product, str] = {"degs": "discriminative", "egs": "frames", "nnet3_egs": "nnet3"}


def check_is_utf8(name: str, role: str) -> None:
    """Configs, calls and the manifest are text, and so cannot hold every name that Linux can."""
    if any("\ud800" <= character <= "\udfff" for character in name):
        shown = name.encode(errors="replace").decode()
        raise OptionError(f"{role}: the name {shown} is not UTF-8 where it shows `?`; rename it")


class Run:
    """Constructing it finds the experiment's files, and so raises for any that are missing."""

    def __init__(self, config: Config) -> None:
        self.config = config
        for key, value in {"output-dir": config.output_dir, **config.inputs.to_mapping()}.items():
            check_is_utf8(str(value), key)
        self.output_dir = Path(config.output_dir)
        self.experiment = Experiment(config.inputs)
        self.jobs = range(1, config.jobs + 1)
        groups: list[Group] = ["features", "labels"]
        if config.discriminative is not None:
            self.experiment.directory("alignments")
            if config.discriminative.silence_phones is None:
                self.experiment.file("lang", "phones/silence.csl")
            groups.append("lattices")
        self.tables: dict[Group, dict[Table, list[TablePart]]] = {
            group: {t: parts for t in TABLES[group] if (parts := self.experiment.parts(t))}
            for group in groups
        }
        if not self.tables["labels"]:
            raise OptionError("inputs: alignments or posteriors are needed, but neither is given")
        self._joined: dict[str, list[str]] = {}
        self.started = time.time()
        self.sources = self._find_sources()
        self.watched = functools.cache(self._watch)

    def inputs_for(self, product: Product) -> Inputs:
        """Without the keys that the product ignores, so that changing them does not rerun it."""
        keys = (key for key, sections in INPUT_USERS.items() if _SECTIONS[product] not in sections)
        unused: dict[str, Any] = {key.replace("-", "_"): None for key in keys}
        return dataclasses.replace(self.config.inputs, **unused)

    def ingest_jobs(self, group: Group) -> int:
        """No more jobs than there are files to share out, unless one is a script."""
        tables = self.tables[group].values()
        if any(part.is_script for parts in tables for part in parts):
            return self.config.jobs
        return min(self.config.jobs, max(map(len, tables)))

    def shard_files(self, group: Group, job: Job) -> list[Path]:
        kinds = (shards.data_path, shards.index_path)
        return [kind(layout.SHARDS, table, job) for table in self.tables[group] for kind in kinds]

    def all_shard_files(self, *groups: Group) -> list[Path]:
        jobs = ((group, job + 1) for group in groups for job in range(self.ingest_jobs(group)))
        return [path for group, job in jobs for path in self.shard_files(group, job)]

    def shard_counts(self, *groups: Group) -> dict[Table, int]:
        return {table: self.ingest_jobs(group) for group in groups for table in self.tables[group]}

    def each_job(self, path: str | Path | Sequence[str | Path]) -> list[str]:
        """The files of all jobs, given those of the wildcard `{job}`."""
        paths = [path] if isinstance(path, str | Path) else path
        return [str(one).format(job=job) for job in self.jobs for one in paths]

    def after(self, product: Product, name: str, *outputs: Sequence[str | Path]) -> Path:
        """A file that the rule `join` makes once every job has made these outputs.

        If each job of one step named the files of all jobs of another, planning would take time
        as the square of `jobs`.
        """
        self._joined[f"{product}/{name}"] = self.each_job([p for paths in outputs for p in paths])
        return layout.joined(f"{product}/{name}")

    def joined_files(self, wildcards: Any) -> list[str]:
        return self._joined[wildcards.name]

    def receipts(self, product: Product) -> list[Path]:
        """Those of all the steps that put files in a product's directory, but the last step's."""
        if product == "precondition":
            return []
        archives = [layout.receipt(product, "archives", job) for job in self.jobs]
        return [*archives, layout.receipt(product, "subsets")]

    def all_receipts(self, *products: Product) -> list[Path]:
        return [
            receipt
            for product in products or self.config.products
            for receipt in (*self.receipts(product), layout.receipt(product, "finish"))
        ]

    def call(self, step: str, *sources: Source, **arguments: Any) -> Callable[[Any], str]:
        """The one parameter of a rule. Whatever changes in it reruns the rule.

        It holds the step's arguments, a fingerprint of the code, and the names of the `sources`
        that the step reads directly.
        """

        def encode(wildcards: Any) -> str:
            values = arguments | {key: int(value) for key, value in wildcards.items()}
            whole = call("egsmith.steps." + step.replace(".", ":"), **values)
            request = {
                "step": vars(whole),
                "code": code_fingerprint(*whole.modules),
                "sources": [source for source in sources if source in self.sources],
            }
            return json.dumps(request)

        return encode

    def _watch(self, source: Source) -> Watched:
        return watch(self.experiment.root, self.sources[source])

    def _find_sources(self) -> dict[Source, list[TablePart]]:
        experiment, inputs = self.experiment, self.config.inputs
        data, model = experiment.directory("data"), experiment.model
        system = [model, experiment.tree, model.parent / "tree", model.parent / "delta_order"]
        system += [experiment.system_directory / name for name in _SYSTEM_FILES]
        system += flag_files(experiment, self.config.nnet3.cmvn_opts if self.config.nnet3 else "")
        if inputs.transforms:
            system.append(experiment.directory("transforms") / "final.mat")
        if inputs.online_ivectors:
            system.append(experiment.file("online-ivectors", "ivector_period"))
            system += [Path(inputs.online_ivectors, name) for name in ("final.ie.id", "final.ie")]
        files: dict[Source, list[Path]] = {
            "system": system,
            "speakers": [experiment.file("data", "utt2spk"), data / "utt2uniq"],
        }
        if "lattices" in self.tables:
            lattices = experiment.directory("lattices")
            files["lattice system"] = [lattices / "final.mdl", lattices / "tree"]
            if inputs.lang:
                lang = Path(inputs.lang)
                files["lattice system"] += [lang / "phones.txt", lang / "phones/silence.csl"]
        sources = {key: [TablePart(str(path), False) for path in files[key]] for key in files}
        for group, tables in self.tables.items():
            sources[group] = [part for parts in tables.values() for part in parts]
        if "lattices" in self.tables and inputs.log_likelihoods:
            sources["log-likelihoods"] = experiment.log_likelihood_parts()
        return sources

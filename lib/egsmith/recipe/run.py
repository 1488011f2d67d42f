"""One run of the recipe, as its rules see it: files and step arguments."""

import dataclasses
import functools
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from egsmith.errors import OptionError
from egsmith.experiment.files import Experiment, TablePart
from egsmith.experiment.inputs import Inputs
from egsmith.experiment.tables import TABLES
from egsmith.recipe.calls import Call, call
from egsmith.recipe.code_fingerprint import code_fingerprint
from egsmith.recipe.config import Config
from egsmith.recipe.product import Calls, Product
from egsmith.recipe.storage import find_disks
from egsmith.recipe.watching import Watched, watch
from egsmith.shards import layout
from egsmith.shards.files import data_path, index_path
from egsmith.shards.layout import Job

# Below these sizes of the features, starting another job costs more than it saves.
_BYTES_FOR_TWO_JOBS = 16e6
_BYTES_FOR_FOUR_JOBS = 64e6
_BYTES_PER_FURTHER_JOB = 500e6
_MOST_BYTES_PER_UTTERANCE = 1e6
_MOST_DEFAULT_JOBS = 200


def check_is_utf8(name: str, role: str) -> None:
    """Configs, calls and the manifest are text, and so cannot hold every name that Linux can."""
    if any("\ud800" <= character <= "\udfff" for character in name):
        shown = name.encode(errors="replace").decode()
        raise OptionError(f"{role}: the name {shown} is not UTF-8 where it shows `?`; rename it")


def check_inputs_are_utf8(inputs: Inputs) -> None:
    for key, value in inputs.to_mapping().items():
        for name in [*value, *value.values()] if isinstance(value, dict) else [str(value)]:
            check_is_utf8(name, key)


def default_jobs(archive_bytes: int, utterances: int) -> int:
    """It follows neither the cores nor the products, since a change of `jobs` reruns every step."""
    # A subset of a corpus still points into the archives of the whole.
    feature_bytes = min(archive_bytes, utterances * _MOST_BYTES_PER_UTTERANCE)
    if feature_bytes < _BYTES_FOR_FOUR_JOBS:
        return 1 if feature_bytes < _BYTES_FOR_TWO_JOBS else 2
    return min(max(4, round(feature_bytes / _BYTES_PER_FURTHER_JOB)), _MOST_DEFAULT_JOBS)


@dataclass(frozen=True)
class Build:
    """A product as one config asks for it."""

    product: Product[Any]
    options: Any
    inputs: Inputs
    """Without the keys that the product ignores, so that changing them does not rerun it."""
    calls: Calls
    output_dir: str
    uses_model: bool

    @classmethod
    def of(cls, product: Product[Any], config: Config) -> "Build":
        reader = product.made_from or product
        unused: dict[str, Any] = {
            key.replace("-", "_"): None
            for key in config.inputs.to_mapping()
            # Training rewrites `network`. What results take from it is in the sections by now.
            if key == "network" or (config.readers(key) and key not in reader.input_keys)
        }
        uses_model = reader.needs_model(config.inputs, config.section(reader))
        if not uses_model:
            unused |= {"alignments": None, "model": None}
        options = config.section(product)
        inputs = dataclasses.replace(config.inputs, **unused)
        calls = product.calls(options, config)
        return cls(product, options, inputs, calls, config.output_dir, uses_model)

    @property
    def name(self) -> str:
        return self.product.name

    @property
    def system(self) -> str:
        """The source that holds its model, and the other small files that it reads."""
        return f"system of {(self.product.made_from or self.product).name}"

    def groups(self) -> list[str]:
        """Those that hold its tables."""
        labels = self.product.labels(Experiment(self.inputs))
        return list(dict.fromkeys(str(TABLES[table].group) for table in ["features", *labels]))

    def planned_from(self) -> list[str]:
        """The groups from which its plan takes dimensions."""
        tables = (TABLES[name] for name in self.product.labels(Experiment(self.inputs)))
        return ["features", *(str(table.group) for table in tables if table.is_planned_from)]

    @property
    def index_under(self) -> str | None:
        """The directory that its `.scp` files name, if it has any."""
        shuffling = self.calls.shuffling
        return self.output_dir if shuffling and shuffling.is_indexed else None

    @property
    def disks(self) -> int:
        """How many its `storage/` has. In a call, it has the archives placed anew on a change."""
        return len(find_disks(Path(self.output_dir, self.name)))

    def rule(self, stage: str) -> str:
        return self.product.rule(self.product.step(stage))

    def log(self, stage: str) -> Path:
        return self.product.log(self.product.step(stage), "{job}")


class Run:
    """Constructing it finds the experiment's files, and so raises for any that are missing.

    A source is a set of input files that steps depend on together, such as a group of tables.
    """

    def __init__(self, config: Config) -> None:
        check_is_utf8(config.output_dir, "output-dir")
        check_inputs_are_utf8(config.inputs)
        self.output_dir = Path(config.output_dir)
        self.experiment = Experiment(config.inputs)
        self.started = time.time()
        self.tables = self._find_tables(config)
        self.sources = {
            group: [part for parts in tables.values() for part in parts]
            for group, tables in self.tables.items()
        }
        self.watched = functools.cache(self._watch)
        features = self.watched("features")
        self.jobs = config.jobs or default_jobs(features.size, features.entries)
        self.config = dataclasses.replace(config, jobs=self.jobs)
        self.builds = {product.name: Build.of(product, self.config) for product in config.products}
        self.sources |= self._find_other_sources()
        self.rewritten = {
            str(path)
            for build in self.builds.values()
            for path in build.product.rewritten(Experiment(build.inputs))
        }
        self._joined: dict[str, list[str]] = {}

    def builds_with(self, stage: str) -> list[Build]:
        """Those that have a generic rule."""
        return [b for b in self.builds.values() if any(s.stage == stage for s in b.product.steps)]

    def ingest_jobs(self, group: str) -> int:
        """No more jobs than there are files to share out, unless one is a script."""
        tables = self.tables[group].values()
        if any(part.is_script for parts in tables for part in parts):
            return self.jobs
        return min(self.jobs, max(map(len, tables)))

    def shard_files(self, group: str, job: Job) -> list[Path]:
        kinds = (data_path, index_path)
        return [kind(layout.SHARDS, table, job) for table in self.tables[group] for kind in kinds]

    def all_shard_files(self, *groups: str) -> list[Path]:
        jobs = ((group, job + 1) for group in groups for job in range(self.ingest_jobs(group)))
        return [path for group, job in jobs for path in self.shard_files(group, job)]

    def shard_counts(self, *groups: str) -> dict[str, int]:
        return {table: self.ingest_jobs(group) for group in groups for table in self.tables[group]}

    def each_job(self, path: str | Path | Sequence[str | Path]) -> list[str]:
        """The files of all jobs, given those of the wildcard `{job}`."""
        paths = [path] if isinstance(path, str | Path) else path
        return [str(one).format(job=job) for job in range(1, self.jobs + 1) for one in paths]

    def after(self, product: str, name: str, *outputs: Sequence[str | Path]) -> Path:
        """A file that the rule `join` makes once every job has made these outputs.

        If each job of one step named the files of all jobs of another, planning would take time
        as the square of `jobs`.
        """
        self._joined[f"{product}/{name}"] = self.each_job([p for paths in outputs for p in paths])
        return layout.joined(f"{product}/{name}")

    def joined_files(self, wildcards: Any) -> list[str]:
        return self._joined[wildcards.name]

    def receipts(self, *products: str) -> list[Path]:
        """All those of some products, and of what these are made from."""
        receipts = []
        for name in products:
            source = self.builds[name].product.made_from
            before = (
                self.receipts(source.name) if source else layout.example_receipts(name, self.jobs)
            )
            receipts += [*before, layout.receipt(name, "finish")]
        return list(dict.fromkeys(receipts))

    def call(self, step: str, /, *sources: str, **arguments: Any) -> Callable[[Any], str]:
        """The one parameter of a rule. Whatever changes in it reruns the rule.

        It holds the step's arguments, a fingerprint of the code that it can run, and the names of
        the `sources` that it reads directly. A `step` is such as `steps.plan:run`.
        """
        common = call(f"egsmith.{step}", **arguments)

        def encode(wildcards: Any) -> str:
            numbers = {key: int(value) for key, value in wildcards.items()}
            request = {
                "step": vars(Call(common.function, common.arguments | numbers, common.modules)),
                "code": code_fingerprint(*common.modules),
                "sources": [source for source in sources if source in self.sources],
            }
            return json.dumps(request)

        return encode

    def _watch(self, source: str) -> Watched:
        return watch(self.experiment.root, self.sources[source])

    def _find_tables(self, config: Config) -> dict[str, dict[str, list[TablePart]]]:
        """By group. All of a group is ingested, so that another product does not change that."""
        groups: dict[str, dict[str, list[TablePart]]] = {}
        for product in config.products:
            for name in ("features", *product.labels(self.experiment)):
                group = str(TABLES[name].group)
                if group not in groups:
                    members = (table for table in TABLES.values() if table.group == group)
                    found = {table.name: table.find(self.experiment) for table in members}
                    groups[group] = {table: parts for table, parts in found.items() if parts}
                if name not in groups[group]:
                    raise OptionError(f"inputs: {TABLES[name].key} is needed, but not given")
        return groups

    def _find_other_sources(self) -> dict[str, list[TablePart]]:
        experiment = self.experiment
        speakers = [experiment.file("data", "utt2spk"), experiment.directory("data") / "utt2uniq"]
        files = {"speakers": speakers}
        sources = {}
        for build in self.builds.values():
            own = Experiment(build.inputs)
            files[build.system] = [
                *files.get(build.system, []),
                *(own.system_files() if build.uses_model else []),
                *own.ivector_files(),
                *build.product.watched(own, build.options),
            ]
            files |= {name: list(paths) for name, paths in build.product.own_sources(own).items()}
            for table in TABLES.values():
                if table.group is None and (parts := table.find(own)):
                    sources[table.name] = parts
        for source, paths in files.items():
            sources[source] = [TablePart(str(path), False) for path in dict.fromkeys(paths)]
        return sources

"""One run of the recipe, as its rules see it: its products, their inputs, and each job's call."""

import dataclasses
import functools
import inspect
import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from egsmith.errors import DataError, EgsmithError, OptionError
from egsmith.experiment.files import Experiment, TablePart
from egsmith.experiment.inputs import Inputs, SharedInputs, in_corpus
from egsmith.experiment.tables import FEATURES
from egsmith.features.plan import Plan
from egsmith.recipe import calls
from egsmith.recipe.code_fingerprint import code_fingerprint
from egsmith.recipe.config import Config
from egsmith.recipe.product import AnyBuild, Step, StepFunction, is_parallel
from egsmith.recipe.sources import Sources, default_jobs
from egsmith.recipe.workload import Cost, Workload
from egsmith.shards import layout
from egsmith.shards.corpora import IngestedCorpus
from egsmith.shards.files import data_path, index_path
from egsmith.shards.layout import PerJob

SPEAKERS = "speakers"
"""The source that says who spoke each utterance, and which are copies of one recording."""
CAPTIONS = "captions"
"""The source that only the report reads."""

# Python with Numba, a compilation, and the Snakemake that starts a job on a cluster.
_BASE_MB = 600
_BASE_MINUTES = 10


def check_is_utf8(name: str, role: str) -> None:
    """Configs, calls and the manifest are text, and so cannot hold every name that Linux can."""
    if any("\ud800" <= character <= "\udfff" for character in name):
        shown = name.encode(errors="replace").decode()
        raise OptionError(f"{role}: the name {shown} is not UTF-8 where it shows `?`; rename it")


def check_inputs_are_utf8(inputs: SharedInputs) -> None:
    for each in (inputs, *(inputs.corpora or {}).values()):
        for key, value in each.to_mapping().items():
            for name in [*value, *value.values()] if isinstance(value, dict) else [value]:
                check_is_utf8(str(name), key)


def _with_jobs(config: Config, jobs: Mapping[str, int], in_all: int) -> Config:
    """With every number of jobs filled in, so that a job that reads the config finds the same."""
    entries = config.inputs.corpora or {}
    corpora = {name: dataclasses.replace(each, jobs=jobs[name]) for name, each in entries.items()}
    inputs = dataclasses.replace(config.inputs, corpora=corpora or None)
    return dataclasses.replace(config, inputs=inputs, jobs=config.jobs or in_all)


def _with_jobs_for_preparing(config: Config) -> Config:
    """Prepared files are numbered by job, so their size has to be told before they are named."""
    sizes, jobs = [], {}
    for each in config.by_corpus:
        with in_corpus(each.corpus):
            sizes.append(sum(build.feature_bytes() for build in each.builds([*each.provisions])))
        jobs[each.corpus] = each.jobs or default_jobs(sizes[-1], utterances=sizes[-1])
    return _with_jobs(config, jobs, default_jobs(sum(sizes), utterances=sum(sizes)))


class Run:
    """Constructing it finds the experiment's files, and so raises for any that are missing."""

    def __init__(self, config: Config) -> None:
        check_is_utf8(config.output_dir, "output-dir")
        check_inputs_are_utf8(config.inputs)
        self.output_dir = Path(config.output_dir)
        self.started = time.time()
        if config.jobs is None and config.provisions:
            config = _with_jobs_for_preparing(config)
        self.experiment = Experiment(config.prepared_inputs)
        self.sources = sources = Sources(self.experiment)
        for each in config.by_corpus:
            sources.add_corpus(each.corpus, Experiment(each.prepared_inputs), each.jobs)
        features = list(map(sources.watched, sources.of_all_corpora(FEATURES)))
        size, entries = (sum(f.size for f in features), sum(f.entries for f in features))
        self.jobs = config.jobs or default_jobs(size, entries)
        self.most_jobs = max(self.jobs, *sources.jobs.values())
        """Of any step. A corpus may be given more than the run."""
        self.config = _with_jobs(config, sources.jobs, self.jobs)
        self.builds = {build.name: build for build in self.config.builds(config.products)}
        self.wanted = [
            each for each in self.builds.values() if each.product.section not in config.only_shards
        ]
        """Those whose directories the run makes, unless it is given targets."""
        self._preparing = [each for each in self.wanted if each.product.prepares]
        # What is wrong with their inputs is the cause of what the others would miss.
        for build in self._preparing:
            self._add_sources(build)
        for build in (each for whole in self.builds.values() for each in whole.corpora):
            with in_corpus(build.config.corpus):
                labels = build.labels()
            for table in labels:
                sources.ingest(build.config.corpus, table, build.tables)
        speakers = []
        for each in self.config.by_corpus:
            with in_corpus(each.corpus):
                utt2spk = Experiment(each.prepared_inputs).file("data", "utt2spk")
            speakers += [utt2spk, utt2spk.with_name("utt2uniq")]
        sources.add_files(SPEAKERS, speakers)
        for build in (each for each in self.builds.values() if each not in self._preparing):
            self._add_sources(build)
        captioned = (each for whole in self.wanted for each in whole.corpora)
        sources.add_files(CAPTIONS, [path for each in captioned for path in each.captions()])
        self._joined: dict[Path, list[Path]] = {}

    def _add_sources(self, build: AnyBuild) -> None:
        files: dict[str, list[Path | TablePart]] = {}
        for each in build.corpora:
            with in_corpus(each.config.corpus):
                for name, paths in each.sources().items():
                    files.setdefault(name, []).extend(paths)
        for name, paths in files.items():
            self.sources.add_files(name, paths)
        for table in (table for table in build.tables if table.group is None):
            self.sources.add_table(table.name, table.find(build.experiment))
        self.sources.rewritten.update(map(str, build.rewritten()))

    def network_warnings(self, *, is_dry: bool) -> list[str]:
        """Raises if a product contradicts its network. No job reads one, so each run asks anew."""
        # Planning would run the commands in script files, or read what an earlier run prepared.
        plan = (lambda _: None) if is_dry or self._preparing else _plan
        fits = [each.fit(functools.partial(plan, each)) for each in self.builds.values()]
        if problems := dict.fromkeys(problem for fit in fits for problem in fit.problems):
            raise DataError("; ".join(problems))
        return list(dict.fromkeys(warning for fit in fits for warning in fit.warnings))

    def builds_with(self, function: StepFunction) -> list[AnyBuild]:
        """Those that have a shared step."""
        builds = self.builds.values()
        return [each for each in builds if any(step.function is function for step in each.steps())]

    def shard_files(self, group: str, job: int | str = "{job}") -> list[Path]:
        tables, kinds = self.sources.groups[group], (data_path, index_path)
        folder = layout.shards_of(self.sources.corpus_of[group])
        return [kind(folder, table.name, job) for table in tables for kind in kinds]

    def ingested(self, build: AnyBuild) -> list[IngestedCorpus]:
        """The corpora from which a product's catalog is selected."""
        groups, jobs = self.sources.groups, self.sources.ingest_jobs
        return [
            IngestedCorpus(
                each.config.corpus,
                each.config.weight,
                each.inputs.narrowed(Inputs),
                each.labels(),
                [(table, jobs(group)) for group in each.groups() for table in groups[group]],
            )
            for each in build.corpora
        ]

    def all_shard_files(self, *groups: str) -> list[Path]:
        jobs = ((each, job + 1) for each in groups for job in range(self.sources.ingest_jobs(each)))
        return [path for group, job in jobs for path in self.shard_files(group, job)]

    def receipts(self) -> list[Path]:
        return list(dict.fromkeys(p for each in self.wanted for p in each.receipts()))

    def awaited(self, *sources: str) -> list[Path]:
        """What a rule that reads these sources waits for, if the run makes any of their files."""
        names = [part.name for source in sources for part in self.sources.parts[source]]
        folders = {f"{self.output_dir / each.name}/": each for each in self._preparing}
        makers = (each for at, each in folders.items() if any(n.startswith(at) for n in names))
        return [path for each in makers for path in each.receipts()]

    def each_job(self, *files: PerJob) -> list[Path]:
        return [path for file in files for path in file.of_all(self.jobs)]

    def joining(self, joined: Path, *files: PerJob) -> Path:
        """Have the rule `join` make the file `joined`, once every job has made its `files`.

        If each job of one step named the files of all jobs of another, planning would take time
        as the square of `jobs`.
        """
        self._joined[joined] = self.each_job(*files)
        return joined

    def joined_files(self, wildcards: Any) -> list[Path]:
        return self._joined[layout.WORK / f"{wildcards.name}.joined"]

    def call(self, step: StepFunction, /, *sources: str, **arguments: Any) -> Callable[[Any], str]:
        """The one parameter of a rule. Whatever changes in it reruns the rule.

        It holds the step's arguments, a fingerprint of the code that it can run, and the names of
        the `sources` that it reads directly. A wrong one of these is an error here, not in the job.
        """
        inspect.signature(step).bind(**arguments, **({"job": 1} if is_parallel(step) else {}))
        encoded = calls.encode(calls.call(step, **arguments))
        calls.decode(encoded)
        if unknown := set(sources) - self.sources.parts.keys():
            raise KeyError(f"there is no source {min(unknown)!r}")

        def for_job(wildcards: Any) -> str:
            numbered = encoded["arguments"] | {key: int(job) for key, job in wildcards.items()}
            code = code_fingerprint(*encoded["modules"])
            request = {"step": encoded | {"arguments": numbered}, "code": code, "sources": sources}
            return json.dumps(request)

        return for_job

    def memory_mb(self, wildcards: Any, attempt: int, rulename: str) -> int:
        return round(_BASE_MB + self._cost(rulename).bytes / 1e6) * attempt

    def minutes(self, wildcards: Any, attempt: int, rulename: str) -> int:
        return round(_BASE_MINUTES + self._cost(rulename).minutes) * attempt

    def _cost(self, rule: str) -> Cost:
        if (group := rule.removeprefix("ingest_")) != rule and group in self.sources.groups:
            job = Workload(self.sources, self.sources.jobs[self.sources.corpus_of[group]])
            table = next(iter(self.sources.groups[group]))
            minutes = table.kind.minutes_per_gb * job.gigabytes(group)
            return Cost(1000 * job.utterances + job.entry(group), minutes)
        if rule not in self._steps:
            job = Workload(self.sources, 1)
            hashing = Cost(minutes=0.5 * job.gigabytes(*self.sources.parts))
            reporting = Cost(100 * job.utterances)
            return {"join": Cost(), "checksum_inputs": hashing, "report": reporting}[rule]
        build, step = self._steps[rule]
        header = self.output_dir / (build.product.made_from or build).files.catalog_header
        jobs = build.jobs if is_parallel(step.function) else 1
        return step.cost(Workload(self.sources, jobs, header))

    @functools.cached_property
    def _steps(self) -> dict[str, tuple[AnyBuild, Step]]:
        builds = self.builds.values()
        return {each.rule(step.function): (each, step) for each in builds for step in each.steps()}


def _plan(build: AnyBuild) -> Plan | None:
    try:
        return build.planner()()[0]
    except EgsmithError:
        return None  # Its job will say what is wrong.

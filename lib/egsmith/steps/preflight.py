"""`egsmith check`: the planning, ingestion and selection of a run, without writing anything.

Where a run stops at the first fault, this notes it and goes on with whatever does not depend on it.
"""

import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from egsmith.arrays import Int64s
from egsmith.errors import DataError, EgsmithError, OptionError
from egsmith.experiment import tables
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import in_corpus
from egsmith.experiment.moved_files import ScriptPaths
from egsmith.experiment.speakers import Keys, read_key_map
from egsmith.experiment.tables import Table
from egsmith.features.plan import Plan
from egsmith.features.planning import load_transitions
from egsmith.hmm.paths import HmmPaths
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.text import decode_text, encode_text
from egsmith.recipe.compiling import compile_for
from egsmith.recipe.config import Config
from egsmith.recipe.provenance.obstacles import find_obstacles, open_ledger
from egsmith.recipe.run import Run, check_is_utf8
from egsmith.recipe.starter import as_yaml
from egsmith.report.wording import counted, file_size
from egsmith.shards.files import TableIndex
from egsmith.shards.holdout import Holdout, hold_out
from egsmith.shards.selection import Selection, select, used_entries
from egsmith.shards.skips import by_reason
from egsmith.steps.build import AnyArchiveBuild, ArchiveBuild, ShuffledBuild
from egsmith.steps.findings import Findings
from egsmith.steps.output_size import Demand, OutputSizes, Size, check_output_dir
from egsmith.steps.scan import Sampled, Scan, Trial, scan_table, value_checks
from egsmith.steps.select import plan_corpora

_CAUSES_SHOWN = 10
_SHARD_BYTES_PER_GZIP_BYTE = 1.5


def preflight(config: Config, seconds: float, faults: Iterable[DataError] = ()) -> Findings:
    """Each table is read for up to `seconds`. `faults` are those met in loading the config."""
    findings, log = Findings(), logging.getLogger("egsmith")
    for fault in faults:
        findings.report(str(fault))
    log.addHandler(findings)
    try:
        _examine(config, seconds, findings)
    finally:
        log.removeHandler(findings)
    return findings


def _examine(config: Config, seconds: float, findings: Findings) -> None:
    findings.warn(*config.warnings())
    run = None
    try:
        run = Run(config)
        compile_for(run.wanted, "check", "run")
    except EgsmithError as error:
        findings.report(str(error))
        has_labels = config.prepared_inputs.alignments or config.provisions
        if isinstance(error, OptionError) and not has_labels:
            # Every later question would only say in other words that they are missing.
            return

    for build in run.builds.values() if run else config.builds(config.products):
        with findings.catching(), in_corpus(build.config.corpus):
            findings.add(build.name, build.examine(seconds))
    # Tables that the run itself prepares do not exist yet.
    demands = [] if config.provisions else _check_corpora(config, run, findings, seconds)
    shard_bytes = 0.0
    if run and demands:
        shard_bytes = _shard_bytes(run)
        total = sum((demand.size for demand in demands), Size(0, 0, shard_bytes))
        findings.notes.append(
            f"disk: about {file_size(total.final_bytes)} of products, and up to "
            f"{file_size(total.work_bytes)} in work/"
        )
    with findings.catching():
        check_output_dir(Path(config.output_dir), demands, shard_bytes)
        if run:
            findings.problems += find_obstacles(run, open_ledger(run))
            for name in run.sources.files():
                check_is_utf8(name, "an input file")
            if config.provisions:
                findings.warn(*run.network_warnings(is_dry=True))


def _check_corpora(
    config: Config, run: Run | None, findings: Findings, seconds: float
) -> list[Demand]:
    """Each corpus as if it were alone, and then whether they fit together."""
    found = {each.corpus: Findings() if each.corpus else findings for each in config.by_corpus}
    sizes: dict[str, Size] = {}
    for each, own in zip(config.by_corpus, found.values(), strict=True):
        checker = _Checker(each, run, own, seconds)
        checker.plan()
        checker.compare_networks()
        checker.scan()
        _check_moves(each, own)
        for build in checker.planned:
            with own.catching():
                if size := checker.follow(build):
                    sizes[build.name] = sizes.get(build.name, Size(0, 0)) + size
    builds = [each for each in config.builds(config.products) if isinstance(each, ArchiveBuild)]
    if config.inputs.corpora:
        findings.add_corpora(found)
        # These planners also compare each corpus with the others, as in its tree.
        for build in builds:
            try:
                warnings = plan_corpora(build.planners())[1]
            except EgsmithError as error:
                if not str(error).endswith(tuple(findings.problems)):
                    findings.report(str(error))
                continue
            for warning in warnings:
                if not any(note.endswith(warning) for note in findings.notes):
                    findings.warn(warning)
    return [Demand(b.files, sizes[b.name], b.numbering()) for b in builds if b.name in sizes]


def _check_moves(config: Config, findings: Findings) -> None:
    paths = ScriptPaths(Experiment(config.inputs), config.known_tables())
    for prefix in paths.unused_prefixes():
        findings.warn(f"inputs: relocate: {prefix} starts no path in the .scp files")
    if relocate := paths.suggestion():
        findings.warn(
            "files that the .scp files name are missing, but were found under root; under inputs, "
            f"set `relocate: {as_yaml(relocate)}`"
        )


class _Checker:
    def __init__(self, config: Config, run: Run | None, findings: Findings, seconds: float) -> None:
        self._config = config
        self._run = run
        self._findings = findings
        self._seconds = seconds
        self._experiment = Experiment(config.inputs)
        self._builds = [product.build(config) for product in config.products]
        self.planned: list[AnyArchiveBuild] = []
        self._plans: dict[str, Plan] = {}
        self._scans: dict[Table, Scan] = {}
        self._index = functools.cache(lambda table: TableIndex.merge([self._scans[table].index]))
        of_archives = (build for build in self._builds if isinstance(build, ArchiveBuild))
        self._samples = [build.sampled for build in of_archives if build.sampled]
        self._skip_causes: set[str] = set()

    def plan(self) -> None:
        findings, warnings = self._findings, {}
        with findings.catching():
            read_key_map(self._experiment, "utt2spk")
        for build in self._builds:
            with findings.catching():
                plan, warnings[build.name] = build.planner()()
                if isinstance(build, ArchiveBuild):
                    self.planned.append(build)
                    self._plans[build.name] = plan
        for name, plan in self._plans.items():
            findings.notes.append(f"{name}: features: {plan.describe()}")
            for warning in warnings[name]:
                if not any(warning.startswith(problem) for problem in findings.problems):
                    findings.warn(warning)

    def compare_networks(self) -> None:
        for build in self._builds:
            with self._findings.catching():
                get_plan = functools.partial(self._plans.get, build.name)
                self._findings.add(build.name, build.fit(get_plan))

    def scan(self) -> None:
        has_model = any(plan.pdfs for plan in self._plans.values())
        hmms = HmmPaths(load_transitions(self._experiment)) if has_model else None
        wanted = [sampled[0] for sampled in self._samples] + list(tables.OF_FEATURES)
        for build in self._builds:
            with contextlib.suppress(OptionError):
                groups = dict.fromkeys(table.group for table in [tables.features, *build.labels()])
                wanted += [each for group in groups for each in build.tables if each.group == group]
        for table in dict.fromkeys(wanted):
            with self._findings.catching():
                if table.find(self._experiment):
                    self._scan(table, hmms)

    def _scan(self, table: Table, hmms: HmmPaths | None) -> None:
        findings, scans = self._findings, self._scans
        leaders = [sampled[0] for sampled in self._samples if table in sampled]

        def is_sampled(key: str) -> bool:
            return table in leaders or any(key in scans[t].sample for t in leaders if t in scans)

        if table.has_own_model and any(table.name in p.tables for p in self._plans.values()):
            model = self._experiment.file(table.key, "final.mdl")
            hmms = HmmPaths(read_transition_model(self._experiment.root / model))
        checks = value_checks(table, self._plans, hmms)
        scan = scan_table(self._experiment, table, checks, self._seconds, is_sampled)
        self._scans[table] = scan
        if not scan.is_whole:
            count = len(scan.index.keys)
            findings.notes.append(f"{table.name}: only the first {count} entries were read")
        causes = iter(scan.faults.values())
        for faults in itertools.islice(causes, _CAUSES_SHOWN):
            findings.report(faults[0], len(faults))
        if rest := sum(map(len, causes)):
            findings.report(f"{table.name}: {rest} more entries are faulty")

    def follow(self, build: AnyArchiveBuild) -> Size | None:
        """Take a product through selection to its size, or as far as its inputs allow."""
        product, plan = build.name, self._plans[build.name]
        scanned = {table.name: table for table in self._scans}
        if not scanned.keys() >= {"features", *plan.tables}:
            return None
        joined = [scanned[name] for name in ("features", *plan.tables)]
        scans = [self._scans[table] for table in joined]
        is_whole = all(scan.is_whole and not scan.faults for scan in scans)
        indexes = {table: self._index(table) for table in joined}
        selection = select(self._experiment, plan, indexes, build.lengths())
        shuffling = build.shuffling() if isinstance(build, ShuffledBuild) else None
        if shuffling:
            selection, examples = shuffling.count(plan, selection)
        keys = selection.utterances["key"]
        within_limit = self._report_skips(product, selection, is_whole)
        misfits = [self._report_misfits(product, table, keys) for table in joined[1:]]
        if not (within_limit and len(keys)):
            return None

        scale = 1.0
        if self._run is not None and not all(scan.is_whole for scan in scans):
            listed = self._run.sources.watched(build.own(tables.FEATURES)).entries
            scale = max(scale, listed / len(keys))
        sizes = OutputSizes(build.product.section, plan, selection.utterances["frames"], scale)
        size = None
        if shuffling:
            options, each = build.options, shuffling.size
            holdout = self._holdout(keys, examples, options.num_utts_subset, is_whole)
            size = sizes.archives(holdout, each, shuffling.draws, options.archive_quota())
            quotas = options.subset_quotas()
            size += sizes.subsets(holdout, each, quotas, single_frames=shuffling.single_frames)
        if build.sampled and not any(misfits):
            trial = Trial(
                sizes=sizes,
                sample=self._sample(build.sampled, keys),
                seconds=self._seconds,
                utterances=len(keys) if is_whole else None,
                warn=self._findings.warn,
                note=self._findings.notes.append,
                selection=selection,
                features=indexes[tables.features],
                expected=size,
            )
            size = build.estimate(trial)
        if size is None:
            return None
        self._findings.notes.append(
            f"{product}: {round(len(keys) * scale)} utterances and {sizes.frames} frames give "
            f"about {counted(size.archives, 'archive')} and {file_size(size.final_bytes)}"
        )
        return size

    def _report_skips(self, product: str, selection: Selection, is_whole: bool) -> bool:
        """Whether they are few enough."""
        skips = selection.skips
        if not is_whole:
            # An entry that seems absent may be unread, or have a fault that is reported already.
            skips = [skip for skip in skips if not skip.reason.startswith("no ")]
        for reason, count, example in by_reason(skips):
            self._findings.notes.append(f"{product}: skips {count} ({reason}), such as {example}")
        try:
            known = dataclasses.replace(selection, skips=skips)
            if known.counted_skips() or (skips and is_whole):
                known.check_skips(self._config.max_skipped)
        except DataError as error:
            if (commonest := next(by_reason(skips))[0]) not in self._skip_causes:
                self._skip_causes.add(commonest)
                self._findings.report(f"{product}: {error}")
            return False
        return True

    def _report_misfits(self, product: str, table: Table, keys: Keys) -> bool:
        """Whether any entry that the product uses is one that it would stop on."""
        misfits = self._scans[table].misfits.get(product)
        index = self._index(table)
        if not misfits:
            return False
        entries = np.unique(used_entries(self._experiment, table, index, keys))
        used = map(decode_text, index.keys[entries].tolist())
        found = [misfits[key] for key in used if key in misfits]
        if found:
            self._findings.report(found[0], len(found))
        return bool(found)

    def _holdout(self, keys: Keys, examples: Int64s, held_out: int, is_whole: bool) -> Holdout:
        experiment, seed = self._experiment, self._config.seed
        if is_whole:
            return hold_out(experiment, keys, examples, held_out, seed)
        # The few utterances that were read may be of one recording, though the corpus is not.
        listed, _ = read_key_map(experiment, "utt2spk")
        hold_out(experiment, listed, np.ones(len(listed), np.int64), held_out, seed)
        return hold_out(experiment, keys, examples, 0, seed)

    def _sample(self, sampled: Sequence[Table], keys: Keys) -> Iterator[Sampled]:
        samples, index = [self._scans[table].sample for table in sampled], self._index(sampled[0])
        for sample in samples:
            keys = np.intersect1d(keys, np.array(list(map(encode_text, sample)), np.bytes_))
        for key, entry in zip(map(decode_text, keys.tolist()), index.find(keys), strict=True):
            yield Sampled(key, index.source(entry), [sample[key] for sample in samples])


def _shard_bytes(run: Run) -> float:
    watched, features = run.sources.watched, run.sources.of_all_corpora(tables.FEATURES)
    packed = sum(watched(group).size for group in run.sources.groups if group not in features)
    return sum(watched(group).size for group in features) + _SHARD_BYTES_PER_GZIP_BYTE * packed

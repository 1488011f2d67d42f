"""`egsmith check`: the planning, ingestion and selection of a run, without writing anything.

Where a run stops at the first fault, this notes it and goes on with whatever does not depend on it.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from egsmith.arrays import Int64s
from egsmith.corpus.experiment import Experiment, Table
from egsmith.corpus.plan import Plan, load_transitions
from egsmith.corpus.selection import Keys, Selection, read_key_map, select, used_entries
from egsmith.corpus.shards import TableIndex
from egsmith.corpus.skips import check_skips, count_reasons
from egsmith.errors import DataError, EgsmithError, OptionError
from egsmith.examples.lengths import LengthRule
from egsmith.hmm.paths import HmmPaths
from egsmith.io.text import decode_text, encode_text
from egsmith.recipe.cautions import config_cautions
from egsmith.recipe.config import Config, Discriminative
from egsmith.recipe.layout import Product
from egsmith.recipe.provenance.obstacles import find_obstacles, open_ledger
from egsmith.recipe.run import TABLES, Run, check_is_utf8
from egsmith.steps import estimate
from egsmith.steps.output_size import OutputSizes, Size, as_bytes
from egsmith.steps.plan import plan_cautions, plan_product
from egsmith.steps.roles import Roles
from egsmith.steps.scan import Scan, scan_table, value_checks
from egsmith.steps.select import choose_roles, count_chunks, count_frame_examples, nnet3_lengths
from egsmith.steps.trial_split import Sampled, trial_split

_CAUSES_SHOWN = 10


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except EgsmithError as error:
            self.report(str(error))

    def report(self, problem: str, count: int = 1) -> None:
        """Add a problem that `count` entries have, unless it is known."""
        more = f" (and {count - 1} more like it)" if count > 1 else ""
        for number, known in enumerate(self.problems):
            if known == problem:
                self.problems[number] += more
            if known == problem or known.startswith(f"{problem} (and "):
                return
        self.problems.append(problem + more)

    def warn(self, caution: str) -> None:
        if f"warning: {caution}" not in self.notes:
            self.notes.append(f"warning: {caution}")


def preflight(config: Config, seconds: float) -> Findings:
    """Each table is read for up to `seconds`."""
    findings = Findings()
    for caution in config_cautions(config):
        findings.warn(caution)
    run = None
    try:
        run = Run(config)
    except EgsmithError as error:
        findings.report(str(error))
        if isinstance(error, OptionError) and config.inputs.alignments is None:
            # Every later question would only say in other words that they are missing.
            return findings

    checker = _Checker(config, run, findings, seconds)
    checker.plan()
    checker.scan()
    sizes: dict[Product, Size] = {}
    for product in checker.plans:
        with findings.catching():
            if size := checker.follow(product):
                sizes[product] = size
    total = Size(0, 0)
    if run is not None and sizes:
        total = estimate.total_size(run, sizes)
        findings.notes.append(
            f"disk: about {as_bytes(total.final_bytes)} of products, and up to "
            f"{as_bytes(total.work_bytes)} in work/"
        )
    with findings.catching():
        estimate.check_output_dir(Path(config.output_dir), total, config.products)
        if run is not None:
            _check_files(run, findings)
    return findings


def _check_files(run: Run, findings: Findings) -> None:
    findings.problems += find_obstacles(run, open_ledger(run.output_dir))
    for source in run.sources:
        for name in run.watched(source).files:
            check_is_utf8(name, "an input file")


class _Checker:
    def __init__(self, config: Config, run: Run | None, findings: Findings, seconds: float) -> None:
        self._config = config
        self._run = run
        self._findings = findings
        self._seconds = seconds
        self._experiment = Experiment(config.inputs)
        self.plans: dict[Product, Plan] = {}
        self._scans: dict[Table, Scan] = {}
        self._index = functools.cache(lambda table: TableIndex.merge([self._scans[table].index]))
        self._skip_causes: set[str] = set()

    def plan(self) -> None:
        config, findings = self._config, self._findings
        with findings.catching():
            read_key_map(self._experiment, "utt2spk")
        for product in config.products:
            with findings.catching():
                self.plans[product] = plan_product(self._experiment, config, product)
        if "precondition" in self.plans:
            del self.plans["precondition"]
        for product, plan in self.plans.items():
            findings.notes.append(f"{product}: features: {plan.describe()}")
            for caution in plan_cautions(self._experiment, product, plan):
                if not any(caution.startswith(problem) for problem in findings.problems):
                    findings.warn(caution)

    def scan(self) -> None:
        hmms = HmmPaths(load_transitions(self._experiment)) if self.plans else None
        lattices = TABLES["lattices"] if self._config.discriminative else ()
        for table in (*lattices, *TABLES["features"], *TABLES["labels"]):
            with self._findings.catching():
                if self._experiment.parts(table):
                    self._scan(table, hmms)

    def _scan(self, table: Table, hmms: HmmPaths | None) -> None:
        findings = self._findings
        lattices = self._scans["lattices"].sample if "lattices" in self._scans else {}

        def is_sampled(key: str) -> bool:
            return table == "lattices" or (table == "alignments" and key in lattices)

        checks = value_checks(table, self.plans, hmms) if hmms else {}
        scan = scan_table(self._experiment, table, checks, self._seconds, is_sampled)
        self._scans[table] = scan
        if not scan.is_whole:
            count = len(scan.index.keys)
            findings.notes.append(f"{table}: only the first {count} entries were read")
        causes = iter(scan.faults.values())
        for faults in itertools.islice(causes, _CAUSES_SHOWN):
            findings.report(faults[0], len(faults))
        if rest := sum(map(len, causes)):
            findings.report(f"{table}: {rest} more entries are faulty")

    def follow(self, product: Product) -> Size | None:
        """Take a product through selection to its size, or as far as its inputs allow."""
        config, plan = self._config, self.plans[product]
        tables: list[Table] = ["features", *plan.tables]
        if not self._scans.keys() >= set(tables):
            return None
        scans = [self._scans[table] for table in tables]
        is_whole = all(scan.is_whole and not scan.faults for scan in scans)
        selection, examples = self._select(product, tables)
        keys = selection.utterances["key"]
        within_limit = self._report_skips(product, selection, is_whole)
        misfits = [self._report_misfits(product, table, keys) for table in plan.tables]
        if not (within_limit and len(keys)):
            return None

        scale = 1.0
        if self._run is not None and not all(scan.is_whole for scan in scans):
            scale = max(scale, self._run.watched("features").entries / len(keys))
        sizes = OutputSizes(plan, selection.utterances["frames"], scale)
        if product == "degs" and config.discriminative:
            if any(misfits):
                return None
            size = self._degs_size(config.discriminative, sizes, keys, is_whole)
        elif product == "egs" and config.frames:
            roles = self._roles(keys, examples, config.frames.num_utts_subset, is_whole)
            size = estimate.egs_size(config.frames, sizes, roles)
        elif config.nnet3:
            roles = self._roles(keys, examples, config.nnet3.num_utts_subset, is_whole)
            size = estimate.nnet3_egs_size(config.nnet3, sizes, roles)
        self._findings.notes.append(f"{product}: {estimate.describe_size(sizes, size)}")
        return size

    def _select(self, product: Product, tables: list[Table]) -> tuple[Selection, Int64s]:
        """The usable utterances, and the number of frame-level examples of each."""
        config, plan = self._config, self.plans[product]
        indexes = {table: self._index(table) for table in tables}
        if product == "nnet3_egs" and config.nnet3:
            chunking = config.nnet3.chunk_options()
            lengths = nnet3_lengths(chunking, config.nnet3)
            selection = select(self._experiment, plan, indexes, lengths)
            return count_chunks(selection, chunking, config.seed)
        selection = select(self._experiment, plan, indexes, LengthRule())
        frames_per_eg = config.frames.frames_per_eg if config.frames else 1
        return selection, count_frame_examples(selection, frames_per_eg)

    def _report_skips(self, product: Product, selection: Selection, is_whole: bool) -> bool:
        """Whether they are few enough."""
        skips, used = selection.skips, len(selection.utterances)
        if not is_whole:
            # An entry that seems absent may be unread, or have a fault that is reported already.
            skips = [skip for skip in skips if not skip.reason.startswith("no ")]
        reasons = count_reasons(skips)
        for reason, count in reasons.items():
            example = next(skip.detail for skip in skips if skip.reason == reason)
            self._findings.notes.append(f"{product}: skips {count} ({reason}), such as {example}")
        try:
            if skips:
                check_skips(skips, used, self._config.max_skipped)
        except DataError as error:
            if (commonest := next(iter(reasons))) not in self._skip_causes:
                self._skip_causes.add(commonest)
                self._findings.report(f"{product}: {error}")
            return False
        return True

    def _report_misfits(self, product: Product, table: Table, keys: Keys) -> bool:
        """Whether any entry that the product uses is one that it would stop on."""
        misfits, index = self._scans[table].misfits.get(product), self._index(table)
        if not misfits:
            return False
        entries = np.unique(used_entries(self._experiment, table, index, keys))
        used = map(decode_text, index.keys[entries].tolist())
        found = [misfits[key] for key in used if key in misfits]
        if found:
            self._findings.report(found[0], len(found))
        return bool(found)

    def _roles(self, keys: Keys, examples: Int64s, held_out: int, is_whole: bool) -> Roles:
        inputs, seed = self._config.inputs, self._config.seed
        if is_whole:
            return choose_roles(inputs, keys, examples, held_out, seed)
        # The few utterances that were read may be of one recording, though the corpus is not.
        listed, _ = read_key_map(self._experiment, "utt2spk")
        choose_roles(inputs, listed, np.ones(len(listed), np.int64), held_out, seed)
        return choose_roles(inputs, keys, examples, 0, seed)

    def _degs_size(
        self, options: Discriminative, sizes: OutputSizes, keys: Keys, is_whole: bool
    ) -> Size:
        trial = trial_split(
            self._experiment, sizes.plan, options, self._sample(keys), self._seconds
        )
        tried = trial.statistics.lattices
        if tried and not trial.statistics.segments_kept:
            if is_whole and tried == len(keys):
                raise DataError("no lattice has competing paths, so there is nothing to train on")
            self._findings.warn(f"none of the {tried} lattices that were split has competing paths")
        return estimate.degs_size(options, sizes, trial)

    def _sample(self, keys: Keys) -> Iterator[Sampled]:
        lattices, alignments = (self._scans[table].sample for table in ("lattices", "alignments"))
        index = self._index("lattices")
        sampled = np.array([encode_text(key) for key in alignments], np.bytes_)
        used = np.intersect1d(keys, sampled)
        for key, entry in zip(map(decode_text, used.tolist()), index.find(used), strict=True):
            yield Sampled(key, index.source(entry), lattices[key], alignments[key])

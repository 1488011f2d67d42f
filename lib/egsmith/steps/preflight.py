"""`egsmith check`: the planning, ingestion and selection of a run, without writing anything.

Where a run stops at the first fault, this notes it and goes on.
"""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from egsmith.corpus.experiment import Experiment, Table
from egsmith.corpus.ingest import read_part
from egsmith.corpus.plan import Plan, load_transitions
from egsmith.corpus.selection import LengthRule, Selection, read_key_map, select
from egsmith.corpus.shards import IndexBuilder, TableIndex
from egsmith.corpus.skips import check_skips, count_reasons
from egsmith.errors import DataError, EgsmithError, located
from egsmith.hmm.posteriors import POSTERIORS
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.matrices import INT_VECTOR
from egsmith.recipe.config import Config
from egsmith.recipe.layout import Product
from egsmith.recipe.run import TABLES, Run
from egsmith.steps import plan as planning
from egsmith.steps.estimate import Sample, estimate_lines
from egsmith.steps.select import count_chunks, nnet3_lengths

_FAULTS_SHOWN = 10
_SAMPLED_LATTICES = 100


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except EgsmithError as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))


def preflight(config: Config, seconds: float) -> Findings:
    """Each table is read for up to `seconds`."""
    findings, experiment = Findings(), Experiment(config.inputs)
    run = transitions = None
    with findings.catching():
        run = Run(config)
    with findings.catching():
        transitions = load_transitions(experiment)
    with findings.catching():
        read_key_map(experiment, "utt2spk")
    plans: dict[Product, Plan] = {}
    for product in config.products:
        with findings.catching():
            plans[product] = planning.plan_product(experiment, config, product)
    plans.pop("precondition", None)

    scanner = _Scanner(experiment, transitions, findings, seconds)
    lattices = TABLES["lattices"] if config.discriminative else ()
    for table in (*lattices, *TABLES["features"], *TABLES["labels"]):
        with findings.catching():
            scanner.scan(table)
    selections: dict[Product, Selection] = {}
    for product, plan in plans.items():
        findings.notes.append(f"{product}: features: {plan.describe()}")
        if {"features", *plan.tables} <= scanner.indexes.keys():
            with findings.catching():
                selections[product] = _select(config, product, plan, scanner)
    if run is not None and transitions is not None and selections:
        with findings.catching():
            sample = Sample(scanner.lattices, scanner.alignments, bool(scanner.unfinished))
            findings.notes += estimate_lines(run, transitions, plans, selections, sample)
    return findings


class _Scanner:
    def __init__(
        self,
        experiment: Experiment,
        transitions: TransitionModel | None,
        findings: Findings,
        seconds: float,
    ) -> None:
        self.experiment, self.findings = experiment, findings
        self._transitions, self._seconds = transitions, seconds
        self.indexes: dict[Table, TableIndex] = {}
        self.unfinished: set[Table] = set()
        self.lattices: dict[str, bytes] = {}
        self.alignments: dict[str, bytes] = {}

    def scan(self, table: Table) -> None:
        parts = self.experiment.parts(table)
        faults: list[DataError] = []
        index, deadline = IndexBuilder(1, [part.name for part in parts]), None
        entries = (
            (number, entry)
            for number, part in enumerate(parts)
            for entry in read_part(self.experiment.root, table, part, on_fault=faults.append)
        )
        for count, (number, (key, data, shape)) in enumerate(entries, 1):
            # The clock starts after the first entry, which may wait for a compilation.
            deadline = deadline or time.monotonic() + self._seconds
            index.add(key, number, len(data), shape)
            try:
                with located(f"{parts[number].name}: utterance {key}"):
                    self._look_at(table, key, data)
            except DataError as error:
                faults.append(error)
            if time.monotonic() > deadline:
                self.findings.notes.append(f"{table}: only the first {count} entries were read")
                self.unfinished.add(table)
                break
        known = self.findings.problems
        known += [str(fault) for fault in faults[:_FAULTS_SHOWN] if str(fault) not in known]
        if len(faults) > _FAULTS_SHOWN:
            known.append(f"{table}: {len(faults) - _FAULTS_SHOWN} more entries are faulty")
        if parts:
            self.indexes[table] = TableIndex.merge([index.build()])

    def _look_at(self, table: Table, key: str, data: bytes) -> None:
        if table == "lattices" and len(self.lattices) < _SAMPLED_LATTICES:
            self.lattices[key] = data
        elif table == "alignments" and self._transitions is not None:
            self._transitions.check_ids(INT_VECTOR.decode(data))
            if key in self.lattices:
                self.alignments[key] = data
        elif table == "posteriors" and self._transitions is not None:
            POSTERIORS.decode(data).check_labels(self._transitions.num_pdfs)


def _select(config: Config, product: Product, plan: Plan, scanner: _Scanner) -> Selection:
    nnet3 = config.nnet3 if product == "nnet3_egs" else None
    lengths = nnet3_lengths(nnet3.chunk_options(), nnet3) if nnet3 else LengthRule()
    selection = select(scanner.experiment, plan, scanner.indexes, lengths)
    if nnet3:
        selection, _ = count_chunks(selection, nnet3.chunk_options(), config.seed)
    skips = selection.skips
    if scanner.unfinished:
        # An entry that seems absent may only be unread.
        skips = [skip for skip in skips if not skip.reason.startswith("no ")]
    for reason, count in count_reasons(skips).items():
        example = next(skip.detail for skip in skips if skip.reason == reason)
        scanner.findings.notes.append(f"{product}: skips {count} ({reason}), such as {example}")
    if skips or not scanner.unfinished:
        with scanner.findings.catching(), located(product):
            check_skips(skips, len(selection.utterances), config.max_skipped)
    return selection

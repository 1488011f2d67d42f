"""How a run builds `degs/` for an nnet3 model."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from egsmith.examples.lengths import LengthRule
from egsmith.examples.nnet3.options import ToleranceOptions
from egsmith.examples.nnet3_discriminative.options import SplitterOptions
from egsmith.experiment.files import RATE
from egsmith.experiment.tables import FEATURES, SHARED, Table, alignments
from egsmith.features.plan import Plan
from egsmith.lattice.options import CriterionOptions
from egsmith.products.discriminative import trainer
from egsmith.products.discriminative.inputs import label_files, lattices, make_nnet3_plan
from egsmith.products.discriminative.nnet3 import account, chunk, report, verify
from egsmith.products.discriminative.nnet3.placing import Placing
from egsmith.products.discriminative.options import NNET3_FILES as FILES
from egsmith.products.discriminative.options import (
    Discriminative,
    DiscriminativeInputs,
    Nnet3Keys,
    SilenceOptions,
    foreign_keys,
    foreign_workings,
)
from egsmith.products.discriminative.product import find_target
from egsmith.products.nnet3.network_fit import compare
from egsmith.recipe.calls import call
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Fit, Planner, Product, Step, StepFunction
from egsmith.recipe.workload import Cost, Workload
from egsmith.report.facts import ProductReport, Trainer
from egsmith.steps import finish, shuffle
from egsmith.steps.build import ShuffledBuild, Shuffling
from egsmith.steps.finish import Info
from egsmith.steps.output_size import Size
from egsmith.steps.scan import Trial

# A lattice has an arc for each frame once it is expanded, and several copies are held.
_BYTES_PER_PACKED_LATTICE_BYTE = 400
_BYTES_PER_CHUNK = 300


class Nnet3DiscriminativeBuild(ShuffledBuild[Discriminative, DiscriminativeInputs]):
    tables = (*SHARED, lattices)
    sampled = (lattices, alignments)
    step_names: ClassVar = {shuffle.make: "cut"}
    made_beside = (FILES.chunks, FILES.job_skips)

    def __init__(
        self, product: Product[Discriminative, DiscriminativeInputs], config: RunOptions
    ) -> None:
        super().__init__(product, config)
        self.files, options = FILES, self.options
        self.criterion = options.narrowed(CriterionOptions)
        self.silence = options.narrowed(SilenceOptions)
        self._chunks = options.chunk_options()
        placing = Placing(self._chunks, options.keep_short, options.close_gaps, config.seed)
        splitter = options.narrowed(SplitterOptions)
        if options.criterion == "mpfe":
            # Its accuracy tells apart the phones that share a pdf.
            splitter = dataclasses.replace(splitter, collapse_transition_ids=False)
        model = str(self.experiment.root / self.model())
        self.making = chunk.Making(placing, splitter, model, options.compress, options.test)

    def steps(self) -> list[Step]:
        return [
            *super().steps(),
            Step("account", account.run, self._account_cost, is_shared=True),
            Step("reread", verify.reread, self._reread_cost, is_shared=True),
            Step("verify", verify.compare, self._verify_cost, is_shared=True),
        ]

    def needs(self) -> Mapping[StepFunction, Sequence[Path]]:
        return {shuffle.gather: [FILES.account], finish.run: [FILES.verification]}

    def labels(self) -> list[Table]:
        return [alignments, lattices]

    def model(self) -> Path:
        return self.experiment.model

    def system_files(self) -> Iterable[Path]:
        experiment = self.experiment
        yield from experiment.system_files()
        yield from self.options.cmvn_flags(self.product.section).files()
        yield from label_files(experiment, self.silence)
        yield from (experiment.directory(table.key) / RATE for table in self.labels())

    def superseded(self) -> list[str]:
        return foreign_workings(is_nnet3=True)

    def shard_files(self) -> list[Path]:
        """Its settings are there for `RunFeatures`. No dataset cuts these examples from shards."""
        return []

    def lengths(self) -> LengthRule:
        """With the tolerances of `nnet3-discriminative-get-egs`."""
        factor = self._chunks.frame_subsampling_factor
        return LengthRule(
            subsampling=factor,
            ivector_tolerance=ToleranceOptions().length_tolerance,
            allows_full_rate=False,
            origin=f"the model and frame-subsampling-factor {factor}",
        )

    def planner(self) -> Planner:
        return call(
            make_nnet3_plan,
            inputs=self.inputs,
            cmvn=self.options.cmvn_choice(self.product.section, self.inputs.root),
            context=(self._chunks.left_context, self._chunks.right_context),
            factor=self._chunks.frame_subsampling_factor,
            silence=self.silence,
        )

    def shuffling(self) -> Shuffling:
        making, placing = self.making, self.making.placing
        return Shuffling(
            count=call(chunk.count, placing=placing),
            size=call(chunk.example_size, chunking=self._chunks, compress=making.compress),
            make=call(chunk.make, making=making),
            make_diagnostic=call(chunk.make_diagnostic, making=making),
            settings=call(Placing, **vars(placing)),
        )

    def estimate(self, trial: Trial) -> Size:
        # Only `check` needs it, so a run does not wait for the other kind's code.
        from egsmith.products.discriminative.estimate import for_nnet3

        return for_nnet3(trial, self.making, self.config.max_skipped, self.options.max_lost)

    def fit(self, get_plan: Callable[[], Plan | None]) -> Fit:
        """The trainer shifts frames as the chain trainer does, but takes a network of any kind."""
        experiment = self.experiment
        target = find_target(experiment)
        needs = target.needs and dataclasses.replace(target.needs, is_lattice_free=None)
        return compare(
            experiment,
            self.options,
            target._replace(needs=needs),
            get_plan,
            lambda: (experiment.tree, experiment.model),
            section=self.product.section,
            for_chain=True,
        )

    def info(self) -> Callable[[], Info]:
        return call(
            trainer.nnet3_info,
            inputs=self.inputs,
            silence=self.silence,
            chunks=self._chunks,
            is_online=self.options.online_cmvn,
            criterion=self.criterion,
            is_collapsed=self.making.splitter.collapse_transition_ids,
        )

    def trainer(self) -> Trainer:
        return call(trainer.nnet3_training, options=self.options.narrowed(Nnet3Keys))

    def reporter(self) -> Callable[[], ProductReport]:
        return call(report.gather, criterion=self.criterion, jobs=self.jobs)

    def idle_keys(self) -> Sequence[str]:
        return foreign_keys(is_nnet3=True)

    def make_cost(self, job: Workload) -> Cost:
        usual = super().make_cost(job)
        held = usual.bytes + self._lattice(job) + self._lists(job) / job.jobs
        return Cost(held, usual.minutes + 120 * job.gigabytes(lattices.name))

    def gather_cost(self, job: Workload) -> Cost:
        usual = super().gather_cost(job)
        return usual._replace(minutes=usual.minutes + 60 * job.gigabytes(lattices.name))

    def diagnostics_cost(self, job: Workload) -> Cost:
        held = self._lattice(job) + 2 * self._examples_of(job, self.options.num_utts_subset)
        return Cost(super().diagnostics_cost(job).bytes + held, 10)

    def _account_cost(self, job: Workload) -> Cost:
        return Cost(400e6 + 500 * job.utterances + self._lists(job))

    def _reread_cost(self, job: Workload) -> Cost:
        sample = 3 * self._examples_of(job, verify.MOST_SAMPLED)
        held = job.catalog() + self._lattice(job) + sample + self._lists(job) / job.jobs
        return Cost(400e6 + held, 60 * job.gigabytes(FEATURES, lattices.name))

    def _verify_cost(self, job: Workload) -> Cost:
        sample = 3 * self._examples_of(job, verify.MOST_SAMPLED)
        return Cost(600e6 + job.reading() + self._lattice(job) + sample + self._lists(job), 10)

    def _lattice(self, job: Workload) -> float:
        """The largest one, while it is cut or its gradient is taken."""
        arcs = _BYTES_PER_PACKED_LATTICE_BYTE * job.sizes.largest.get(lattices.name, 0)
        return arcs + 500 * job.sizes.longest

    def _examples_of(self, job: Workload, utterances: int) -> float:
        """Those of some usual utterances. Chunks take several times their packed lattices' room."""
        packed = job.sources.measured(lattices.name).size
        whole = 20 * packed + self.examples_bytes(job, job.sizes.frames)
        return whole * min(1, utterances / max(job.sizes.utterances, 1))

    def _lists(self, job: Workload) -> float:
        """Those of the whole corpus's chunks."""
        chunks = job.sizes.frames / self.example(job).stride + job.sizes.utterances
        return _BYTES_PER_CHUNK * chunks

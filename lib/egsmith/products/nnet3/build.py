"""How a run builds `nnet3_egs/`."""

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import ClassVar

from egsmith.examples.lengths import LengthRule
from egsmith.experiment.tables import SHARED, Table
from egsmith.features.plan import Plan
from egsmith.products.nnet3 import chunk, trainer
from egsmith.products.nnet3.inputs import make_plan, output_table, targets
from egsmith.products.nnet3.network import frame_level_target, has_rival
from egsmith.products.nnet3.network_fit import compare
from egsmith.products.nnet3.options import FILES, Nnet3, Nnet3Inputs
from egsmith.products.nnet3.report import with_targets
from egsmith.recipe.calls import call
from egsmith.recipe.options import RunOptions
from egsmith.recipe.product import Fit, Planner, Product
from egsmith.recipe.workload import DOUBLE_BYTES, FLOAT_BYTES, Cost, Workload
from egsmith.report.facts import ProductReport, Trainer
from egsmith.steps import shuffle
from egsmith.steps.build import ShuffledBuild, Shuffling
from egsmith.steps.finish import Info
from egsmith.steps.report import shuffled_report


class Nnet3Build(ShuffledBuild[Nnet3, Nnet3Inputs]):
    tables = (*SHARED, targets)
    step_names: ClassVar = {shuffle.make: "chunk"}

    def __init__(self, product: Product[Nnet3, Nnet3Inputs], config: RunOptions) -> None:
        super().__init__(product, config)
        if config.inputs.corpora:
            # The model and the trainer's `--ali-dir` come from one with alignments, if any has.
            self.inputs = max(self.corpora, key=lambda each: bool(each._given.alignments))._given
        self._given: Nnet3Inputs = self.inputs
        self._chunks = self.options.chunk_options()
        # Training rewrites `network`. What the examples take from it is in the section by now.
        self.inputs = dataclasses.replace(self.inputs, network=None, lang=None)
        self._has_model = self.inputs.needs_model(self.options)
        if not self._has_model:
            self.inputs = dataclasses.replace(self.inputs, alignments=None, model=None)

    def labels(self) -> list[Table]:
        return [output_table(self.inputs)]

    def model(self) -> Path | None:
        return self.experiment.model if self._has_model else None

    def system_files(self) -> Iterable[Path]:
        yield from self.experiment.system_files() if self._has_model else []
        yield from self.options.cmvn_flags(self.product.section).files()

    def lengths(self) -> LengthRule:
        return LengthRule(
            subsampling=self.options.frame_subsampling_factor,
            tolerance=self.options.targets_length_tolerance,
            ivector_tolerance=self.options.length_tolerance,
        )

    def planners(self) -> dict[str, Planner]:
        lead = self.inputs if self._has_model and len(self.corpora) > 1 else None
        return {each.config.corpus: each.planner(lead) for each in self.corpora}

    def planner(self, lead: Nnet3Inputs | None = None) -> Planner:
        options = self.options
        return call(
            make_plan,
            inputs=self.inputs,
            cmvn=options.cmvn_choice(self.product.section, self.inputs.root),
            context=(options.left_context, options.right_context),
            num_pdfs=options.num_pdfs,
            lead=lead if self._has_model else None,
        )

    def shuffling(self) -> Shuffling:
        chunks, compress, seed = self._chunks, self.options.compress, self.config.seed
        return Shuffling(
            count=call(chunk.count, chunking=chunks, compress=compress, seed=seed),
            size=call(chunk.example_size, chunking=chunks, compress=compress),
            make=call(chunk.make, chunking=chunks, compress=compress, seed=seed),
            make_diagnostic=call(
                chunk.make_diagnostic, chunking=chunks, compress=compress, seed=seed
            ),
            settings=call(chunk.Nnet3Settings, chunking=chunks, seed=seed),
            is_indexed=self.options.generate_egs_scp,
        )

    def fit(self, get_plan: Callable[[], Plan | None]) -> Fit:
        experiment = self.experiment
        return compare(
            experiment,
            self.options,
            frame_level_target(self._given, has_rival(self.config)),
            get_plan,
            lambda: (experiment.tree, experiment.model),
            section=self.product.section,
            for_chain=False,
        )

    def info(self) -> Callable[[], Info]:
        return call(
            trainer.info,
            inputs=self.inputs,
            chunks=self._chunks,
            has_model=self._has_model,
            is_online=self.options.online_cmvn,
        )

    def trainer(self) -> Trainer:
        rival = has_rival(self.config)
        return call(trainer.training, inputs=self._given, chunks=self._chunks, has_rival=rival)

    def reporter(self) -> Callable[[], ProductReport]:
        usual = call(shuffled_report, files=FILES, title="nnet3 examples", jobs=self.jobs)
        factor = self.options.frame_subsampling_factor
        return call(with_targets, usual=usual, factor=factor) if self.inputs.targets else usual

    def plan_cost(self, job: Workload) -> Cost:
        target = job.entry(targets.name) if self.inputs.targets else 0
        return Cost(super().plan_cost(job).bytes + target)

    def make_cost(self, job: Workload) -> Cost:
        return self._with_targets(super().make_cost(job), job, minutes_per_gb=30)

    def gather_cost(self, job: Workload) -> Cost:
        usual = super().gather_cost(job)
        return usual._replace(minutes=self._with_targets(usual, job, minutes_per_gb=10).minutes)

    def diagnostics_cost(self, job: Workload) -> Cost:
        return self._with_targets(super().diagnostics_cost(job), job, minutes_per_gb=0)

    def _with_targets(self, usual: Cost, job: Workload, minutes_per_gb: float) -> Cost:
        """They are held packed, unpacked and decoded, perhaps as doubles, and twice as floats."""
        if not self.inputs.targets:
            return usual
        held = (3 * DOUBLE_BYTES + 2 * FLOAT_BYTES) * job.plan.num_pdfs * job.sizes.longest
        minutes = minutes_per_gb * job.gigabytes(targets.name)
        return Cost(usual.bytes + held, usual.minutes + minutes)

"""How a run builds `finetune/`."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from egsmith.errors import EgsmithError
from egsmith.experiment.files import TablePart
from egsmith.experiment.model_files import BaseModel
from egsmith.features.plan import Plan
from egsmith.products.chain.options import ChainInputs
from egsmith.products.chain.product import PRODUCT as CHAIN
from egsmith.products.finetune import report, scoring, training, verdict
from egsmith.products.finetune.options import FILES, Finetune, held_out_set
from egsmith.products.finetune.recognition import Recognizer
from egsmith.products.finetune.training_plan import plan_training
from egsmith.products.prepare.build import TORCH_BYTES, missing_packages, recording_files
from egsmith.products.prepare.checking import examine_audio
from egsmith.products.prepare.options import PrepareInputs
from egsmith.products.prepare.product import PRODUCT as PREPARE
from egsmith.products.prepare.product import has_own_tree, prepared_files
from egsmith.recipe.calls import call
from egsmith.recipe.product import Build, Fit, Planner, Step
from egsmith.recipe.workload import Cost, Workload
from egsmith.report.facts import ProductReport
from egsmith.steps import select

TEST_SETS, WHOLE_BASE, NETWORK = "test sets", "base model", "base network"
"""Its sources."""

# A tenth of what one core does with a network of 1 MB.
_FRAMES_A_MINUTE = 500_000
_CHUNK_BUFFER_BYTES = 400e6


class FinetuneBuild(Build[Finetune, PrepareInputs]):
    tables = ()

    @functools.cached_property
    def base(self) -> BaseModel:
        base = self.inputs.base()
        assert base is not None, "the product's review has asked for it"
        return base

    @property
    def channel(self) -> int | None:
        return PREPARE.options_in(self.config).channel

    @property
    def held_out_weights(self) -> dict[str, float]:
        return {held_out_set(each.corpus): each.weight for each in self.config.by_corpus}

    def steps(self) -> list[Step]:
        return [
            Step("plan", select.make_plan, _reading_cost, is_shared=True),
            Step("list_tests", scoring.list_tests, _reading_cost),
            Step("recognize_before", scoring.with_base, _recognizing_cost),
            Step("train", training.train, self._training_cost),
            Step("recognize_after", scoring.with_tuned, _recognizing_cost),
            Step("finish", verdict.run, _reading_cost, is_shared=True),
        ]

    def planner(self) -> Planner:
        own_tree = self.config.inputs.narrowed(ChainInputs) if has_own_tree(self.config) else None
        test_sets = self.options.test_folders()
        return call(training.make_plan, inputs=self.inputs, own_tree=own_tree, test_sets=test_sets)

    def plan_sources(self) -> list[str]:
        return [TEST_SETS, NETWORK, *([self.system] if has_own_tree(self.config) else [])]

    def reporter(self) -> Callable[[], ProductReport]:
        tells_chunks = CHAIN.section in self.config.only_shards
        prepared = list(map(prepared_files, self.config.by_corpus))
        return call(report.gather, inputs=self.inputs, prepared=prepared, tells_chunks=tells_chunks)

    def receipts(self) -> list[Path]:
        return [FILES.finish_receipt]

    def results(self) -> list[str]:
        # In these patterns, N and I would stand for numbers.
        return [re.sub("[NI]", "*", os.path.join(FILES.name, name)) for name in self._files]

    def sources(self) -> Mapping[str, Iterable[Path | TablePart]]:
        tests: list[Path | TablePart] = []
        for folder in self.options.test_folders().values():
            audio, texts = recording_files(self.inputs, folder)
            tests += [*audio, *texts]
        copied = [each for each in self._files.values() if isinstance(each, Path)]
        return {TEST_SETS: tests, WHOLE_BASE: copied, NETWORK: [self.base.model]}

    def fit(self, get_plan: Callable[[], Plan | None]) -> Fit:
        return Fit(problems=missing_packages("torch", "vosk"))

    def examine(self, seconds: float) -> Fit:
        root, notes, warnings, problems = self.experiment.root, [], [], []
        for name, folder in self.options.test_folders().items():
            if not (root / folder).is_dir():
                continue  # The plan says so.
            found = examine_audio(root, folder, self.inputs.relocate, self.channel, seconds)
            notes += found.notes
            problems += [f"finetune: test-sets: {name}: {problem}" for problem in found.problems()]
        try:
            self.planner()()
            if not missing_packages("torch", "vosk"):
                warnings += training.check_training(root / self.base.model, self.options)
                Recognizer(self._files).close()
        except EgsmithError as error:
            problems.append(str(error))
        return Fit(notes, warnings, problems)

    @functools.cached_property
    def _files(self) -> dict[str, Path | bytes]:
        return self.base.packed(self.experiment.root)

    def _training_cost(self, job: Workload) -> Cost:
        """The network is held with its gradient, its best epoch and a minibatch's activations."""
        megabytes, frames = 1000 * job.gigabytes(NETWORK), max(job.sizes.frames, 1)
        settings = plan_training(self.options, frames, has_xent=True)
        held = megabytes * 1e6 * (10 + 2 * settings.minibatch_size)
        minutes = frames * settings.num_epochs * max(megabytes, 1) / _FRAMES_A_MINUTE
        return Cost(TORCH_BYTES + _CHUNK_BUFFER_BYTES + job.reading() + held, minutes)


def _reading_cost(job: Workload) -> Cost:
    return Cost(600e6 + 2000 * job.utterances, 5 * job.gigabytes(WHOLE_BASE))


def _recognizing_cost(job: Workload) -> Cost:
    """A gigabyte of MP3 is 70 hours, and Vosk takes 0.7 of that on speech new to the model."""
    return Cost(
        400e6 + 2.5 * job.sources.watched(WHOLE_BASE).size, 20 + 3000 * job.gigabytes(TEST_SETS)
    )

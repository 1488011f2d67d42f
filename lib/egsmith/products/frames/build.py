"""How a run builds `egs/`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from egsmith.experiment import tables
from egsmith.experiment.tables import FEATURES, LABELS, Table
from egsmith.features.nnet2 import nnet2_system_files
from egsmith.products.frames import planning, randomize, trainer
from egsmith.products.frames.options import FILES, Frames, FramesInputs
from egsmith.recipe.calls import call
from egsmith.recipe.product import Planner, Step, StepFunction
from egsmith.recipe.workload import Cost, Workload
from egsmith.report.facts import ProductReport, Trainer
from egsmith.shards.layout import Numbering
from egsmith.steps import shuffle
from egsmith.steps.build import ShuffledBuild, Shuffling
from egsmith.steps.finish import Info
from egsmith.steps.report import shuffled_report

_DRAWS_AT_ONCE = 1 << 14


class FramesBuild(ShuffledBuild[Frames, FramesInputs]):
    step_names: ClassVar = {shuffle.make: "randomize"}

    def steps(self) -> list[Step]:
        return [*super().steps(), Step("count_classes", randomize.count_classes, _counting_cost)]

    def needs(self) -> Mapping[StepFunction, Sequence[Path]]:
        return {shuffle.make: [FILES.all_counted]} if self.options.frequency_power != 1 else {}

    def labels(self) -> list[Table]:
        return [tables.frame_labels(self.inputs)]

    def model(self) -> Path:
        return self.experiment.model

    def system_files(self) -> Iterable[Path]:
        return nnet2_system_files(self.experiment)

    def shard_files(self) -> list[Path]:
        return [FILES.holdout]

    def numbering(self) -> Numbering:
        return Numbering(self.options.num_jobs_nnet)

    def planner(self) -> Planner:
        context = (self.options.left_context, self.options.right_context)
        return call(planning.make_plan, inputs=self.inputs, context=context, trainer=self._script)

    def shuffling(self) -> Shuffling:
        width, sampling = self.options.frames_per_eg, self.options.sampling(self.config.seed)
        is_older = self.options.num_jobs_nnet is not None
        return Shuffling(
            count=call(randomize.count, frames_per_eg=width),
            size=call(randomize.example_size, frames_per_eg=width),
            draws=call(randomize.draws, sampling=sampling),
            make=call(
                randomize.make, sampling=sampling, frames_per_eg=width, names_frames=is_older
            ),
            make_diagnostic=randomize.make_diagnostic,
            single_frames=True,
        )

    def info(self) -> Callable[[], Info]:
        return call(trainer.info, inputs=self.inputs, frames_per_eg=self.options.frames_per_eg)

    def trainer(self) -> Trainer:
        return call(trainer.training, inputs=self.inputs, script=self._script)

    def reporter(self) -> Callable[[], ProductReport]:
        return call(shuffled_report, files=FILES, title="nnet2 frame examples", jobs=self.jobs)

    def make_cost(self, job: Workload) -> Cost:
        """A block of examples is compressed, assembled and spilled, beside the last block."""
        utterance = self.examples_bytes(job, job.sizes.longest)
        block = min(_DRAWS_AT_ONCE * self.example(job).bytes, utterance)
        epochs = max(1, self.options.num_epochs or 1)
        return Cost(600e6 + job.reading() + 4 * block, 60 * epochs * job.gigabytes(FEATURES))

    @property
    def _script(self) -> str:
        return "train_pnorm_fast.sh" if self.options.num_jobs_nnet else "train_pnorm_simple2.sh"


def _counting_cost(job: Workload) -> Cost:
    return Cost(job.reading(), 30 * job.gigabytes(LABELS))

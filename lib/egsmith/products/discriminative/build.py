"""How a run builds `degs/`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from egsmith.experiment.tables import FEATURES, SHARED, Table, alignments
from egsmith.features.nnet2 import nnet2_system_files
from egsmith.lattice.options import CriterionOptions
from egsmith.products.discriminative import combine, priors, report, split, trainer, verify
from egsmith.products.discriminative.inputs import (
    label_files,
    lattices,
    log_likelihoods,
    make_nnet2_plan,
)
from egsmith.products.discriminative.options import (
    FILES,
    Discriminative,
    DiscriminativeInputs,
    SilenceOptions,
    foreign_keys,
    foreign_workings,
)
from egsmith.recipe.calls import call
from egsmith.recipe.product import Planner, Step, StepFunction
from egsmith.recipe.run import SPEAKERS
from egsmith.recipe.workload import DOUBLE_BYTES, FLOAT_BYTES, Cost, Workload
from egsmith.report.facts import ProductReport, Trainer
from egsmith.report.speech import SpeechFiles
from egsmith.shards.layout import Numbering
from egsmith.steps import finish, select
from egsmith.steps.build import ArchiveBuild
from egsmith.steps.finish import Info
from egsmith.steps.output_size import Size
from egsmith.steps.scan import Trial

# A lattice has an arc for each frame once it is expanded, and several copies are held.
_BYTES_PER_PACKED_LATTICE_BYTE = 400


class DiscriminativeBuild(ArchiveBuild[Discriminative, DiscriminativeInputs]):
    tables = (*SHARED, lattices, log_likelihoods)
    sampled = (lattices, alignments)
    step_names: ClassVar = {select.make_catalog: "convert"}

    def steps(self) -> list[Step]:
        return [
            *super().steps(),
            Step("split", split.run, self._split_cost),
            Step("shuffle", combine.place_pieces, _shuffle_cost),
            Step("combine", combine.write_archives, self._combine_cost, writes_archives=True),
            Step("rehash", verify.rehash, self._rehash_cost),
            Step("verify", verify.compare, lambda job: Cost(_hashes(job))),
            Step(
                "priors", priors.run, lambda job: Cost(400e6 + job.reading()), writes_archives=True
            ),
        ]

    def needs(self) -> Mapping[StepFunction, Sequence[Path]]:
        return {finish.run: [FILES.verification]}

    def labels(self) -> list[Table]:
        return [alignments, lattices]

    def model(self) -> Path:
        return self.experiment.model

    def system_files(self) -> Iterable[Path]:
        yield from nnet2_system_files(self.experiment)
        yield from label_files(self.experiment, self.silence)

    def superseded(self) -> list[str]:
        return foreign_workings(is_nnet3=False)

    def numbering(self) -> Numbering:
        return Numbering(self.options.num_jobs_nnet)

    @property
    def silence(self) -> SilenceOptions:
        return self.options.narrowed(SilenceOptions)

    @property
    def criterion(self) -> CriterionOptions:
        return self.options.narrowed(CriterionOptions)

    def planner(self) -> Planner:
        context = (self.options.left_context, self.options.right_context)
        return call(make_nnet2_plan, inputs=self.inputs, context=context, silence=self.silence)

    def estimate(self, trial: Trial) -> Size:
        # Only `check` needs it, so a run does not wait for the other kind's code.
        from egsmith.products.discriminative.estimate import for_nnet2

        return for_nnet2(trial, self.experiment, self.options)

    def info(self) -> Callable[[], Info]:
        return call(
            trainer.nnet2_info, inputs=self.inputs, silence=self.silence, criterion=self.criterion
        )

    def trainer(self) -> Trainer:
        return call(trainer.nnet2_training, options=self.options)

    def reporter(self) -> Callable[[], ProductReport]:
        criterion, packing = self.options.criterion, self.options.combine
        length = packing.max_length if packing else None
        return call(
            report.gather,
            criterion=criterion,
            combine_max_length=length,
            speech=self._speech_files(),
            model=self.experiment.model,
            jobs=self.jobs,
        )

    def idle_keys(self) -> Sequence[str]:
        return foreign_keys(is_nnet3=False)

    def captions(self) -> Iterable[Path]:
        return self._speech_files().paths()

    def _speech_files(self) -> SpeechFiles:
        given = self.inputs
        phones = [Path(each, "phones.txt") for each in (given.alignments, given.lang) if each]
        return SpeechFiles(Path(given.root), Path(given.data or "", "text"), phones)

    def _split_cost(self, job: Workload) -> Cost:
        # A forced cut takes log-likelihoods for every frame and pdf. Reading a table copies them.
        copies = 5 if self.inputs.log_likelihoods else job.plan.network is not None
        scores = copies * FLOAT_BYTES * job.sizes.longest * job.plan.num_pdfs
        cutting = _lattice(job) + 4 * self.model_bytes() + scores
        held = job.reading() + cutting + _hashes(job) + _lists(job)
        return Cost(1400e6 + held, 60 * _gigabytes(job))

    def _combine_cost(self, job: Workload) -> Cost:
        places = 80 * min(self.options.samples_per_iter, job.sizes.frames)
        held = job.catalog() + places + self._unsplit_example(job) + _hashes(job)
        return Cost(400e6 + held, 30 * _gigabytes(job))

    def _rehash_cost(self, job: Workload) -> Cost:
        return Cost(400e6 + self._unsplit_example(job) + _hashes(job), 20 * _gigabytes(job))

    def _unsplit_example(self, job: Workload) -> float:
        """A whole utterance, where pieces need not be short."""
        can_cut = job.plan.network is not None
        if can_cut and self.options.max_length <= Discriminative.max_length:
            return 0
        return _lattice(job) + job.utterance()


def _shuffle_cost(job: Workload) -> Cost:
    return Cost(_lists(job), 30 * job.gigabytes(SPEAKERS))


def _gigabytes(job: Workload) -> float:
    return job.gigabytes(lattices.name, FEATURES)


def _lattice(job: Workload) -> float:
    arcs = _BYTES_PER_PACKED_LATTICE_BYTE * job.sizes.largest.get(lattices.name, 0)
    return arcs + 500 * job.sizes.longest


def _hashes(job: Workload) -> float:
    return 24 * DOUBLE_BYTES * job.plan.num_pdfs * job.plan.input_dim


def _lists(job: Workload) -> float:
    """Those of the job's utterances and pieces, at one piece for every 10 frames."""
    return 2000 * job.utterances + 25 * job.sizes.frames / job.jobs

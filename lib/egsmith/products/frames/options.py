"""The section `frames`, its keys of `inputs`, and its files."""

from dataclasses import dataclass

from egsmith.errors import OptionError
from egsmith.examples.frames.options import ContextOptions, SamplingOptions
from egsmith.experiment.inputs import FrameLabelInputs, Nnet2Inputs
from egsmith.options import Options, borrowed, option
from egsmith.recipe.options import ArchiveOptions, Quota
from egsmith.shards.layout import ProductFiles, job_file, work_file


@dataclass(frozen=True, kw_only=True)
class OlderLayoutOptions(Options):
    num_jobs_nnet: int | None = option(
        None,
        "Training jobs of an older nnet2 trainer. With it, archives are numbered `JOB.ITER`.",
        at_least=1,
        at_most=10_000,
    )


@dataclass(frozen=True, kw_only=True)
class Frames(OlderLayoutOptions, ArchiveOptions, ContextOptions):
    frames_per_eg: int = option(1, "Labelled frames in an example.", at_least=1, at_most=100_000)
    num_epochs: float | None = option(
        None, "Passes over the frames; may be a fraction. 1 unless `num-samples` is given.", above=0
    )
    num_samples: int | None = option(None, "Number of examples, in place of epochs.", at_least=1)
    frequency_power: float = borrowed(SamplingOptions, "frequency_power")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sampling(0)
        if self.frequency_power != 1 and self.frames_per_eg != 1:
            raise OptionError(
                f"frequency-power {self.frequency_power:g} needs one frame an example, "
                f"but frames-per-eg is {self.frames_per_eg}"
            )
        if self.num_jobs_nnet is not None and self.frames_per_eg != 1:
            raise OptionError(
                "num-jobs-nnet is for Kaldi's older trainers, which need one frame an example, "
                f"but frames-per-eg is {self.frames_per_eg}"
            )

    def archive_quota(self) -> Quota:
        return super().archive_quota()._replace(training_jobs=self.num_jobs_nnet)

    def sampling(self, seed: int) -> SamplingOptions:
        return SamplingOptions(
            srand=seed,
            num_epochs=self.num_epochs or (None if self.num_samples else 1.0),
            num_samples=self.num_samples,
            frequency_power=self.frequency_power,
        )


@dataclass(frozen=True, kw_only=True)
class FramesInputs(Nnet2Inputs, FrameLabelInputs):
    pass


class FramesFiles(ProductFiles):
    classes = job_file("classes.N.npz")
    all_counted = work_file("counted.joined")


FILES = FramesFiles("egs", stem="egs")

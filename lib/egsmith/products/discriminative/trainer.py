"""What Kaldi's sequence trainers and `SequenceLoss` need for `degs/`: small files, and flags."""

from egsmith.experiment.files import Experiment
from egsmith.lattice.options import CriterionOptions
from egsmith.products.discriminative.inputs import silence_phones
from egsmith.products.discriminative.options import (
    MODEL,
    PRIORS_STEM,
    Discriminative,
    DiscriminativeInputs,
    SilenceOptions,
)
from egsmith.products.frames.trainer import system_info
from egsmith.report.facts import Training
from egsmith.steps.finish import Info


def info(
    inputs: DiscriminativeInputs, silence: SilenceOptions, criterion: CriterionOptions
) -> Info:
    experiment = Experiment(inputs)
    return {
        **system_info(experiment),
        MODEL: experiment.root / experiment.model,
        "info/criterion": criterion.criterion,
        "info/drop_frames": str(criterion.drop_frames).lower(),
        "info/frames_per_archive": lambda done: done.frames // done.archives,
        "info/num_archives_priors": lambda done: sum(PRIORS_STEM in f.path for f in done.files),
        "info/silence.csl": lambda _: ":".join(map(str, silence_phones(experiment, silence))),
    }


def training(directory: str, archives: int, options: Discriminative) -> Training:
    flags: dict[str, object] = {
        "criterion": options.criterion,
        "drop-frames": options.drop_frames,
        "acoustic-scale": options.acoustic_scale,
    }
    if options.num_jobs_nnet is None:
        return Training("steps/nnet2/train_discriminative2.sh", flags, arguments=[directory])
    flags |= {"degs-dir": directory, "num-jobs-nnet": options.num_jobs_nnet}
    return Training("steps/nnet2/train_discriminative.sh", flags)

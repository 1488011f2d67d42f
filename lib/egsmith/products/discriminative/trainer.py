"""What Kaldi's sequence trainers and `SequenceLoss` need for `degs/`: small files, and flags."""

from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.experiment.files import RATE, Experiment
from egsmith.features.plan import MARKER_FILE, STATS_FILE
from egsmith.lattice.options import CriterionOptions
from egsmith.products.discriminative.inputs import DiscriminativeExperiment, silence_phones
from egsmith.products.discriminative.options import (
    MODEL,
    PRIORS_STEM,
    Discriminative,
    DiscriminativeInputs,
    Nnet3Keys,
    SilenceOptions,
)
from egsmith.products.frames.trainer import system_info
from egsmith.products.nnet3.trainer import common_info
from egsmith.report.facts import Training
from egsmith.steps.finish import Info, tree_info

_USUAL_NNET3_JOBS = 4


def _sequence_info(
    experiment: DiscriminativeExperiment, silence: SilenceOptions, criterion: CriterionOptions
) -> Info:
    return {
        MODEL: experiment.root / experiment.model,
        "info/criterion": criterion.criterion,
        "info/drop_frames": str(criterion.drop_frames).lower(),
        "info/silence.csl": lambda _: ":".join(map(str, silence_phones(experiment, silence))),
    }


def nnet2_info(
    inputs: DiscriminativeInputs, silence: SilenceOptions, criterion: CriterionOptions
) -> Info:
    experiment = Experiment(inputs)
    return {
        **system_info(experiment),
        **_sequence_info(experiment, silence, criterion),
        "info/frames_per_archive": lambda done: done.frames // done.archives,
        "info/num_archives_priors": lambda done: sum(PRIORS_STEM in f.path for f in done.files),
    }


def nnet2_training(directory: str, archives: int, options: Discriminative) -> Training:
    flags: dict[str, object] = {
        "criterion": options.criterion,
        "drop-frames": options.drop_frames,
        "acoustic-scale": options.acoustic_scale,
    }
    if options.num_jobs_nnet is None:
        return Training("steps/nnet2/train_discriminative2.sh", flags, arguments=[directory])
    flags |= {"degs-dir": directory, "num-jobs-nnet": options.num_jobs_nnet}
    return Training("steps/nnet2/train_discriminative.sh", flags)


def nnet3_info(
    inputs: DiscriminativeInputs,
    silence: SilenceOptions,
    chunks: ChunkOptions,
    is_online: bool,
    criterion: CriterionOptions,
    is_collapsed: bool,
) -> Info:
    experiment, factor = Experiment(inputs), chunks.frame_subsampling_factor
    return {
        **tree_info(experiment),
        **_sequence_info(experiment, silence, criterion),
        **common_info(experiment, chunks, is_online),
        RATE: None if factor == 1 else factor,
        # This trainer needs the file even at 1.
        f"info/{RATE}": factor,
        # These two are for `SequenceLoss`.
        "info/acoustic_scale": f"{criterion.acoustic_scale:.7g}",
        "info/collapsed": str(is_collapsed).lower(),
    }


def nnet3_training(directory: str, archives: int, options: Nnet3Keys) -> Training:
    flags = {
        "criterion": options.criterion,
        "drop-frames": options.drop_frames or None,
        "one-silence-class": None if options.one_silence_class else False,
        "acoustic-scale": options.acoustic_scale,
        # With a single size, it discards what is left of each width.
        "minibatch-size": "1:64",
        "num-jobs-nnet": archives if archives < _USUAL_NNET3_JOBS else None,
    }
    copy = f"copy {MARKER_FILE} and {STATS_FILE} from {directory} to its directory, for decoding"
    first = copy if options.online_cmvn else ""
    return Training("steps/nnet3/train_discriminative.sh", flags, [directory], first)

"""What `steps/nnet3/train_discriminative.sh` needs for `degs/`: small files, and its flags."""

from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.experiment.files import RATE, Experiment
from egsmith.features.plan import MARKER_FILE, STATS_FILE
from egsmith.lattice.options import CriterionOptions
from egsmith.products.discriminative.inputs import silence_phones
from egsmith.products.discriminative.options import (
    MODEL,
    DiscriminativeInputs,
    Nnet3Keys,
    SilenceOptions,
)
from egsmith.products.nnet3.trainer import common_info
from egsmith.report.facts import Training
from egsmith.steps.finish import Info, tree_info

_USUAL_JOBS = 4


def info(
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
        MODEL: experiment.root / experiment.model,
        **common_info(experiment, chunks, is_online),
        RATE: None if factor == 1 else factor,
        # This trainer needs the file even at 1.
        f"info/{RATE}": factor,
        # These four are for `SequenceLoss`.
        "info/acoustic_scale": f"{criterion.acoustic_scale:.7g}",
        "info/criterion": criterion.criterion,
        "info/drop_frames": str(criterion.drop_frames).lower(),
        "info/collapsed": str(is_collapsed).lower(),
        "info/silence.csl": lambda _: ":".join(map(str, silence_phones(experiment, silence))),
    }


def training(directory: str, archives: int, options: Nnet3Keys) -> Training:
    flags = {
        "criterion": options.criterion,
        "drop-frames": options.drop_frames or None,
        "one-silence-class": None if options.one_silence_class else False,
        "acoustic-scale": options.acoustic_scale,
        # With a single size, it discards what is left of each width.
        "minibatch-size": "1:64",
        "num-jobs-nnet": archives if archives < _USUAL_JOBS else None,
    }
    copy = f"copy {MARKER_FILE} and {STATS_FILE} from {directory} to its directory, for decoding"
    first = copy if options.online_cmvn else ""
    return Training("steps/nnet3/train_discriminative.sh", flags, [directory], first)

"""The flags with which Kaldi's trainers use the criterion that `degs/` was cut for."""

from egsmith.products.discriminative.options import Discriminative
from egsmith.report.facts import Training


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

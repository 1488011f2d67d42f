"""The small files that Kaldi's sequence trainer and `SequenceLoss` read in `degs/`."""

from egsmith.products.discriminative.options import SilenceOptions
from egsmith.products.discriminative.silence import silence_phones
from egsmith.steps.finish import FinishedArchives


def info(
    done: FinishedArchives, silence: SilenceOptions, criterion: str, drop_frames: bool
) -> dict[str, object]:
    experiment = done.experiment
    return {
        "final.mdl": (experiment.root / experiment.model).read_bytes(),
        "info/criterion": criterion,
        "info/drop_frames": str(drop_frames).lower(),
        "info/frames_per_archive": done.frames // done.archives,
        "info/num_archives_priors": sum("priors_egs" in file.path for file in done.files),
        "info/silence.csl": ":".join(map(str, silence_phones(experiment, silence))),
    }

"""The small files that Kaldi's nnet2 trainers read in `egs/`."""

from egsmith.steps.finish import FinishedArchives, priors_file


def info(done: FinishedArchives, frames_per_eg: int) -> dict[str, object]:
    return {
        "info/left_context": done.plan.left_context,
        "info/right_context": done.plan.right_context,
        "info/frames_per_eg": frames_per_eg,
        **priors_file("egs"),
    }

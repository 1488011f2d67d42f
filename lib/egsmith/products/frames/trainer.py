"""What Kaldi's nnet2 trainers need for `egs/`: the small files in it, and their own flags."""

from egsmith.experiment.files import Experiment, Nnet2Experiment
from egsmith.experiment.flags import as_flags
from egsmith.features.nnet2 import feature_type
from egsmith.features.plan import Plan
from egsmith.products.frames.options import FILES, FramesInputs
from egsmith.report.facts import Training
from egsmith.shards.stored import load_document
from egsmith.steps.finish import Info, tree_info


def info(inputs: FramesInputs, frames_per_eg: int) -> Info:
    return {
        **system_info(Experiment(inputs)),
        "info/left_context": lambda done: done.plan.left_context,
        "info/right_context": lambda done: done.plan.right_context,
        "info/frames_per_eg": frames_per_eg,
        FILES.priors.name: FILES.priors,
    }


def system_info(experiment: Nnet2Experiment) -> Info:
    """What an nnet2 trainer copies to its directory, so that decoding finds the same features."""
    files, kind = tree_info(experiment), feature_type(experiment)
    if kind == "lda":
        files["final.mat"] = experiment.root / experiment.system_directory / "final.mat"
        files["splice_opts"] = lambda done: as_flags(it) if (it := done.pipeline.splice) else None
    if kind == "delta":
        # The plan may still leave the deltas out.
        files["delta_order"] = lambda done: it.delta_order if (it := done.pipeline.deltas) else None
        files["delta_opts"] = lambda done: as_flags(it) if (it := done.pipeline.deltas) else None
    return files


def training(directory: str, archives: int, inputs: FramesInputs, script: str) -> Training | None:
    """None where no flag could make up for the difference."""
    plan = load_document(FILES.plan, Plan)
    pipeline = plan.pipeline
    if not inputs.alignments or pipeline.deltas or plan.speaker_dim:
        return None
    is_raw = pipeline.lda is None
    flags = {
        "egs-dir": directory,
        "splice-width": min(plan.left_context, plan.right_context),
        "feat-type": "raw" if is_raw else inputs.feat_type,
        "cmvn-opts": as_flags(pipeline.cmvn) if is_raw else None,
        "transform-dir": inputs.transforms,
        "online-ivector-dir": inputs.online_ivectors if plan.ivector_dim else None,
    }
    return Training(f"steps/nnet2/{script}", flags)

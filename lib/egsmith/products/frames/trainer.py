"""The flags with which Kaldi's nnet2 trainers derive the features that `egs/` has."""

from egsmith.experiment.inputs import Inputs
from egsmith.features.flags import as_flags
from egsmith.features.plan import Plan
from egsmith.report.facts import Training
from egsmith.shards import layout
from egsmith.shards.stored import load_document


def training(directory: str, archives: int, inputs: Inputs, script: str) -> Training | None:
    """None where no flag could make up for the difference."""
    plan = load_document(layout.plan("egs"), Plan)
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

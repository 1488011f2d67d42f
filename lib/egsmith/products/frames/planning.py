"""The plan of `egs/`, with warnings where it can be made but may not be what was meant."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from egsmith.errors import EgsmithError
from egsmith.experiment import tables
from egsmith.experiment.files import Experiment, Nnet2Experiment
from egsmith.experiment.inputs import Nnet2Inputs
from egsmith.features.nnet2 import (
    cmvn_flags,
    feature_type,
    model_misfit,
    plan_nnet2,
    splice_flags,
    unused_input_warnings,
)
from egsmith.features.plan import CmvnOptions, Plan, SpliceOptions
from egsmith.nnet2.model import AcousticModel
from egsmith.products.frames.options import FramesInputs

_CONTEXT_WITHOUT_A_MODEL = 4


def make_plan(
    inputs: FramesInputs, context: tuple[int | None, int | None], trainer: str
) -> tuple[Plan, list[str]]:
    experiment, labels = Experiment(inputs), [tables.frame_labels(inputs)]
    plan, model = plan_nnet2(experiment, labels, context, _CONTEXT_WITHOUT_A_MODEL)
    if _has_unwanted_deltas(experiment, plan, model):
        experiment = Experiment(dataclasses.replace(inputs, feat_type="raw"))
        plan, model = plan_nnet2(experiment, labels, context, _CONTEXT_WITHOUT_A_MODEL)
    unused = unused_input_warnings(experiment, plan)
    return plan, [*unused, *_training_warnings(experiment, plan, model, trainer)]


def _has_unwanted_deltas(
    experiment: Nnet2Experiment, plan: Plan, model: AcousticModel | None
) -> bool:
    """The trainers add none, whatever the GMM had, so the config or an nnet2 model must ask."""
    inputs = experiment.inputs
    is_asked = inputs.feat_type or inputs.delta_opts is not None
    is_needed = plan.pipeline.transforms == "transforms" or (
        model is not None and not model_misfit(experiment, model, plan)
    )
    return plan.pipeline.deltas is not None and not (is_asked or is_needed)


def _training_warnings(
    experiment: Nnet2Experiment, plan: Plan, model: AcousticModel | None, trainer: str
) -> Iterator[str]:
    """What would go wrong in training on `egs/`."""
    misfit = None if model is None else model_misfit(experiment, model, plan)
    if misfit:
        yield f"{misfit}, so egs/ can train only a new network"
    if experiment.inputs.alignments is None:
        return
    directory = experiment.directory("alignments")
    # nnet2's scripts copy no transforms to their alignments, so naming them is no departure.
    its_own_transforms = model is not None and not misfit
    for difference, remedy in _differences(experiment, plan, directory, its_own_transforms):
        yield (
            f"egs/ gets {difference} that Kaldi's {trainer} will not derive from {directory}; "
            f"{remedy}"
        )


def _differences(
    experiment: Nnet2Experiment, plan: Plan, directory: Path, its_own_transforms: bool
) -> Iterator[tuple[str, str]]:
    """The trainer sizes and whitens its input from features that it computes itself.

    It takes their options and transforms from the alignment directory, and never adds deltas.
    """
    inputs, pipeline, root = experiment.inputs, plan.pipeline, experiment.root
    theirs = Experiment(Nnet2Inputs(root=inputs.root, alignments=inputs.alignments))
    has_lda = theirs.has(directory / "final.mat") and not theirs.has(directory / "raw_trans.1")
    kind, their_kind = feature_type(experiment), "lda" if has_lda else "raw"
    if kind != their_kind:
        remedy = f"set `feat-type: {their_kind}` under inputs"
        if kind != "delta":
            remedy += f", or give it --feat-type {kind}"
        elif their_kind == "raw" and pipeline.transforms == "transforms" and inputs.transforms:
            remedy += ", and remove `transforms`"
        yield f"{kind} features of dimension {plan.feature_dim}", remedy
        if kind == "delta":
            return
    # A key may be there to replace a file that cannot be read, and that leaves nothing to compare.
    with contextlib.suppress(EgsmithError):
        if pipeline.cmvn != cmvn_flags(theirs).parse(CmvnOptions, root):
            flag = ", or give it --cmvn-opts" if kind == "raw" else ""
            key = "model" if inputs.cmvn_opts is None else "cmvn-opts"
            yield "a normalization", f"remove `{key}` under inputs{flag}"
        if pipeline.splice and pipeline.splice != splice_flags(theirs).parse(SpliceOptions, root):
            yield "a splicing", "remove `splice-opts` under inputs"
    is_elsewhere = inputs.transforms and not (root / inputs.transforms).samefile(root / directory)
    if is_elsewhere and not its_own_transforms:
        flag = f"--transform-dir {inputs.transforms}"
        yield "transforms", f"give it {flag}, or remove `transforms` under inputs"
    if plan.ivector_dim:
        flag = f"--online-ivector-dir {inputs.online_ivectors}"
        yield "iVectors", f"give it {flag}, or remove `online-ivectors` under inputs"
    if plan.speaker_dim:
        yield "speaker vectors", "remove `spk-vecs` under inputs"

"""Planning nnet2 examples: their features are found as Kaldi's scripts find them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from egsmith.arrays import Float32s
from egsmith.errors import DataError, EgsmithError, OptionError
from egsmith.experiment import tables
from egsmith.experiment.files import ModelExperiment, Nnet2Experiment
from egsmith.experiment.flags import Flags
from egsmith.experiment.network_needs import START_OF_NNET2, network_token
from egsmith.features.plan import (
    CmvnOptions,
    DeltaOptions,
    NetworkSizes,
    PipelineSpec,
    Plan,
    SpliceOptions,
)
from egsmith.features.planning import first_dim, plan_for_model, with_ivectors
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.codec import read_object
from egsmith.io.matrices import MATRIX
from egsmith.nnet2.affine import Affine
from egsmith.nnet2.model import AcousticModel, read_model
from egsmith.nnet2.network import Network


def nnet2_system_files(experiment: Nnet2Experiment) -> list[Path]:
    """The model, and all small files that the pipeline may be found from. Most need not exist."""
    files = experiment.system_files()
    if experiment.inputs.transforms:
        files.append(experiment.directory("transforms") / "final.mat")
    for find in (cmvn_flags, splice_flags, delta_flags):
        with contextlib.suppress(EgsmithError):
            flags = find(experiment)
            files += [] if flags is None else flags.files()
    return files


def cmvn_flags(experiment: Nnet2Experiment) -> Flags:
    """An nnet2 model may have been trained with other CMVN than the system that aligned."""
    if experiment.inputs.model and experiment.inputs.cmvn_opts is None:
        model, path = experiment.model, experiment.model.parent / "cmvn_opts"
        if experiment.has(path) and network_token(experiment, model) == START_OF_NNET2:
            return Flags(experiment.text(path), str(path))
    return _key_or_file(experiment, "cmvn_opts")


def splice_flags(experiment: Nnet2Experiment) -> Flags:
    return _key_or_file(experiment, "splice_opts")


def delta_flags(experiment: Nnet2Experiment) -> Flags | None:
    """nnet2 scripts record deltas in `delta_order`, and GMM scripts in `delta_opts`."""
    system = experiment.system_directory
    if experiment.inputs.delta_opts is None:
        for directory in (system, experiment.model.parent):
            if order := experiment.text(directory / "delta_order"):
                return Flags(f"--delta-order={order}", str(directory / "delta_order"))
        if not experiment.has(system / "delta_opts"):
            return None
    return _key_or_file(experiment, "delta_opts")


def _key_or_file(experiment: Nnet2Experiment, name: str) -> Flags:
    if (given := experiment.inputs.get(name)) is not None:
        return Flags(given, f"inputs: {name.replace('_', '-')}")
    path = experiment.system_directory / name
    return Flags(experiment.text(path), str(path))


def feature_type(experiment: Nnet2Experiment) -> Literal["lda", "delta", "raw"]:
    """`feat-type`, or else that of the system that made the alignments."""
    inputs = experiment.inputs
    if inputs.feat_type is not None:
        return inputs.feat_type
    has_raw_trans = bool(tables.raw_transforms.find(experiment))
    if experiment.has(experiment.system_directory / "final.mat") and not has_raw_trans:
        return "lda"
    # Without LDA, trans.N can only have been estimated on deltas.
    asks_for_trans = inputs.transforms is not None and not has_raw_trans
    return "delta" if asks_for_trans or delta_flags(experiment) is not None else "raw"


def load_model(experiment: ModelExperiment) -> tuple[TransitionModel, AcousticModel | None]:
    """The model, and its network if that is an nnet2 one."""
    return read_model(experiment.root / experiment.model)


def plan_nnet2(
    experiment: Nnet2Experiment,
    labels: list[tables.Table],
    context: tuple[int | None, int | None],
    fallback_context: int | None = None,
) -> tuple[Plan, AcousticModel | None]:
    """The plan, and the nnet2 model if there is one. `context` left unset comes from that."""
    pipeline = _find_pipeline(experiment)
    transitions, model = load_model(experiment)
    plan = plan_for_model(experiment, pipeline, labels, transitions)
    tables.ivectors.find(experiment)  # A wrong path is a fault even if the model takes none.
    speaker_dim = first_dim(experiment, tables.speaker_vectors)
    if model is None or model.network.input_dim != plan.feature_dim + speaker_dim:
        plan = with_ivectors(experiment, plan)
    if speaker_dim:
        plan = replace(plan, tables=[*plan.tables, "speaker_vectors"], speaker_dim=speaker_dim)
    defaults = (fallback_context, fallback_context)
    if model is not None:
        defaults = (model.network.left_context, model.network.right_context)
        plan = replace(plan, network=network_sizes(model.network))
    left = defaults[0] if context[0] is None else context[0]
    right = defaults[1] if context[1] is None else context[1]
    if left is None or right is None:
        raise OptionError(
            f"{experiment.model}: is no nnet2 model, so the section needs left-context and "
            "right-context"
        )
    return replace(plan, left_context=left, right_context=right), model


def model_misfit(experiment: Nnet2Experiment, model: AcousticModel, plan: Plan) -> str | None:
    """Why the network cannot take the plan's features, if it cannot."""
    if model.network.input_dim == plan.input_dim:
        lda, own = plan.pipeline.lda, experiment.model.parent / "final.mat"
        if lda is None or not experiment.has(own) or _is_same_lda(experiment, own, lda):
            return None
        return f"{experiment.model}: was trained with {own}, not with {plan.pipeline.lda_file}"
    return (
        f"{experiment.model}: takes input of dimension {model.network.input_dim}, but gets "
        f"{plan.input_dim} ({plan.feature_dim} from `{plan.pipeline.describe()}`, "
        f"{plan.ivector_dim} iVector, {plan.speaker_dim} speaker vector)"
    )


def check_fit(experiment: Nnet2Experiment, model: AcousticModel, plan: Plan) -> None:
    """Refuse examples that the experiment's network could not take, if it runs or is handed on."""
    if misfit := model_misfit(experiment, model, plan):
        raise DataError(misfit)
    network = model.network
    if plan.left_context < network.left_context or plan.right_context < network.right_context:
        raise DataError(
            f"{experiment.model}: needs a context of {network.left_context} and "
            f"{network.right_context} frames, but the config gives {plan.left_context} and "
            f"{plan.right_context}"
        )


def unused_input_warnings(experiment: Nnet2Experiment, plan: Plan) -> Iterator[str]:
    """The keys of `inputs` that have no part in the pipeline that was found."""
    inputs = experiment.inputs
    kind = feature_type(experiment)
    if inputs.splice_opts is not None and kind != "lda":
        yield f"inputs: splice-opts is not used, since feat-type is {kind}"
    if inputs.delta_opts is not None and kind != "delta":
        yield f"inputs: delta-opts is not used, since feat-type is {kind}"
    if inputs.online_ivectors and not plan.ivector_dim:
        yield (
            f"{experiment.model}: takes no iVectors, so nnet2 examples have none; to keep them, "
            "set `model` under inputs to a GMM model of the same tree"
        )


def network_sizes(network: Network) -> NetworkSizes:
    affine = [layer for layer in network.components if isinstance(layer, Affine)]
    scatters = [side**2 for layer in affine for side in (layer.input_dim + 1, layer.output_dim)]
    activations = context = 0
    rows = 1
    for layer in reversed(network.components):
        activations += rows * (len(layer.offsets) * layer.input_dim + layer.output_dim)
        context += int(layer.offsets[-1] - layer.offsets[0])
        rows = min(rows * len(layer.offsets), context + 1)
    return NetworkSizes(sum(scatters), max(scatters, default=0), activations, context)


def _find_pipeline(experiment: Nnet2Experiment) -> PipelineSpec:
    inputs = experiment.inputs
    has_trans = bool(tables.transforms.find(experiment))
    has_raw_trans = bool(tables.raw_transforms.find(experiment))
    if inputs.transforms is not None and not (has_trans or has_raw_trans):
        raise DataError(f"{inputs.transforms}: has neither trans.1 nor raw_trans.1")
    kind = feature_type(experiment)

    transforms: Literal["transforms", "raw_transforms"] | None = None
    if has_trans and (kind == "lda" or (kind == "delta" and inputs.transforms)):
        transforms = "transforms"
    elif has_raw_trans:
        transforms = "raw_transforms"
    elif inputs.transforms is not None:
        raise DataError(f"{inputs.transforms}: has no raw_trans.1, which raw features need")

    cmvn = cmvn_flags(experiment).parse(CmvnOptions, experiment.root)
    if kind == "raw":
        return PipelineSpec(cmvn, transforms=transforms)
    if kind == "delta":
        flags = delta_flags(experiment)
        deltas = DeltaOptions() if flags is None else flags.parse(DeltaOptions, experiment.root)
        return PipelineSpec(cmvn, deltas=deltas, transforms=transforms)
    splice = splice_flags(experiment).parse(SpliceOptions, experiment.root)
    lda_file = experiment.system_directory / "final.mat"
    lda = _read_lda(experiment, lda_file, transforms == "transforms")
    return PipelineSpec(cmvn, None, splice, lda, str(lda_file), transforms)


def check_transforms_fit(experiment: Nnet2Experiment, lda: Float32s, name: str) -> None:
    """Refuse fMLLR transforms that were estimated after another LDA matrix than `name`."""
    directory = experiment.transform_directory
    # That of a decoding directory is beside the model, one level up.
    paths = (directory / "final.mat", directory / "../final.mat") if directory else ()
    path = next(filter(experiment.has, paths), None)
    if path and not _is_same_lda(experiment, path, lda):
        raise DataError(f"{path}: differs from {name}, so its transforms do not fit")


def _is_same_lda(experiment: Nnet2Experiment, path: Path, lda: ArrayLike) -> bool:
    other = read_object(path, MATRIX, root=experiment.root)
    return other.shape == np.shape(lda) and np.allclose(other, lda, rtol=1e-5, atol=1e-7)


def _read_lda(experiment: Nnet2Experiment, path: Path, with_transforms: bool) -> list[list[float]]:
    lda = read_object(path, MATRIX, root=experiment.root)
    if lda.size == 0 or not np.isfinite(lda).all():
        raise DataError(f"{path}: is empty, or has NaN or infinite values")
    if with_transforms:
        check_transforms_fit(experiment, lda, str(path))
    rows: list[list[float]] = lda.tolist()
    return rows

"""Making a plan, which checks that the inputs fit together before any archive is read."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from egsmith.errors import DataError, OptionError, located
from egsmith.experiment import tables
from egsmith.experiment.files import AnyExperiment, ModelExperiment
from egsmith.experiment.flags import as_flags
from egsmith.experiment.reading import read_part
from egsmith.experiment.tables import Table
from egsmith.features.cmvn_keys import CmvnChoice
from egsmith.features.online_cmvn import check_stats
from egsmith.features.plan import (
    STATS_FILE,
    CmvnOptions,
    OnlineCmvnOptions,
    OnlineSpec,
    PipelineSpec,
    Plan,
    WindowOptions,
)
from egsmith.hmm.transition_model import TRANSITION_MODEL, TransitionModel, read_transition_model
from egsmith.hmm.tree import TREE
from egsmith.io.codec import read_object
from egsmith.io.matrices import DOUBLE_MATRIX, MATRIX
from egsmith.io.text import decode_text

_SHARED_BY_CORPORA: dict[str, Callable[[Plan], object]] = {
    "the dimension of their features": lambda plan: plan.stored_dim,
    "the dimension of their iVectors": lambda plan: plan.ivector_dim,
    "their ivector_period": lambda plan: plan.ivector_period,
    "their kind of output": lambda plan: "pdfs" if plan.has_frame_labels else "dense targets",
    "their number of outputs": lambda plan: plan.num_pdfs,
}


def load_transitions(experiment: ModelExperiment) -> TransitionModel:
    return read_transition_model(experiment.root / experiment.model)


def cmvn_pipeline(experiment: AnyExperiment, choice: CmvnChoice) -> PipelineSpec:
    """The pipeline of a section with `CmvnKeys`."""
    options = choice.flags.parse(OnlineCmvnOptions, experiment.root)
    window = options.narrowed(WindowOptions)
    if choice.is_online:
        online = OnlineSpec(window, _global_stats(experiment, choice.stats))
        return PipelineSpec(options.narrowed(CmvnOptions), online=online)
    if flags := as_flags(window, with_defaults=False):
        raise OptionError(f"{choice.flags.origin}: {flags} needs `online-cmvn: true`")
    return PipelineSpec(choice.flags.parse(CmvnOptions, experiment.root))


def _global_stats(experiment: AnyExperiment, stored: bytes | None) -> str:
    dim = first_dim(experiment, tables.features)
    if stored is None:
        return summed_stats(experiment, dim)
    with located(f"the given {STATS_FILE}"):
        stats = DOUBLE_MATRIX.decode(stored)
        check_stats(stats, dim)
        if not (np.isfinite(stats).all() and stats[0, dim] >= 1):
            raise DataError("the CMVN statistics count no frame, or have NaN or infinite values")
    is_binary = stored.startswith(b"\0B")
    return decode_text(DOUBLE_MATRIX.encode(stats, binary=False) if is_binary else stored)


def summed_stats(experiment: AnyExperiment, dim: int) -> str:
    """The sum of all of `cmvn.scp` as `matrix-sum` prints it, which reads and writes floats."""
    path = experiment.file("data", "cmvn.scp")
    total = np.zeros((2, dim + 1))
    (part,) = tables.cmvn.find(experiment)
    with np.errstate(over="ignore", invalid="ignore"):
        for key, data, (rows, _) in read_part(experiment.root, tables.cmvn, part):
            if rows:
                stats = DOUBLE_MATRIX.decode(data)
                with located(f"{path}: speaker {key}"):
                    check_stats(stats, dim)
                total += stats.astype(np.float32)
        rounded = total.astype(np.float32)
    if not np.isfinite(rounded).all():
        raise DataError(f"{path}: the sum of the CMVN statistics is too large for a float")
    if (count := rounded[0, dim]) < 1:
        raise DataError(f"{path}: the CMVN statistics count {count:g} frames, which is too few")
    return MATRIX.encode(rounded, binary=False).decode()


def plan_features(experiment: AnyExperiment, pipeline: PipelineSpec, labels: list[Table]) -> Plan:
    """A plan without a model. `labels` are the tables that an utterance needs for its targets."""
    if "cmvn" in pipeline.tables:
        experiment.file("data", "cmvn.scp")
    stored_dim = first_dim(experiment, tables.features)
    names = [*(table.name for table in labels), *pipeline.tables]
    return Plan(pipeline, names, stored_dim, pipeline.output_dim(stored_dim))


def plan_for_model(
    experiment: ModelExperiment,
    pipeline: PipelineSpec,
    labels: list[Table],
    transitions: TransitionModel,
) -> Plan:
    """A plan whose labels are the model's pdfs or transition-ids."""
    ours = (experiment.model.parent / "tree", experiment.model)
    for directory in (experiment.directory(table.key) for table in labels if table.kind.check_ids):
        model = next(filter(experiment.has, [directory / "final.mdl"]), None)
        # Models that number their transitions alike may have any trees.
        if difference := tree_difference(
            experiment, ours, (None if model else directory / "tree", model)
        ):
            raise DataError(f"{directory}: was made with another tree: {difference}")
    plan = plan_features(experiment, pipeline, labels)
    return replace(plan, num_pdfs=transitions.num_pdfs, pdfs=transitions.pdfs.tolist())


def with_ivectors(experiment: AnyExperiment, plan: Plan) -> Plan:
    """The plan with the experiment's online iVectors, if it has any."""
    if not (dim := first_dim(experiment, tables.ivectors)):
        return plan
    period = experiment.number(experiment.file("online-ivectors", "ivector_period"))
    return replace(
        plan,
        tables=[*plan.tables, "ivectors"],
        ivector_dim=dim,
        ivector_period=period,
        extractor_id=extractor_id(experiment),
    )


def join_plans(plans: Mapping[str, Plan]) -> Plan:
    """The plan for all of these corpora. Their features and outputs must be of one kind."""
    (name, plan), *others = plans.items()
    for (other, theirs), (what, view) in itertools.product(others, _SHARED_BY_CORPORA.items()):
        if view(plan) != view(theirs):
            raise DataError(
                f"the corpora differ in {what}: {name} has {view(plan) or 'none'}, and {other} has "
                f"{view(theirs) or 'none'}; they must share one tree and one front end"
            )
    extractors = {each.extractor_id: name for name, each in plans.items() if each.extractor_id}
    if len(extractors) > 1:
        (one, name), (another, other), *_ = extractors.items()
        raise DataError(
            f"the iVectors of the corpus {name} are from the extractor {one}, but those of {other} "
            f"from {another}; the corpora must share one front end"
        )
    return replace(
        plan,
        pipeline=_with_joint_stats([each.pipeline for each in plans.values()]),
        tables=list(dict.fromkeys(table for each in plans.values() for table in each.tables)),
        pdfs=max((each.pdfs for each in plans.values()), key=len),
        extractor_id=next(iter(extractors), ""),
    )


def _with_joint_stats(pipelines: list[PipelineSpec]) -> PipelineSpec:
    """Unless they were given, the statistics of online CMVN are each corpus's own sum."""
    first, texts = pipelines[0], [each.online.global_stats for each in pipelines if each.online]
    if first.online is None or len(set(texts)) == 1:
        return first
    total = np.sum([DOUBLE_MATRIX.decode(text.encode()) for text in texts], axis=0)
    text = MATRIX.encode(total.astype(np.float32), binary=False).decode()
    return dataclasses.replace(first, online=OnlineSpec(first.online.window, text))


def extractor_id(experiment: AnyExperiment) -> str:
    """That of the experiment's online iVectors. Empty if it is unknown."""
    if experiment.inputs.online_ivectors is None:
        return ""
    return experiment.extractor_id(experiment.directory("online-ivectors"))


def tree_difference(
    experiment: AnyExperiment, ours: tuple[Path, Path], theirs: tuple[Path | None, Path | None]
) -> str:
    """How two systems differ, each given by its tree and its model. The trees need not exist."""
    root, (our_tree, our_model), (their_tree, their_model) = experiment.root, ours, theirs
    if their_model and their_model != our_model:
        paths = (our_model, their_model)
        one, other = (read_object(path, TRANSITION_MODEL, root=root) for path in paths)
        if not one.numbers_like(other):
            sizes = [
                f"{m.num_pdfs} pdfs and {m.num_transition_ids} transition-ids" for m in (one, other)
            ]
            those = sizes[1] if sizes[0] != sizes[1] else "as many, but for other phones"
            return f"{our_model} has {sizes[0]}, and {their_model} has {those}"
    trees = [tree for tree in (our_tree, their_tree) if tree and experiment.has(tree)]
    if len({(root / tree).read_bytes() for tree in trees}) < 2:
        return ""
    # One may be the other as text.
    if len({TREE.encode(read_object(tree, TREE, root=root)) for tree in trees}) > 1:
        return f"{our_tree} asks other questions than {their_tree}"
    return ""


def are_same_stats(one: bytes | None, other: bytes | None) -> bool:
    """Of two files of global CMVN statistics, if there are two. Kaldi's text keeps seven digits."""
    if not (one and other):
        return True
    a, b = map(DOUBLE_MATRIX.decode, (one, other))
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-6, atol=0)


def first_dim(experiment: AnyExperiment, table: Table) -> int:
    """The dimension of the first value that has one, or 0 for a table that is not given."""
    parts = table.find(experiment)
    for part in parts:
        for _, _, (rows, columns) in read_part(experiment.root, table, part):
            if rows:
                return columns
    if parts:
        raise DataError(f"{parts[0].name}: has no entries, or only empty ones")
    return 0

"""The inputs of `nnet3_egs/`: the table that gives its outputs, and the plan that checks them."""

import dataclasses
import os
from pathlib import Path

import msgspec

from egsmith.errors import DataError, OptionError
from egsmith.experiment import tables
from egsmith.experiment.files import Experiment, TablePart
from egsmith.experiment.tables import Table
from egsmith.features.cmvn_keys import CmvnChoice
from egsmith.features.plan import PipelineSpec, Plan
from egsmith.features.planning import (
    cmvn_pipeline,
    first_dim,
    load_transitions,
    plan_features,
    plan_for_model,
    tree_difference,
    with_ivectors,
)
from egsmith.io.compression import CompressedMatrix
from egsmith.io.matrices import TARGET_MATRIX, StoredMatrix, dense
from egsmith.products.nnet3.options import Nnet3Inputs


def _measure_targets(matrix: StoredMatrix) -> tables.Shape:
    """Examples hold floats, for which a double may be too large."""
    return tables.measure_matrix(matrix if isinstance(matrix, CompressedMatrix) else dense(matrix))


_DENSE_TARGETS = tables.ValueKind(
    TARGET_MATRIX, _measure_targets, unit="rows", has_dimension=True, largest_over_mean=8
)


@Table("targets", "targets", _DENSE_TARGETS, group="targets")
def targets(experiment: Experiment[Nnet3Inputs]) -> list[TablePart]:
    """Kaldi's scripts for speech detection join a directory's numbered files in `targets.scp`."""
    given = experiment.inputs.targets
    # A command may be too long for a file's name, which only `os.path` takes calmly.
    if given and os.path.isdir(experiment.root / given):
        is_joined = experiment.has(Path(given, "targets.scp"))
        if is_joined or not experiment.numbered(Path(given), "targets"):
            script = str(experiment.file("targets", "targets.scp"))
            experiment = Experiment(dataclasses.replace(experiment.inputs, targets=script))
    return experiment.named_table("targets", "targets")


def output_table(inputs: Nnet3Inputs) -> Table:
    if not (inputs.targets or inputs.posteriors or inputs.alignments):
        raise OptionError("inputs: alignments, posteriors or targets are needed, but none is given")
    return targets if inputs.targets else tables.frame_labels(inputs)


def make_plan(
    inputs: Nnet3Inputs,
    cmvn: CmvnChoice,
    context: tuple[int, int],
    num_pdfs: int | None = None,
    lead: Nnet3Inputs | None = None,
) -> tuple[Plan, list[str]]:
    """Of several corpora, `lead` is the one whose tree all must have."""
    experiment = Experiment(inputs)
    if lead:
        ours, theirs = ((each.tree, each.model) for each in (experiment, Experiment(lead)))
        if difference := tree_difference(experiment, ours, theirs):
            raise DataError(f"corpora with different trees are not supported: {difference}")
    pipeline = cmvn_pipeline(experiment, cmvn)
    plan = with_ivectors(experiment, _plan_outputs(experiment, pipeline, num_pdfs))
    return msgspec.structs.replace(plan, left_context=context[0], right_context=context[1]), []


def _plan_outputs(
    experiment: Experiment[Nnet3Inputs], pipeline: PipelineSpec, num_pdfs: int | None
) -> Plan:
    labels = [output_table(experiment.inputs)]
    if labels == [targets]:
        plan = plan_features(experiment, pipeline, labels)
        dim, origin = first_dim(experiment, targets), experiment.inputs.targets
    elif labels == [tables.posteriors] and num_pdfs:
        plan = plan_features(experiment, pipeline, labels)
        dim, origin = num_pdfs, None
    else:
        plan = plan_for_model(experiment, pipeline, labels, load_transitions(experiment))
        dim, origin = plan.num_pdfs, str(experiment.model)
    if num_pdfs not in (None, dim):
        raise OptionError(f"nnet3: num-pdfs is {num_pdfs}, but {origin} gives {dim} outputs")
    return msgspec.structs.replace(plan, num_pdfs=dim)


def target_dim(plan: Plan) -> int:
    """That of dense targets, or 0 without any."""
    return plan.num_pdfs if targets.name in plan.tables else 0

"""Making a plan, which checks that the inputs fit together before any archive is read."""

from pathlib import Path

from msgspec.structs import replace

from egsmith.corpus.experiment import Experiment
from egsmith.corpus.ingest import read_part
from egsmith.corpus.pipeline_spec import PipelineSpec
from egsmith.corpus.plan import Plan
from egsmith.corpus.tables import TABLES
from egsmith.errors import DataError
from egsmith.hmm.transition_model import TRANSITION_MODEL, TransitionModel, read_transition_model
from egsmith.io.codec import read_object


def load_transitions(experiment: Experiment) -> TransitionModel:
    return read_transition_model(experiment.root / experiment.model)


def plan_features(experiment: Experiment, pipeline: PipelineSpec, labels: list[str]) -> Plan:
    """A plan without a model. `labels` are the tables that an utterance needs for its targets."""
    if pipeline.cmvn.norm_means:
        experiment.file("data", "cmvn.scp")
    stored_dim = first_dim(experiment, "features")
    return Plan(pipeline, [*labels, *pipeline.tables], stored_dim, pipeline.output_dim(stored_dim))


def plan_for_model(
    experiment: Experiment, pipeline: PipelineSpec, labels: list[str], transitions: TransitionModel
) -> Plan:
    """A plan whose labels are the model's pdfs or transition-ids."""
    for table in (TABLES[name] for name in labels):
        if table.values in ("alignment", "lattice"):
            _check_same_tree(experiment, experiment.directory(table.key), transitions)
    plan = plan_features(experiment, pipeline, labels)
    return replace(plan, num_pdfs=transitions.num_pdfs, pdfs=transitions.pdfs.tolist())


def with_ivectors(experiment: Experiment, plan: Plan) -> Plan:
    """The plan with the experiment's online iVectors, if it has any."""
    if not (dim := first_dim(experiment, "ivectors")):
        return plan
    period = experiment.number(experiment.file("online-ivectors", "ivector_period"))
    return replace(plan, tables=[*plan.tables, "ivectors"], ivector_dim=dim, ivector_period=period)


def _check_same_tree(experiment: Experiment, directory: Path, ours: TransitionModel) -> None:
    """Refuse a directory whose transition-ids mean something else than the model's."""
    their_model, their_tree = directory / "final.mdl", directory / "tree"
    our_tree = experiment.model.parent / "tree"
    if experiment.has(their_model):
        theirs = read_object(their_model, TRANSITION_MODEL, root=experiment.root)
        if not theirs.numbers_like(ours):
            raise DataError(
                f"{directory}: was made with another tree: its model has {theirs.num_pdfs} pdfs "
                f"and {theirs.num_transition_ids} transition-ids, and {experiment.model} has "
                f"{ours.num_pdfs} and {ours.num_transition_ids}"
            )
    elif experiment.has(their_tree) and experiment.has(our_tree):
        trees = [(experiment.root / tree).read_bytes() for tree in (their_tree, our_tree)]
        both_binary = all(tree.startswith(b"\0B") for tree in trees)
        if both_binary and trees[0] != trees[1]:
            raise DataError(f"{directory}: was made with another tree than {our_tree}")


def first_dim(experiment: Experiment, table: str) -> int:
    """The dimension of the first value that has one, or 0 for a table that is not given."""
    parts = TABLES[table].find(experiment)
    for part in parts:
        for _, _, (rows, columns) in read_part(experiment.root, table, part):
            if rows:
                return columns
    if parts:
        raise DataError(f"{parts[0].name}: has no entries, or only empty ones")
    return 0

"""What a product is made from, checked against the model before any archive is read."""

import re
from pathlib import Path

import msgspec

from egsmith.corpus.experiment import Experiment, Table
from egsmith.corpus.ingest import read_part
from egsmith.corpus.pipeline_spec import PipelineSpec
from egsmith.corpus.sizes import NetworkSizes
from egsmith.errors import DataError, OptionError
from egsmith.hmm.transition_model import TRANSITION_MODEL, TransitionModel, read_transition_model
from egsmith.io.codec import read_object
from egsmith.io.text import read_mapping
from egsmith.nnet.model import AcousticModel, read_model


class Plan(msgspec.Struct, frozen=True):
    pipeline: PipelineSpec = msgspec.field(name="chain")
    tables: list[Table]
    """The tables in which an utterance needs an entry, beside the features."""
    stored_dim: int
    feature_dim: int
    """After the pipeline, without iVectors or speaker vectors."""
    ivector_dim: int
    ivector_period: int
    speaker_dim: int
    left_context: int
    right_context: int
    num_pdfs: int
    pdfs: list[int]
    """The pdf of each transition-id."""
    network: NetworkSizes | None = None
    """Of an nnet2 model, for memory requests."""

    def describe(self) -> str:
        text = f"{self.pipeline.describe()} (dimension {self.stored_dim} to {self.feature_dim})"
        if self.ivector_dim:
            text += f", online iVectors of dimension {self.ivector_dim}"
        if self.speaker_dim:
            text += f", speaker vectors of dimension {self.speaker_dim}"
        return text


def load_model(experiment: Experiment) -> tuple[TransitionModel, AcousticModel | None]:
    """The model, and its network if that is an nnet2 one."""
    return read_model(experiment.root / experiment.model)


def load_nnet2_model(experiment: Experiment) -> AcousticModel:
    _, model = load_model(experiment)
    if model is None:
        raise DataError(f"{experiment.model}: is not an nnet2 model, which precondition needs")
    return model


def load_transitions(experiment: Experiment) -> TransitionModel:
    return read_transition_model(experiment.root / experiment.model)


def make_plan(
    experiment: Experiment,
    pipeline: PipelineSpec,
    labels: list[Table],
    context: tuple[int | None, int | None],
    *,
    for_nnet2: bool,
    fallback_context: int | None = None,
) -> Plan:
    """Check that the inputs fit together. `context` left unset comes from an nnet2 model."""
    transitions, model = (
        load_model(experiment) if for_nnet2 else (load_transitions(experiment), None)
    )
    for key in ("alignments", "lattices"):
        if key in labels:
            check_same_tree(experiment, experiment.directory(key), transitions)
    if pipeline.cmvn.norm_means:
        experiment.file("data", "cmvn.scp")
    stored_dim = _first_dim(experiment, "features")
    feature_dim = pipeline.output_dim(stored_dim)
    ivector_dim = _first_dim(experiment, "ivectors")
    speaker_dim = _first_dim(experiment, "speaker_vectors") if for_nnet2 else 0
    left, right = context
    if model is not None:
        network = model.network
        if network.input_dim == feature_dim + speaker_dim:
            ivector_dim = 0
        left = network.left_context if left is None else left
        right = network.right_context if right is None else right
    left, right = (fallback_context if side is None else side for side in (left, right))
    if left is None or right is None:
        raise OptionError(
            f"{experiment.model}: is no nnet2 model, so the section needs left-context and "
            "right-context"
        )
    tables = [*labels, *pipeline.tables]
    period = 0
    if ivector_dim:
        tables.append("ivectors")
        period = experiment.number(experiment.file("online-ivectors", "ivector_period"))
    if speaker_dim:
        tables.append("speaker_vectors")
    return Plan(
        pipeline=pipeline,
        tables=tables,
        stored_dim=stored_dim,
        feature_dim=feature_dim,
        ivector_dim=ivector_dim,
        ivector_period=period,
        speaker_dim=speaker_dim,
        left_context=left,
        right_context=right,
        num_pdfs=transitions.num_pdfs,
        pdfs=transitions.pdfs.tolist(),
        network=None if model is None else NetworkSizes.of(model.network),
    )


def model_misfit(experiment: Experiment, model: AcousticModel, plan: Plan) -> str | None:
    """Why the network cannot take the plan's features, if it cannot."""
    dim = plan.feature_dim + plan.ivector_dim + plan.speaker_dim
    if model.network.input_dim == dim:
        return None
    return (
        f"{experiment.model}: takes input of dimension {model.network.input_dim}, but gets {dim} "
        f"({plan.feature_dim} from `{plan.pipeline.describe()}`, {plan.ivector_dim} iVector, "
        f"{plan.speaker_dim} speaker vector)"
    )


def check_same_tree(experiment: Experiment, directory: Path, ours: TransitionModel) -> None:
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


def silence_phones(experiment: Experiment) -> tuple[int, ...]:
    """Those of the language directory, whose phones must be numbered as the alignments' are."""
    ours = experiment.directory("lang") / "phones.txt"
    theirs = experiment.system_directory / "phones.txt"
    if experiment.has(ours) and experiment.has(theirs):
        numbers, others = (read_mapping(path, experiment.root) for path in (ours, theirs))
        for phone in sorted(numbers.keys() | others.keys()):
            if not phone.startswith("#") and numbers.get(phone) != others.get(phone):
                raise DataError(f"{ours}: numbers the phone {phone} otherwise than {theirs}")
    path = experiment.file("lang", "phones/silence.csl")
    text = experiment.text(path)
    if not re.fullmatch(r"([1-9][0-9]*(:[1-9][0-9]*)*)?", text):
        raise DataError(f"{path}: expected phone numbers such as 1:2:3, but found {text[:40]!r}")
    return tuple(int(phone) for phone in text.split(":") if phone)


def _first_dim(experiment: Experiment, table: Table) -> int:
    """The dimension of the first value that has one, or 0 for a table that is not given."""
    parts = experiment.parts(table)
    for part in parts:
        for _, _, (rows, columns) in read_part(experiment.root, table, part):
            if rows:
                return columns
    if parts:
        raise DataError(f"{parts[0].name}: has no entries, or only empty ones")
    return 0

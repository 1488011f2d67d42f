"""Accumulate a gradient and its scatters over `egs`, precondition it, and take the best step."""

from dataclasses import dataclass

from egsmith.errors import DataError, located
from egsmith.examples.scoring import compute_preconditioner, update_model
from egsmith.experiment.files import Experiment, ModelExperiment
from egsmith.experiment.inputs import ModelInputs
from egsmith.features.nnet2 import check_fit, load_model
from egsmith.features.plan import Plan
from egsmith.io.spill import Archives
from egsmith.nnet2.affine import Affine
from egsmith.nnet2.gradient import check_finite
from egsmith.nnet2.model import ACOUSTIC_MODEL, AcousticModel, write_acoustic_model
from egsmith.nnet2.options import MinibatchOptions, PreconditionOptions
from egsmith.nnet2.preconditioner import sum_preconditioners
from egsmith.products.frames.options import FILES as EGS
from egsmith.products.frames.options import FramesInputs
from egsmith.products.precondition.options import FILES
from egsmith.randomness import derive_key
from egsmith.recipe.product import Planner
from egsmith.recipe.provenance.recording import retract
from egsmith.recipe.receipts import SpillCounts, publish, write_receipt
from egsmith.shards.layout import Numbering
from egsmith.shards.stored import load_document, save_document

# Archives are summed in groups that do not depend on `jobs`, so neither does the rounding.
_MOST_GROUPS = 256


@dataclass(frozen=True)
class PreconditionFacts:
    """Mean log-probabilities of the validation examples."""

    before: float
    plain: float
    plain_step: float
    preconditioned: float
    preconditioned_step: float


def make_plan(inputs: FramesInputs, plan_examples: Planner) -> tuple[Plan, list[str]]:
    """Check that the model can run on the examples of `egs/`, before they are made."""
    experiment, (plan, _) = Experiment(inputs), plan_examples()
    model = load_nnet2_model(experiment)
    with located(str(experiment.model)):
        model.network.check_runs()
        check_finite(model, "value of a parameter")
        if not any(isinstance(layer, Affine) for layer in model.network.components):
            raise DataError("the network has no affine layer")
        if (outputs := model.network.output_dim) < plan.num_pdfs:
            raise DataError(
                f"the network has {outputs} outputs, but there are {plan.num_pdfs} pdfs"
            )
    check_fit(experiment, model, plan)
    return plan, []


def load_nnet2_model(experiment: ModelExperiment) -> AcousticModel:
    _, model = load_model(experiment)
    if model is None:
        raise DataError(f"{experiment.model}: is not an nnet2 model, which precondition needs")
    return model


def accumulate(
    inputs: ModelInputs,
    options: MinibatchOptions,
    numbering: Numbering,
    seed: int,
    jobs: int,
    job: int,
) -> None:
    model = load_nnet2_model(Experiment(inputs))
    groups = _groups()
    folder = FILES.sums(job)
    folder.mkdir(exist_ok=True)
    for group in groups.share(job, jobs):
        numbers = range(groups.start(group), groups.start(group + 1))
        tables = [f"ark:{EGS.name}/{numbering.name(EGS.stem, number)}" for number in numbers]
        part = compute_preconditioner(model, tables, options, seed=derive_key(seed, "group", group))
        write_acoustic_model(folder / str(group), part)
        del part  # Or its scatters would stay beside the next group's.


def update(inputs: ModelInputs, options: PreconditionOptions, jobs: int) -> None:
    retract(FILES.name)
    model = load_nnet2_model(Experiment(inputs))
    groups = _groups()
    preconditioner = sum_preconditioners(
        FILES.sums(job) / str(group)
        for job in range(1, jobs + 1)
        for group in groups.share(job, jobs)
    )
    result = update_model(
        model, preconditioner, f"ark:{EGS.name}/valid_diagnostic.{EGS.stem}", options
    )
    plain, best = result.plain, result.preconditioned
    facts = PreconditionFacts(
        result.log_prob_before, plain.log_prob, plain.size, best.log_prob, best.size
    )
    save_document(FILES.result, facts)
    table = (
        f"step\tsize\tlog-probability\nnone\t0\t{facts.before:.6f}\n"
        f"plain\t{plain.size:g}\t{plain.log_prob:.6f}\n"
        f"preconditioned\t{best.size:g}\t{best.log_prob:.6f}\n"
    )
    files = [
        publish(FILES.preconditioner, ACOUSTIC_MODEL.encode(preconditioner)),
        publish(FILES.validation, table),
        publish(FILES.model, ACOUSTIC_MODEL.encode(result.model)),
    ]
    write_receipt(FILES.finish_receipt, files)


def _groups() -> Archives:
    archives = load_document(EGS.counts(1), SpillCounts).archives
    return Archives(archives, min(archives, _MOST_GROUPS))

"""Checking that the model can run on the examples of `egs/`, before they are made."""

from egsmith.errors import DataError, located
from egsmith.experiment.files import Experiment
from egsmith.features.nnet2 import check_fit, load_model
from egsmith.features.plan import Plan
from egsmith.nnet2.affine import Affine
from egsmith.nnet2.gradient import check_finite
from egsmith.nnet2.model import AcousticModel
from egsmith.recipe.calls import Call


def make_plan(experiment: Experiment, plan_examples: Call) -> tuple[Plan, list[str]]:
    plan, _ = plan_examples(experiment)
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


def load_nnet2_model(experiment: Experiment) -> AcousticModel:
    _, model = load_model(experiment)
    if model is None:
        raise DataError(f"{experiment.model}: is not an nnet2 model, which precondition needs")
    return model

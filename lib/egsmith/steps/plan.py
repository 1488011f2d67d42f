"""Find a product's feature pipeline, and check its inputs against the model."""

import logging

from egsmith.corpus.cautions import training_cautions, unused_input_cautions
from egsmith.corpus.experiment import Experiment, Table
from egsmith.corpus.feature_flags import nnet3_flags
from egsmith.corpus.options import CmvnOptions, Inputs
from egsmith.corpus.pipeline_spec import PipelineSpec, find_nnet2_pipeline
from egsmith.corpus.plan import (
    Plan,
    load_model,
    load_nnet2_model,
    make_plan,
    model_misfit,
    silence_phones,
)
from egsmith.corpus.stored import save_document
from egsmith.errors import DataError, located
from egsmith.nnet.affine import Affine
from egsmith.nnet.gradient import check_finite
from egsmith.recipe import layout
from egsmith.recipe.config import DEFAULT_FRAME_CONTEXT, Config, ContextOptions, SilenceOptions
from egsmith.recipe.layout import Product

_log = logging.getLogger(__name__)


def degs(inputs: Inputs, context: ContextOptions, silence: SilenceOptions) -> None:
    _save("degs", inputs, plan_degs(Experiment(inputs), context, silence))


def precondition(inputs: Inputs, context: ContextOptions) -> None:
    _save("precondition", inputs, plan_precondition(Experiment(inputs), context))


def egs(inputs: Inputs, context: ContextOptions) -> None:
    _save("egs", inputs, plan_egs(Experiment(inputs), context))


def nnet3_egs(inputs: Inputs, cmvn_opts: str) -> None:
    _save("nnet3_egs", inputs, plan_nnet3_egs(Experiment(inputs), cmvn_opts))


def plan_product(experiment: Experiment, config: Config, product: Product) -> Plan:
    if product == "degs" and config.discriminative:
        return plan_degs(experiment, config.discriminative, config.discriminative)
    if product == "nnet3_egs" and config.nnet3:
        return plan_nnet3_egs(experiment, config.nnet3.cmvn_opts)
    plan = plan_precondition if product == "precondition" else plan_egs
    return plan(experiment, config.frames or ContextOptions())


def plan_cautions(experiment: Experiment, product: Product, plan: Plan) -> list[str]:
    if product not in ("degs", "egs"):
        return []
    cautions = list(unused_input_cautions(experiment, plan))
    if product == "egs":
        cautions += training_cautions(experiment, plan)
    return cautions


def plan_degs(experiment: Experiment, context: ContextOptions, silence: SilenceOptions) -> Plan:
    if silence.silence_phones is None:
        silence_phones(experiment)
    pipeline, wanted = (
        find_nnet2_pipeline(experiment),
        (context.left_context, context.right_context),
    )
    plan = make_plan(experiment, pipeline, ["alignments", "lattices"], wanted, for_nnet2=True)
    _check_fit(experiment, plan)
    return plan


def plan_egs(experiment: Experiment, context: ContextOptions) -> Plan:
    pipeline, wanted = (
        find_nnet2_pipeline(experiment),
        (context.left_context, context.right_context),
    )
    labels = _frame_labels(experiment)
    return make_plan(
        experiment, pipeline, labels, wanted, for_nnet2=True, fallback_context=DEFAULT_FRAME_CONTEXT
    )


def plan_precondition(experiment: Experiment, context: ContextOptions) -> Plan:
    plan, model = plan_egs(experiment, context), load_nnet2_model(experiment)
    with located(str(experiment.model)):
        model.network.check_runs()
        check_finite(model, "value of a parameter")
        if not any(isinstance(layer, Affine) for layer in model.network.components):
            raise DataError("the network has no affine layer")
        if (outputs := model.network.output_dim) < plan.num_pdfs:
            raise DataError(
                f"the network has {outputs} outputs, but there are {plan.num_pdfs} pdfs"
            )
    _check_fit(experiment, plan)
    return plan


def plan_nnet3_egs(experiment: Experiment, cmvn_opts: str) -> Plan:
    pipeline = PipelineSpec(nnet3_flags(cmvn_opts).parse(CmvnOptions, experiment.root))
    return make_plan(experiment, pipeline, _frame_labels(experiment), (0, 0), for_nnet2=False)


def _check_fit(experiment: Experiment, plan: Plan) -> None:
    """Refuse examples that the experiment's network could not take, if it runs or is handed on."""
    _, model = load_model(experiment)
    if model is None:
        return
    if misfit := model_misfit(experiment, model, plan):
        raise DataError(misfit)
    left, right = model.network.left_context, model.network.right_context
    if plan.left_context < left or plan.right_context < right:
        raise DataError(
            f"{experiment.model}: needs a context of {left} and {right} frames, but the config "
            f"gives {plan.left_context} and {plan.right_context}"
        )


def _frame_labels(experiment: Experiment) -> list[Table]:
    return ["posteriors"] if experiment.inputs.posteriors else ["alignments"]


def _save(product: Product, inputs: Inputs, plan: Plan) -> None:
    _log.info("features: %s", plan.describe())
    for caution in plan_cautions(Experiment(inputs), product, plan):
        _log.warning("%s", caution)
    save_document(layout.plan(product), plan)

"""Find a product's feature pipeline, and check that its inputs fit together."""

import logging

from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.recipe.calls import Call
from egsmith.shards import layout
from egsmith.shards.stored import save_document

_log = logging.getLogger(__name__)


def run(product: str, inputs: Inputs, make_plan: Call) -> None:
    plan, cautions = make_plan(Experiment(inputs))
    _log.info("features: %s", plan.describe())
    for caution in cautions:
        _log.warning("%s", caution)
    save_document(layout.plan(product), plan)

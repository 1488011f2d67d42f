"""Find a product's feature pipeline, and check that its inputs fit together."""

import logging

from egsmith.corpus.experiment import Experiment
from egsmith.corpus.options import Inputs
from egsmith.corpus.stored import save_document
from egsmith.recipe import layout
from egsmith.recipe.calls import Call

_log = logging.getLogger(__name__)


def run(product: str, inputs: Inputs, make_plan: Call) -> None:
    plan, cautions = make_plan(Experiment(inputs))
    _log.info("features: %s", plan.describe())
    for caution in cautions:
        _log.warning("%s", caution)
    save_document(layout.plan(product), plan)

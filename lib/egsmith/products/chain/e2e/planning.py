"""The plan of end-to-end examples, which checks that lexicon, tree and graphs belong together."""

import re

from egsmith.examples.lengths import LengthRule
from egsmith.experiment.files import Experiment
from egsmith.features.cmvn_keys import CmvnChoice
from egsmith.features.plan import Plan
from egsmith.products.chain import files, planning
from egsmith.products.chain.e2e.inputs import SCALES, label_tables
from egsmith.products.chain.e2e.lexicon import Lexicon
from egsmith.products.chain.options import ChainInputs


def make_plan(
    inputs: ChainInputs, cmvn: CmvnChoice, context: tuple[int, int], lengths: LengthRule
) -> tuple[Plan, list[str]]:
    """A tree for a flat start has seen no frames, so it need not state a frame rate."""
    experiment = Experiment(inputs)
    model = planning.checked_model(experiment)
    planning.check_symbols(experiment, "lang")
    Lexicon.read(experiment, model.transitions)
    planning.check_stated_rate(experiment, lengths.subsampling)
    plan = planning.plan_for(experiment, model, cmvn, context, label_tables(inputs))
    scales = (directory / SCALES for directory in files.model_directories(experiment))
    return plan, [
        f"chain: {path} is not used, since the transitions of a numerator always cost nothing"
        for path in scales
        if re.search("[1-9]", experiment.text(path))
    ]

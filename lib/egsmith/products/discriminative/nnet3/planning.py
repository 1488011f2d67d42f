"""The plan of nnet3 discriminative examples, which checks that labels and model fit together."""

import msgspec

from egsmith.errors import DataError
from egsmith.experiment import tables
from egsmith.experiment.files import RATE, Experiment
from egsmith.features.cmvn_keys import CmvnChoice
from egsmith.features.plan import Plan
from egsmith.features.planning import cmvn_pipeline, load_transitions, plan_for_model, with_ivectors
from egsmith.products.discriminative.inputs import lattices, silence_phones
from egsmith.products.discriminative.options import DiscriminativeInputs, SilenceOptions


def make_plan(
    inputs: DiscriminativeInputs,
    cmvn: CmvnChoice,
    context: tuple[int, int],
    factor: int,
    silence: SilenceOptions,
) -> tuple[Plan, list[str]]:
    experiment, labels = Experiment(inputs), [tables.alignments, lattices]
    silence_phones(experiment, silence)  # A fault in them should not wait for the verification.
    for path in (experiment.directory(table.key) / RATE for table in labels):
        if experiment.has(path) and (stated := experiment.number(path)) != factor:
            raise DataError(f"{path}: is {stated}, but frame-subsampling-factor is {factor}")
    pipeline = cmvn_pipeline(experiment, cmvn)
    plan = plan_for_model(experiment, pipeline, labels, load_transitions(experiment))
    plan = with_ivectors(experiment, plan)
    return msgspec.structs.replace(plan, left_context=context[0], right_context=context[1]), []

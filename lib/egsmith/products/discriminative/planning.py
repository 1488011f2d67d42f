"""The plan of `degs/`."""

from egsmith.errors import DataError
from egsmith.experiment.files import Experiment
from egsmith.experiment.network_needs import network_token
from egsmith.features.nnet2 import check_fit, plan_nnet2, unused_input_cautions
from egsmith.features.plan import Plan
from egsmith.nnet3.network import START_OF_NETWORK
from egsmith.products.discriminative.options import SilenceOptions
from egsmith.products.discriminative.silence import silence_phones


def make_plan(
    experiment: Experiment, context: tuple[int | None, int | None], silence: SilenceOptions
) -> tuple[Plan, list[str]]:
    if network_token(experiment, experiment.model) == START_OF_NETWORK:
        raise DataError(
            f"{experiment.model}: is an nnet3 model, but `discriminative` makes only nnet2's "
            "examples, which nnet3 cannot read; nnet3 discriminative examples are not made"
        )
    silence_phones(experiment, silence)  # A fault in them should not wait for `split`.
    plan, model = plan_nnet2(experiment, ["alignments", "lattices"], context)
    if model is not None:
        check_fit(experiment, model, plan)
    return plan, list(unused_input_cautions(experiment, plan))

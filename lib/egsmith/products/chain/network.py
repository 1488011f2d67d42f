"""What a chain network asks of `cegs/`. No Numba here."""

from collections.abc import Callable

from egsmith.corpus.experiment import Experiment
from egsmith.corpus.options import Inputs
from egsmith.corpus.plan import Plan
from egsmith.products.chain import files
from egsmith.products.chain.options import Chain
from egsmith.products.nnet3.network import network_to_start_from, starting_context
from egsmith.products.nnet3.network_fit import compare
from egsmith.recipe.config import Config
from egsmith.recipe.product import Fit, Start


def start(inputs: Inputs) -> Start | None:
    needs = network_to_start_from(inputs, for_chain=True)
    if needs is None:
        return None
    experiment, path = Experiment(inputs), needs.directory / files.RATE
    factor = experiment.number(path) if experiment.has(path) else Chain().frame_subsampling_factor
    rates = dict.fromkeys(("frame-subsampling-factor", "alignment-subsampling-factor"), factor)
    return starting_context(needs, factor // 2, rates)


def fit(options: Chain, config: Config, get_plan: Callable[[], Plan | None]) -> Fit:
    return compare(config, options.chunk_options(), get_plan, for_chain=True)

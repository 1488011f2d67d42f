"""The record of `precondition/`. Its own rules are in `rules/precondition.smk`."""

from egsmith.errors import OptionError
from egsmith.features.plan import NetworkSizes
from egsmith.nnet2.options import PreconditionOptions
from egsmith.products.frames.product import PRODUCT as FRAMES
from egsmith.recipe import stages
from egsmith.recipe.calls import call
from egsmith.recipe.config import Config
from egsmith.recipe.product import Calls, Cost, Product, Step
from egsmith.recipe.workload import DOUBLE_BYTES, FLOAT_BYTES, Workload


def _calls(options: PreconditionOptions, config: Config) -> Calls:
    examples = FRAMES.calls(config.section(FRAMES), config)
    return Calls(
        plan=call(f"{__package__}.planning:make_plan", plan_examples=examples.plan),
        report=call(f"{__package__}.report:gather"),
    )


def _review(options: PreconditionOptions, config: Config) -> list[str]:
    if config.section(FRAMES).num_utts_subset == 0:
        raise OptionError("precondition needs validation examples, but num-utts-subset is 0")
    return []


def _accumulating(job: Workload) -> Cost:
    """The scatters and their copy in the result, one more for a product, and a minibatch."""
    minutes = 100 * max(1.0, job.model_bytes() / 1e6) * job.gigabytes("features")
    return Cost(2 * _scatters(job) + 10 * job.model_bytes() + _activations(job), minutes)


def _updating(job: Workload) -> Cost:
    """Three sets of scatters while they are summed, and room to invert the largest."""
    minutes = 1000 * job.gigabytes(job.build.system)
    return Cost(3 * _scatters(job) + 16 * job.model_bytes() + _activations(job), minutes)


def _scatters(job: Workload) -> float:
    return DOUBLE_BYTES * (_network(job).scatters + _network(job).largest_scatter)


def _activations(job: Workload) -> float:
    """A minibatch at every layer, with derivatives, and the decoded examples that it is of."""
    network = _network(job)
    window = (network.context + 1) * job.plan.input_dim
    frame = 3 * network.activations + 3 * job.run.config.section(FRAMES).frames_per_eg * window
    return float(FLOAT_BYTES * job.options.minibatch_size * frame)


def _network(job: Workload) -> NetworkSizes:
    # A p-norm network's scatters have about 16 values for each parameter.
    scatters = 16 * job.model_bytes() // FLOAT_BYTES
    return job.plan.network or NetworkSizes(scatters, scatters, 0, 0)


PRODUCT = Product(
    name="precondition",
    section="precondition",
    options=PreconditionOptions,
    calls=_calls,
    steps=(
        stages.PLAN,
        Step("accumulate", _accumulating, "sums.N.d sums.N.d/*", is_parallel=True),
        Step("update", _updating, "result.json finish.receipt"),
    ),
    results="final.mdl preconditioner.mdl validation.tsv",
    made_from=FRAMES,
    review=_review,
)

"""The steps that products share: the files that each writes, and what it costs."""

from egsmith.features.cmvn_keys import CmvnKeys
from egsmith.recipe.calls import Call, call
from egsmith.recipe.config import Config
from egsmith.recipe.product import Cost, Step
from egsmith.recipe.workload import Workload


def shuffled_report(product: str, title: str, config: Config) -> Call:
    """The `report` of a product with a `Shuffling` that has no figures of its own."""
    function = "egsmith.steps.report:shuffled_report"
    return call(function, product=product, title=title, jobs=config.jobs)


def _planning(job: Workload) -> Cost:
    return Cost(400e6 + 2 * job.model() + job.entry("features"))


def _selecting(job: Workload) -> Cost:
    held, minutes = 1500 * job.utterances, 100 * job.gigabytes("speakers")
    if isinstance(job.options, CmvnKeys) and job.options.online_cmvn:
        # It also sums all features, an utterance at a time.
        return Cost(held + 5 * job.entry("features"), minutes + 10 * job.gigabytes("features"))
    return Cost(held, minutes)


def _making(job: Workload) -> Cost:
    """All examples of an utterance are built and spilled, beside the last one's."""
    held = job.reading() + 3 * job.examples(job.sizes.longest)
    return Cost(600e6 + held, 30 * job.gigabytes("features"))


def _gathering(job: Workload) -> Cost:
    return Cost(job.archive(), 60 * job.gigabytes("features"))


def _sampling(job: Workload) -> Cost:
    """The largest of the sets is held as made and as shuffled."""
    largest = max(quota.frames(job.stride) for quota in job.options.subset_quotas())
    frames = min(largest, job.sizes.frames)
    if job.shuffling.single_frames:
        held = 4 * frames * job.example(1)
    else:
        held = 2 * job.examples(frames) + 3 * job.examples(job.sizes.longest)
    return Cost(400e6 + 100 * job.utterances + job.reading() + held)


PLAN = Step("plan", _planning, "plan.json", stage="plan")
SELECT = Step(
    "select",
    _selecting,
    "catalog.json catalog.npy skipped.tsv histories.data priors.vec",
    stage="select",
)
SETTINGS = Step("settings", lambda _: Cost(400e6), "settings.json", stage="settings")
FINISH = Step(
    "finish",
    lambda job: Cost(job.model()),
    work="finish.receipt finished.json",
    results="cmvn_opts {counts} info/num_frames info/ivector_dim",
    stage="finish",
)

MAKE = Step(
    "make",
    _making,
    work="spill.N.data spill.N.npy counts.N.json spilled.joined spilled.joined.log",
    is_parallel=True,
    stage="make",
)
GATHER = Step(
    "gather",
    _gathering,
    work="archives.N.receipt gathered.joined gathered.joined.log",
    results="{stem}.{numbers}.ark info/egs_per_archive",
    is_parallel=True,
    stage="gather",
)
DIAGNOSTICS = Step(
    "diagnostics",
    _sampling,
    work="holdout.npz subsets.receipt",
    results="combine.{stem} train_diagnostic.{stem} valid_diagnostic.{stem} "
    "valid_uttlist train_subset_uttlist",
    stage="diagnostics",
)

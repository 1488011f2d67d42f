"""The memory and time that the jobs of `degs/` need."""

from egsmith.products.discriminative.options import Discriminative
from egsmith.recipe.product import Cost
from egsmith.recipe.workload import DOUBLE_BYTES, FLOAT_BYTES, Workload

# A lattice has an arc for each frame once it is expanded, and several copies are held.
_BYTES_PER_PACKED_LATTICE_BYTE = 400


def split(job: Workload) -> Cost:
    cutting = _lattice(job) + job.model() + _likelihoods(job)
    held = job.reading() + cutting + _hashes(job) + _lists(job)
    return Cost(1400e6 + held, 60 * job.gigabytes("lattices", "features"))


def shuffle(job: Workload) -> Cost:
    return Cost(_lists(job), 30 * job.gigabytes("speakers"))


def combine(job: Workload) -> Cost:
    places = 80 * min(job.options.samples_per_iter, job.sizes.frames)
    held = job.catalog() + places + _unsplit_example(job) + _hashes(job)
    return Cost(400e6 + held, 30 * job.gigabytes("lattices", "features"))


def rehash(job: Workload) -> Cost:
    held = _unsplit_example(job) + _hashes(job)
    return Cost(400e6 + held, 20 * job.gigabytes("lattices", "features"))


def verify(job: Workload) -> Cost:
    return Cost(_hashes(job))


def priors(job: Workload) -> Cost:
    return Cost(400e6 + job.reading())


def _lattice(job: Workload) -> float:
    arcs = _BYTES_PER_PACKED_LATTICE_BYTE * job.sizes.largest.get("lattices", 0)
    return arcs + 500 * job.sizes.longest


def _unsplit_example(job: Workload) -> float:
    """A whole utterance, where pieces need not be short."""
    can_cut = job.plan.network is not None
    if can_cut and job.options.max_length <= Discriminative().max_length:
        return 0
    return _lattice(job) + job.utterance()


def _likelihoods(job: Workload) -> float:
    """A forced cut takes them for every frame and pdf. Reading a table copies them."""
    scores = FLOAT_BYTES * job.sizes.longest * job.plan.num_pdfs
    if job.build.inputs.log_likelihoods:
        return 5 * scores
    return 0 if job.plan.network is None else scores


def _hashes(job: Workload) -> float:
    return 24 * DOUBLE_BYTES * job.plan.num_pdfs * job.plan.input_dim


def _lists(job: Workload) -> float:
    """Those of the job's utterances and pieces, at one piece for every 10 frames."""
    return 2000 * job.utterances + 25 * job.sizes.frames / job.jobs

"""The memory and time that the jobs of `cegs/` need."""

from egsmith.examples.chain.options import MOST_CELLS
from egsmith.products.chain import files
from egsmith.recipe import stages
from egsmith.recipe.product import Cost
from egsmith.recipe.workload import DOUBLE_BYTES, Workload

# The work budgets of an utterance's graphs bound this, however deep its lattice is.
_MOST_GRAPH_BYTES = 1500e6
_BYTES_PER_PACKED_LATTICE_BYTE = 2000
# A large denominator graph, with the tables that make it quick to compose with.
_GRAPH_BYTES = 200e6
_BYTES_PER_CHUNK = 300
_MOST_STATES_OF_A_CHUNK = 200_000


def graphs(job: Workload) -> Cost:
    alignments = job.gigabytes("tree_alignments") if "tree_alignments" in job.run.sources else 0
    return Cost(1000e6, 60 * alignments)


def supervise(job: Workload) -> Cost:
    usual = stages.MAKE.cost(job)
    minutes = usual.minutes + 600 * job.gigabytes(files.LATTICES)
    return Cost(usual.bytes + _supervising(job) + _lists(job) / job.jobs, minutes)


def try_chunks(job: Workload) -> Cost:
    held = job.catalog() + _supervising(job) + _lists(job) / job.jobs
    return Cost(400e6 + held, 600 * job.gigabytes(files.LATTICES))


def diagnostics(job: Workload) -> Cost:
    return Cost(stages.DIAGNOSTICS.cost(job).bytes + _supervising(job), 10)


def account(job: Workload) -> Cost:
    return Cost(400e6 + 500 * job.utterances + _lists(job))


def reread(job: Workload) -> Cost:
    held = job.catalog() + _comparing(job) + job.archive() + _lists(job) / job.jobs
    return Cost(400e6 + held, 60 * job.gigabytes("features"))


def verify(job: Workload) -> Cost:
    return Cost(400e6 + job.catalog() + _comparing(job) + _lists(job))


def _supervising(job: Workload) -> float:
    lattice = _BYTES_PER_PACKED_LATTICE_BYTE * job.sizes.largest.get(files.LATTICES, 0)
    # A frame permits more phones as the tolerances grow.
    frame = 500 * (1 + job.options.left_tolerance + job.options.right_tolerance)
    return _GRAPH_BYTES + min(lattice + frame * job.sizes.longest, _MOST_GRAPH_BYTES)


def _comparing(job: Workload) -> float:
    """Outputs for every frame and pdf of the longest chunk, in three forms, and a path."""
    options = job.options
    width = max(options.frames_per_eg) if min(options.frames_per_eg) > 0 else job.sizes.longest
    frames: float = min(width, job.sizes.longest) / options.frame_subsampling_factor
    walking = 0 if options.constrained else min(frames * _MOST_STATES_OF_A_CHUNK, MOST_CELLS)
    return _GRAPH_BYTES + walking + 3 * DOUBLE_BYTES * frames * job.plan.num_pdfs


def _lists(job: Workload) -> float:
    """Those of the whole corpus's chunks, and of the ones that are dropped."""
    return _BYTES_PER_CHUNK * (job.sizes.frames / job.stride + job.sizes.utterances)

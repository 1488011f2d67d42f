"""Make one job's nnet3 examples, and spill them with their places in the random order."""

import numpy as np

from egsmith.corpus.catalog import Catalog
from egsmith.corpus.stored import save_document
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.io.spill import Archives, SpillWriter
from egsmith.progress import tracked
from egsmith.randomness import derive_key, permute
from egsmith.recipe import layout
from egsmith.steps.makers import make_chunks
from egsmith.steps.output_size import OutputSizes, check_room
from egsmith.steps.roles import Roles
from egsmith.steps.tallies import SpillTally


def run(
    chunking: ChunkOptions, compress: bool, samples_per_iter: int, seed: int, jobs: int, job: int
) -> None:
    catalog, roles = Catalog(layout.folder("nnet3_egs")), Roles.load("nnet3_egs")
    sizes = OutputSizes(catalog.plan, catalog.frames)
    check_room("nnet3_egs", sizes.chunk_archives(roles, chunking, compress, samples_per_iter))
    archives = Archives.of_about(int(roles.training_examples().sum()), samples_per_iter)
    key, weights, lost = derive_key(seed, "chunk order"), np.zeros(catalog.plan.num_pdfs), 0
    with SpillWriter(layout.part("nnet3_egs", "spill", job, "data"), archives) as spill:
        for utterance, first, end in tracked(roles.share(job, jobs), "utterances"):
            block, plan, labels = make_chunks(catalog, utterance, chunking, seed, compress=compress)
            spill.add(block, permute(key, archives.records, np.arange(first, end)))
            np.add.at(weights, labels.labels, labels.weights.astype(float))
            lost += int(plan.lost_frames)
    tally = SpillTally(archives.records, archives.count, weights.tolist(), lost)
    save_document(layout.part("nnet3_egs", "tally", job, "json"), tally)

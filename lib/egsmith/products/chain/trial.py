"""Make every chunk's graph and keep none, so that a run without archives knows what it loses."""

import numpy as np

from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.products.chain import files
from egsmith.products.chain.batches import supervise_batches
from egsmith.products.chain.chunk_list import CHUNK
from egsmith.products.chain.settings import ChainSettings
from egsmith.products.chain.supervising import ChunkSupervisor
from egsmith.progress import tracked
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog
from egsmith.shards.skips import write_skips
from egsmith.shards.stored import load_settings, save_arrays


def run(jobs: int, job: int) -> None:
    folder = layout.folder(files.NAME)
    settings = load_settings(layout.settings(files.NAME), ChainSettings)
    lattice_model = TRANSITION_MODEL.decode(settings.lattice_model)
    supervisor = ChunkSupervisor.of_run(folder, lattice_model, settings.supervising)
    chunks, skips = bytearray(), []
    with Catalog(folder) as catalog:
        utterances = tracked(catalog.share(job, jobs), "utterances")
        for made in supervise_batches(supervisor, catalog, utterances, settings.cutting):
            chunks += made.chunks.tobytes()
            skips += made.skips
    save_arrays(files.planned_chunks(job, is_trial=True), chunks=np.frombuffer(chunks, CHUNK))
    write_skips(files.job_skips(job, is_trial=True), {files.NAME: skips})

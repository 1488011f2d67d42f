"""The step that aligns transcripts with the base model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from egsmith.alignment.aligner import Aligner, check_length
from egsmith.alignment.options import AlignOptions
from egsmith.alignment.stand_in import StandIn
from egsmith.alignment.word_graph import WordGraph
from egsmith.arrays import Float32s
from egsmith.errors import UnusableUtteranceError, located
from egsmith.experiment.model_files import BaseModel
from egsmith.features.online_cmvn import online_cmvn_of
from egsmith.features.plan import Plan
from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.io.codec import read_object
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_archive
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.products.prepare.features import start_writing
from egsmith.products.prepare.options import PreparedFiles
from egsmith.products.prepare.transcripts import Transcripts
from egsmith.progress import tracked
from egsmith.recipe.receipts import FileRecord
from egsmith.shards.skips import Skip
from egsmith.shards.stored import load_document, save_document

PRELOADED = ("torch",)
"""Each job would otherwise spend over a second on importing it."""


@dataclass(frozen=True)
class Aligned:
    """What one job has made of its transcripts."""

    skips: list[Skip]
    archive: FileRecord


def run(
    files: PreparedFiles,
    root: Path,
    base: BaseModel,
    options: AlignOptions,
    stands_in: bool,
    job: int,
) -> None:
    """`stands_in` says that the results are to be in the terms of a `StandIn` for the tree."""
    # Planning a run imports this module, and should not wait for PyTorch.
    from egsmith.torch.nnet3.acoustic_model import AcousticModel

    plan, path = load_document(files.plan, Plan), files.lattice_archive(job)
    transcripts = load_document(files.transcripts(job), Transcripts).by_key
    transitions = read_object(base.model, TRANSITION_MODEL, root=root)
    aligner = Aligner(WordGraph.load(files.word_graph), transitions, options)
    factor = base.frame_subsampling_factor
    model = AcousticModel(root / base.model, factor, plan.ivector_period or 1)
    stand_in = StandIn(transitions) if stands_in else None
    skips = []
    start_writing(path)
    with (
        TableWriter(path, COMPACT_LATTICE) as lattices,
        TableWriter(files.best_paths(job), INT_VECTOR) as best_paths,
        TableWriter(files.evidence(job), MATRIX) as evidences,
    ):
        for key, features, ivectors in tracked(_inputs(files, plan, job), "utterances"):
            if key not in transcripts:
                continue
            try:
                with located(f"utterance {key}"):
                    check_length(len(features) // factor)
                    outputs = model.log_likelihoods(features, ivectors)
                    lattice, best_path, evidence = aligner.align(transcripts[key].words, outputs)
            except UnusableUtteranceError as error:
                skips.append(Skip(key, error.reason, str(error)))
                continue
            lattices.write(key, stand_in.lattice(lattice) if stand_in else lattice)
            best_paths.write(key, stand_in.alignment(best_path) if stand_in else best_path)
            evidences.write(key, evidence)
    save_document(files.aligned(job), Aligned(skips, FileRecord.of(path)))


def _inputs(
    files: PreparedFiles, plan: Plan, job: int
) -> Iterator[tuple[str, Float32s, Float32s | None]]:
    """What the network takes for each utterance of a job."""
    cmvn = online_cmvn_of(plan.pipeline, plan.stored_dim)
    no_history = np.zeros((2, plan.stored_dim + 1))
    ivectors = read_archive(files.ivector_archive(job), MATRIX) if plan.ivector_dim else None
    for key, features in read_archive(files.feature_archive(job), MATRIX):
        normalized = cmvn.apply(features, no_history) if cmvn else features
        yield key, normalized, next(ivectors)[1] if ivectors else None

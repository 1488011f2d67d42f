"""Splitting some lattices for `check`, to measure their pieces and meet what `split` would."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator

import numpy as np

from egsmith.arrays import Float32s
from egsmith.errors import DataError, located
from egsmith.examples.discriminative.options import SplitOptions
from egsmith.examples.discriminative.segmentation import Segmentation
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.features.nnet2 import load_model
from egsmith.io.matrices import INT_VECTOR
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.products.discriminative.facts import archive_quota, pieces_size, priors_size
from egsmith.products.discriminative.inputs import DiscriminativeExperiment
from egsmith.products.discriminative.options import Discriminative
from egsmith.products.discriminative.split import LikelihoodTable
from egsmith.steps.output_size import Size
from egsmith.steps.scan import Trial

_LEAST_LATTICES = 100


def estimate(trial: Trial, experiment: DiscriminativeExperiment, options: Discriminative) -> Size:
    statistics, lattice_bytes, stored_bytes = SplitStatistics(), 0, 0
    for split in _splits(trial, experiment, options):
        statistics += split.statistics
        lattice_bytes += sum(len(COMPACT_LATTICE.encode(piece.lattice)) for piece in split.pieces)
        stored_bytes += sum(len(piece.encode()) for piece in split.pieces)
    if statistics.lattices and not statistics.segments_kept:
        if statistics.lattices == trial.utterances:
            raise DataError("no lattice has competing paths, so there is nothing to train on")
        trial.warn(
            f"none of the {statistics.lattices} lattices that were split has competing paths"
        )
    quota = archive_quota(options.samples_per_iter, options.num_jobs_nnet)
    if statistics.lattices == trial.utterances:
        trial.sizes.check_training_jobs(statistics.segments_kept, quota)
    scale = trial.sizes.frames / max(statistics.frames, 1)
    total = pieces_size(trial.sizes, statistics, quota)
    total += Size(0, lattice_bytes * scale, stored_bytes * scale)
    total += priors_size(trial.sizes, options)
    return dataclasses.replace(total, archives=max(1, total.archives))


def _splits(
    trial: Trial, experiment: DiscriminativeExperiment, options: SplitOptions
) -> Iterator[Segmentation]:
    """Those of the first lattices, and then of more for as long as the trial may take."""
    plan = trial.sizes.plan
    transitions, model = load_model(experiment)
    splitter = Splitter(
        transitions, options, left_context=plan.left_context, right_context=plan.right_context
    )
    deadline = time.monotonic() + trial.seconds

    def likelihoods(key: str, frames: int) -> Float32s | None:
        if (scores := table.get(key)) is not None or model is None:
            return scores
        with located(str(experiment.model)):
            model.check_scores()
        # Any scores give pieces of about the same sizes, so the network need not run.
        return np.zeros((frames, plan.num_pdfs), np.float32)

    with contextlib.closing(LikelihoodTable(experiment)) as table:
        for number, (key, source, (lattice, encoded)) in enumerate(trial.sample):
            if number >= _LEAST_LATTICES and time.monotonic() > deadline:
                break
            alignment = INT_VECTOR.decode(encoded)
            scores = functools.partial(likelihoods, key, len(alignment))
            with located(f"{source}: utterance {key}"):
                whole = COMPACT_LATTICE.decode(lattice)
                split = splitter.split(whole, alignment, scores, name=f"utterance {key}")
            yield split

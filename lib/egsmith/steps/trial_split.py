"""Splitting some lattices for `check`, to measure their pieces and meet what `split` would."""

import contextlib
import functools
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s
from egsmith.corpus.experiment import Experiment
from egsmith.corpus.plan import Plan, load_model
from egsmith.errors import located
from egsmith.examples.discriminative.options import SplitOptions
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.random_access import RandomAccessTable
from egsmith.lattice.codec import COMPACT_LATTICE

_LEAST_LATTICES = 100


class Sampled(NamedTuple):
    """An utterance's encoded lattice and alignment, and the file that the lattice is from."""

    key: str
    source: str
    lattice: bytes
    alignment: bytes


@dataclass
class TrialSplit:
    statistics: SplitStatistics = field(default_factory=SplitStatistics)
    lattice_bytes: int = 0
    """Of the pieces' lattices in the archives."""
    stored_bytes: int = 0
    """Of the pieces in `work/`."""


def trial_split(
    experiment: Experiment,
    plan: Plan,
    options: SplitOptions,
    sample: Iterable[Sampled],
    seconds: float,
) -> TrialSplit:
    """Split the first lattices of `sample`, and then more of them for up to `seconds`."""
    transitions, model = load_model(experiment)
    splitter = Splitter(
        transitions, options, left_context=plan.left_context, right_context=plan.right_context
    )
    trial, deadline = TrialSplit(), time.monotonic() + seconds
    with contextlib.ExitStack() as stack:

        @functools.cache
        def table(specifier: str) -> RandomAccessTable[Float32s]:
            return stack.enter_context(RandomAccessTable(specifier, MATRIX, root=experiment.root))

        def likelihoods(key: str, frames: int) -> Float32s | None:
            for part in experiment.log_likelihood_parts():
                if (scores := table(part.specifier).get(key)) is not None:
                    return scores
            if model is None:
                return None
            with located(str(experiment.model)):
                model.check_scores()
            # Any scores give pieces of about the same sizes, so the network need not run.
            return np.zeros((frames, plan.num_pdfs), np.float32)

        for number, (key, source, lattice, encoded) in enumerate(sample):
            if number >= _LEAST_LATTICES and time.monotonic() > deadline:
                break
            alignment = INT_VECTOR.decode(encoded)
            scores = functools.partial(likelihoods, key, len(alignment))
            with located(f"{source}: utterance {key}"):
                whole = COMPACT_LATTICE.decode(lattice)
                split = splitter.split(whole, alignment, scores, name=f"utterance {key}")
            trial.statistics += split.statistics
            for piece in split.pieces:
                trial.lattice_bytes += len(COMPACT_LATTICE.encode(piece.lattice))
                trial.stored_bytes += len(piece.encode())
    return trial

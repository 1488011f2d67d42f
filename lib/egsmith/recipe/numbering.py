"""The two ways in which Kaldi's trainers expect a directory's archives to be numbered."""

import re
from dataclasses import dataclass
from pathlib import Path

from egsmith.errors import DataError

NUM_ARCHIVES = "info/num_archives"
NUM_JOBS = "num_jobs_nnet"
ITERS_PER_EPOCH = "iters_per_epoch"
MARKS = (NUM_ARCHIVES, ITERS_PER_EPOCH)
"""No trainer starts without the one of its layout, so that file marks a finished directory."""


@dataclass(frozen=True)
class Numbering:
    """`STEM.N.ark`, or with `training_jobs` the older `STEM.JOB.ITER.ark`."""

    training_jobs: int | None = None

    def name(self, stem: str, archive: int) -> str:
        """That of an archive, counted from 0 in the order in which a trainer reads them."""
        if self.training_jobs is None:
            return f"{stem}.{archive + 1}.ark"
        iteration, job = divmod(archive, self.training_jobs)
        return f"{stem}.{job + 1}.{iteration}.ark"

    def counts(self, archives: int, samples: int) -> dict[str, int]:
        """The files that tell a trainer of the archives, with the mark last."""
        if self.training_jobs is None:
            return {NUM_ARCHIVES: archives}
        return {
            NUM_JOBS: self.training_jobs,
            "samples_per_iter": samples // archives,
            ITERS_PER_EPOCH: archives // self.training_jobs,
        }

    @property
    def pattern(self) -> str:
        """The numbers in an archive's name: N stands for one from 1, and I for one from 0."""
        return "N" if self.training_jobs is None else "N.I"


PLAIN = Numbering()


def read_numbering(directory: Path) -> tuple[Numbering, int]:
    """That of a finished directory, and how many archives it has."""
    if (directory / NUM_ARCHIVES).is_file() or not (directory / ITERS_PER_EPOCH).is_file():
        return PLAIN, _read_count(directory, NUM_ARCHIVES, "archives")
    jobs = _read_count(directory, NUM_JOBS, "jobs")
    return Numbering(jobs), jobs * _read_count(directory, ITERS_PER_EPOCH, "iterations")


def _read_count(directory: Path, name: str, unit: str) -> int:
    counter = directory / name
    if not counter.is_file():
        raise DataError(f"{directory}: is no finished directory of examples: it lacks {counter}")
    count = counter.read_bytes().strip()
    if not re.fullmatch(rb"[1-9]\d{0,8}", count):
        raise DataError(f"{counter}: does not hold a number of {unit}")
    return int(count)

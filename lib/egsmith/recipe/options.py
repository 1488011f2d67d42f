"""The keys of a config that products share, and the sizes of files that those keys ask for."""

import abc
import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from egsmith.experiment.inputs import MAX_JOBS, Inputs, SharedInputs
from egsmith.options import Options, option


class Quota(NamedTuple):
    """How much goes into one file, as a key of the config gives it: in frames or in examples."""

    key: str
    amount: int
    counts_frames: bool
    training_jobs: int | None = None
    """Where each job of a trainer has archives of its own, the number of those jobs."""

    def archives(self, examples: int, frames: int) -> int:
        """As many as Kaldi's scripts make, but fewer if one would be empty."""
        total = frames if self.counts_frames else examples
        if self.training_jobs is None:
            return min(examples, total // self.amount + 1)
        each_iteration = self.amount * self.training_jobs
        nearest = (2 * total + each_iteration) // (2 * each_iteration)
        return self.training_jobs * max(1, min(nearest, examples // self.training_jobs))

    def examples(self, frames_each: float) -> int:
        return math.ceil(self.amount / frames_each) if self.counts_frames else self.amount

    def frames(self, frames_each: float) -> int:
        return self.amount if self.counts_frames else math.ceil(self.amount * frames_each)


NO_QUOTA = Quota("", 0, counts_frames=False)
"""For both parts of the combination set, if a product's trainer takes none."""


class SubsetQuotas(NamedTuple):
    """Those of each diagnostic set, and of the two parts of the combination set."""

    diagnostic: Quota
    train_combine: Quota
    valid_combine: Quota


class ShuffleKeys(Options, abc.ABC):
    """What the shared steps ask of the section of a product that is shuffled one by one."""

    num_utts_subset: int

    @abc.abstractmethod
    def archive_quota(self) -> Quota: ...

    @abc.abstractmethod
    def subset_quotas(self) -> SubsetQuotas: ...


@dataclass(frozen=True, kw_only=True)
class DiagnosticOptions(Options):
    num_frames_diagnostic: int = option(4000, "Frames in each `*_diagnostic.egs`.", at_least=1)
    num_train_frames_combine: int = option(10_000, "Training frames in `combine.egs`.", at_least=0)
    num_valid_frames_combine: int = option(0, "Validation frames in `combine.egs`.", at_least=0)

    def subset_quotas(self) -> SubsetQuotas:
        return SubsetQuotas(
            Quota("num-frames-diagnostic", self.num_frames_diagnostic, counts_frames=True),
            Quota("num-train-frames-combine", self.num_train_frames_combine, counts_frames=True),
            Quota("num-valid-frames-combine", self.num_valid_frames_combine, counts_frames=True),
        )


@dataclass(frozen=True, kw_only=True)
class ArchiveOptions(DiagnosticOptions, ShuffleKeys):
    """The usual keys of a product whose examples are shuffled one by one."""

    samples_per_iter: int = option(400_000, "Examples for each archive.", at_least=1)
    num_utts_subset: int = option(
        300, "Utterances held out for validation, but at most a tenth of all.", at_least=0
    )

    def archive_quota(self) -> Quota:
        return Quota("samples-per-iter", self.samples_per_iter, counts_frames=False)


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    """A config as a product sees it. `config_class` adds each product's section and input keys."""

    section_inputs: ClassVar[Mapping[str, type[Inputs]]] = {}
    """For the section of each product that reads the experiment itself, the keys that it reads."""

    output_dir: str = option("results", "Where the products go.")
    jobs: int | None = option(
        None,
        "Jobs for each parallel step. No result depends on it. Default: from 1 to 200, by the size "
        "of the features.",
        at_least=1,
        at_most=MAX_JOBS,
    )
    seed: int = option(0, "Seed for every random choice.")
    max_skipped: float = option(
        0.05,
        "Fail if a larger share of the utterances is skipped. Dropped chain chunks count too.",
        at_least=0,
        at_most=1,
    )
    inputs: SharedInputs = option(
        SharedInputs(), "The Kaldi experiment, or recordings and a model."
    )
    only_shards: tuple[str, ...] = ()
    """Sections that the user did not write, and of which another product needs only the shards."""
    inferred: tuple[tuple[str, str], ...] = dataclasses.field(default=(), compare=False)
    """Each section and key whose value follows from the inputs, as the config gives it none."""
    corpus: str = ""
    """In an entry of `by_corpus`, the name of its corpus."""
    weight: float = 1.0
    """That of this corpus."""

    @functools.cached_property
    def by_corpus(self) -> list[Self]:
        """For each of `corpora`, the config that has only its data. Without any, just this one."""
        return [
            dataclasses.replace(
                self,
                inputs=self.inputs.of_corpus(name),
                jobs=entry.jobs or self.jobs,
                corpus=name,
                weight=entry.weight,
            )
            for name, entry in (self.inputs.corpora or {}).items()
        ] or [self]

    @property
    def prepared_inputs(self) -> SharedInputs:
        """The inputs with what the run itself prepares in their place, such as features.

        With several corpora, the first stands for all in what they must share.
        """
        return self.by_corpus[0].inputs

    def readers(self, key: str, *, known: bool = False) -> list[str]:
        """The sections that read a key of `inputs`. With `known`, also those that are absent."""
        return [
            section
            for section, inputs in self.section_inputs.items()
            if hasattr(inputs, key.replace("-", "_")) and (known or getattr(self, section))
        ]

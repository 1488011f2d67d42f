"""The records from which the recipe knows a product. Filling them in imports no Numba.

A product's heavy functions are named in a `Call`, with the options that they need. So only the job
that runs one imports it, and only a change to those options or to that code reruns it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from egsmith.examples.lengths import LengthRule
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.features.plan import Plan
from egsmith.options import OptionsT
from egsmith.recipe.calls import Call
from egsmith.recipe.numbering import PLAIN, Numbering
from egsmith.shards import layout

if TYPE_CHECKING:
    from egsmith.recipe.config import Config
    from egsmith.recipe.workload import Workload


class Cost(NamedTuple):
    """A generous estimate of what a job needs, beyond what any job does."""

    bytes: float = 0
    minutes: float = 0


class Defaults(NamedTuple):
    """Values for a section that follow from the experiment."""

    settings: Mapping[str, Any] = {}
    """By attribute."""
    reasons: Sequence[str] = ()
    """Where they are from, for `init` to say."""

    def __or__(self, other: "Defaults") -> "Defaults":
        return Defaults({**self.settings, **other.settings}, [*self.reasons, *other.reasons])


class Fit(NamedTuple):
    """What `check` says of a product and the network that is to train on it."""

    notes: Sequence[str] = ()
    cautions: Sequence[str] = ()
    """A run says these too."""
    problems: Sequence[str] = ()
    """These stop a run."""


@dataclass(frozen=True)
class Step:
    """What is known of a rule without Snakemake. In the names of files, N stands for a number."""

    name: str
    cost: Callable[["Workload"], Cost]
    work: str = ""
    """Its files in the product's folder of `work/`."""
    results: str = ""
    """Its files in the product's directory. `{stem}` and `Numbering.patterns` are filled in."""
    is_parallel: bool = False
    stage: str = ""
    """The generic rule that it stands for, if it is one."""


@dataclass(frozen=True, kw_only=True)
class Shuffling:
    """How the generic steps get examples that are made by utterance and shuffled one by one."""

    count: Call
    """`(plan, selection) -> (selection, counts)`: how many examples each utterance gives, at most.
    It may skip utterances."""
    size: Call
    """`(plan, frames) -> ExampleSize`, in an utterance of that length. It imports no Numba."""
    make: Call
    """`(SpillJob)`: spills each of the job's examples at its place in the order, or drops it."""
    make_diagnostic: Call
    """`(catalog, utterance, numbers) -> RecordBlock`: some examples of one utterance."""
    settings: Call | None = None
    """`() -> dataclass`: what a dataset needs to make the same examples from the shards."""
    prerequisites: tuple[Path, ...] = ()
    """What `make` and `make_diagnostic` both need from the product's own rules."""
    make_after: tuple[Path, ...] = ()
    """What only `make` needs from them."""
    make_also: tuple[Path, ...] = ()
    """Files that each job of `make` writes beside its spill, with the wildcard `{job}`."""
    gather_after: tuple[Path, ...] = ()
    """What the product's own rules must have made before any archive is written."""
    draws: Call | None = None
    """`(count) -> DrawCount`, where the archives do not hold each example once."""
    single_frames: bool = False
    """Whether diagnostic examples have one frame each, whatever the others have."""
    is_indexed: bool = False
    """Whether each archive gets an `.scp` file."""


@dataclass(frozen=True, kw_only=True)
class Calls:
    """A product's functions, for one config."""

    plan: Call
    """`(experiment) -> (plan, warnings)`."""
    report: Call
    """`() -> ProductReport`."""
    info: Call | None = None
    """`(FinishedArchives) -> dict`: files to add to the product's directory, as bytes or values."""
    trainer: Call | None = None
    """`(directory, archives) -> Training | None`: the call of Kaldi's trainer for it."""
    lengths: LengthRule = field(default_factory=LengthRule)
    shuffling: Shuffling | None = None
    estimate: Call | None = None
    """`(Trial) -> Size`, for `check`. A product with a `shuffling` may go without."""
    numbering: Numbering = PLAIN


@dataclass(frozen=True, kw_only=True, eq=False)
class Product(Generic[OptionsT]):
    name: str
    """That of its directory and its target."""
    section: str
    """Its key in the config. Any rules of its own are in `rules/SECTION.smk`."""
    options: type[OptionsT]
    calls: Callable[[OptionsT, "Config"], Calls]
    steps: tuple[Step, ...]
    results: str
    """The files that its `info` always adds."""
    optional_results: Callable[[Experiment, OptionsT], list[str]] = lambda *_: []
    stem: str = "egs"
    """Of its archives' names."""
    labels: Callable[[Experiment], list[str]] = lambda _: []
    """The tables in which an utterance needs an entry, beside those of its features."""
    sampled: tuple[str, ...] = ()
    """Tables whose first values `estimate` gets. The first decides the utterances."""
    input_keys: tuple[str, ...] = ()
    """The keys of `inputs` that it reads, beside those that all products do."""
    uses_model: bool = True
    """Whether it needs the experiment's `model` and its tree."""
    waives_model: Callable[[Inputs, OptionsT], bool] = lambda *_: False
    """Whether it does without them after all, given these inputs and options."""
    watched: Callable[[Experiment, OptionsT], Iterable[Path]] = lambda *_: []
    """Small files that it may read, beside the model's."""
    rewritten: Callable[[Experiment], Iterable[Path]] = lambda _: []
    """Those of them that a trainer writes again. Their bytes count, and not their times."""
    own_sources: Callable[[Experiment], Mapping[str, Iterable[Path]]] = lambda _: {}
    """Named sets of files, for rules of its own that a change to other files must not rerun."""
    made_from: "Product[Any] | None" = None
    """The product whose examples it works on, if it makes none. It shares that one's inputs."""
    finish_after: tuple[Path, ...] = ()
    """What must be made, beside the archives, before its directory is complete."""
    shard_files: tuple[Path, ...] = ()
    """The last files that the target `shards` makes for it, if it has a dataset over shards."""
    review: Callable[[OptionsT, "Config"], list[str]] = lambda *_: []
    """Gives warnings about a config, and raises if that cannot work."""
    recognise: Callable[[Inputs, Sequence[str]], Mapping[str, str]] = lambda *_: {}
    """Given the flags and paths of `init`, the keys of those that are told only by one another."""
    adapt_inputs: Callable[[Inputs, Inputs], Inputs] = lambda found, _: found
    """Changes what `init` has found, given its flags, when it switches this product on."""
    start: Callable[[Inputs], Defaults | None] = lambda _: None
    """For `init`: if the inputs hold a network that trains on this product, the keys to write."""
    defaults: Callable[[Mapping[str, Any], "Config"], Defaults] = lambda *_: Defaults()
    """Given the values that its section has, by attribute: those for the keys that it lacks."""
    fit: Callable[[OptionsT, "Config", Callable[[], Plan | None]], Fit] = lambda *_: Fit()
    """Compares it with that network. The function gives its plan, if that can be made."""

    @property
    def archive_steps(self) -> list[Step]:
        """Those that write numbered archives."""
        return [step for step in self.steps if ".ark" in step.results]

    def needs_model(self, inputs: Inputs, options: OptionsT) -> bool:
        return self.uses_model and not self.waives_model(inputs, options)

    def step(self, stage: str) -> Step:
        return next(step for step in self.steps if step.stage == stage)

    def rule(self, step: Step) -> str:
        """Generic rules carry the product's name, unless it has given them one of their own."""
        return f"{step.name}_{self.name}" if step.name == step.stage else step.name

    def log(self, step: Step, job: str) -> Path:
        return layout.log(f"{self.name}.{step.name}" + (f".{job}" if step.is_parallel else ""))

"""What the recipe asks of a product.

A `Product` is all that reading a config needs. It leads to three more objects, whose modules it
imports only when they are asked for: a `Build` for a run and for `check`, a `Starter` for `init`,
and a `StoredProduct` for the datasets.
"""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar

from egsmith.arrays import Float32s
from egsmith.errors import DataError
from egsmith.experiment import tables
from egsmith.experiment.files import Experiment, TablePart
from egsmith.experiment.inputs import Inputs, for_corpus
from egsmith.experiment.tables import Table
from egsmith.features.plan import Plan
from egsmith.io.codec import read_object
from egsmith.io.matrices import VECTOR
from egsmith.options import OptionsT
from egsmith.recipe.options import RunOptions
from egsmith.shards import layout
from egsmith.shards.layout import ProductFiles

if TYPE_CHECKING:
    from egsmith.recipe.train_args import TrainerScript
    from egsmith.recipe.workload import Cost, Workload
    from egsmith.report.facts import ProductReport, Trainer

InputsT = TypeVar("InputsT", bound=Inputs)
StepFunction: TypeAlias = Callable[..., None]
Planner: TypeAlias = Callable[[], tuple[Plan, list[str]]]
"""Gives a product's plan, and any warnings."""


class Defaults(NamedTuple):
    """Values for a section that follow from the experiment."""

    settings: Mapping[str, Any] = {}
    """By attribute."""
    reasons: Sequence[str] = ()
    """Where they are from, for `init` to say."""
    unused: Sequence[str] = ()
    """The keys that do not apply to this experiment, which `init` leaves out."""

    def __or__(self, other: "Defaults") -> "Defaults":
        reasons, unused = [*self.reasons, *other.reasons], [*self.unused, *other.unused]
        return Defaults({**self.settings, **other.settings}, reasons, unused)


class Provision(NamedTuple):
    """What a product prepares for the others, which then take it as part of the experiment."""

    keys: Mapping[str, str]
    """Of `inputs`, by attribute: the values that the others see."""
    files: Mapping[str, str]
    """See `Inputs.promised`."""
    settings: Mapping[str, Mapping[str, Any]]
    """By section and attribute: values for keys that the config leaves unset."""


class Fit(NamedTuple):
    """What `check` says of a product: of its inputs, or of the network that is to train on it."""

    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    """A run says these too."""
    problems: Sequence[str] = ()
    """These stop a run."""


class Step(NamedTuple):
    """The function that a rule calls, and what one of its jobs costs."""

    name: str
    function: StepFunction
    cost: Callable[["Workload"], "Cost"]
    is_shared: bool = False
    """Whether several products have a step of this name. Its rule then ends with the product's."""
    writes_archives: bool = False


@functools.cache
def is_parallel(function: StepFunction) -> bool:
    """Whether a step has several jobs. It then takes the number of each as `job`."""
    return "job" in inspect.signature(function).parameters


class Product(abc.ABC, Generic[OptionsT, InputsT]):
    section: ClassVar[str]
    """Its key in the config. Any rules of its own are in `rules/SECTION.smk`."""
    options: type[OptionsT]
    """The keys of that section."""
    inputs: type[InputsT]
    """The keys of `inputs` that it reads."""
    files: ClassVar[ProductFiles]
    made_from: ClassVar["AnyProduct | None"] = None
    """The product whose examples it works on, if it makes none."""
    needs_archives: ClassVar[bool] = True
    """Whether it reads that product's archives. Otherwise its shards are enough."""
    prepares: ClassVar[bool] = False
    """Whether it makes inputs for the others. It then has a `provision`."""
    corpus_keys: ClassVar[Sequence[str] | None] = None
    """If it takes `corpora`, its keys of `inputs` that each corpus may have for itself."""
    refusals: ClassVar[Mapping[str, str]] = {}
    """Sections that users may look for beside it, each with why there is none."""

    @property
    def name(self) -> str:
        return self.files.name

    def options_in(self, config: RunOptions) -> OptionsT:
        """Its section, or the defaults if the config has none."""
        return getattr(config, self.section) or self.options()

    def inputs_in(self, config: RunOptions) -> InputsT:
        """Without the keys that it ignores, so that changing those does not rerun it."""
        inputs = config.by_corpus[0].inputs if self.prepares else config.prepared_inputs
        return inputs.narrowed(self.inputs)

    def files_in(self, config: RunOptions) -> ProductFiles:
        """One that prepares inputs has a directory for each corpus."""
        name = for_corpus(self.name, config.corpus if self.prepares else "")
        return dataclasses.replace(self.files, name=name)

    def provision(self, config: RunOptions) -> Provision | None:
        """None unless the config calls for it. Its section may then be left out."""
        return None

    def defaults(self, given: Mapping[str, Any], config: RunOptions) -> Defaults:
        """Given the values that its section has, by attribute: those for the keys that it lacks.

        The sections of `config` are still empty.
        """
        return Defaults()

    def review(self, config: RunOptions) -> list[str]:
        """Gives warnings about a config, and raises if that cannot work."""
        return []

    @abc.abstractmethod
    def build(self, config: RunOptions) -> "Build[OptionsT, InputsT]": ...

    def starter(self) -> "Starter[InputsT]":
        return Starter()

    def stored(self) -> "type[StoredProduct] | None":
        """None if it has no catalog for datasets to read."""
        return None


class Build(abc.ABC, Generic[OptionsT, InputsT]):
    """A product as one config asks for it. Making one reads no file.

    With several corpora, its `inputs` are those of the first, and `corpora` has the others.
    """

    tables: ClassVar[Sequence[Table]] = tables.SHARED
    """All that it may read."""

    def __init__(self, product: Product[OptionsT, InputsT], config: RunOptions) -> None:
        self.product, self.config, self.files = product, config, product.files_in(config)
        self.name = self.files.name
        self.options = product.options_in(config)
        self.inputs = product.inputs_in(config)
        self.jobs = config.jobs or 1
        self.system = f"system of {(product.made_from or self).name}"
        """The name of the source that holds its `system_files`."""

    @functools.cached_property
    def corpora(self) -> list[Self]:
        """Its build for each corpus, as if that were the only one. Without any, just this one."""
        configs = self.config.by_corpus
        is_mixed = self.config.inputs.corpora
        return [type(self)(self.product, each) for each in configs] if is_mixed else [self]

    def own(self, name: str) -> str:
        """The name of one of its sources or rules, of which each corpus has its own."""
        return for_corpus(name, self.config.corpus)

    @property
    def experiment(self) -> Experiment[InputsT]:
        return Experiment(self.inputs)

    @abc.abstractmethod
    def steps(self) -> list[Step]: ...

    @abc.abstractmethod
    def planner(self) -> Planner: ...

    @abc.abstractmethod
    def reporter(self) -> Callable[[], "ProductReport"]: ...

    @abc.abstractmethod
    def receipts(self) -> list[Path]:
        """Those that its target asks for."""

    def planners(self) -> dict[str, Planner]:
        """That of each corpus."""
        return {each.config.corpus: each.planner() for each in self.corpora}

    def trainer(self) -> "Trainer | None":
        return None

    def idle_keys(self) -> Sequence[str]:
        """Those of its section that have no effect in this config. The report leaves them out."""
        return ()

    def captions(self) -> Iterable[Path]:
        """The files that only its report reads, such as transcripts. They need not exist."""
        return []

    def labels(self) -> list[Table]:
        """The tables in which an utterance needs an entry, beside those of its features."""
        return []

    def model(self) -> Path | None:
        """The model in whose terms its labels are, if it needs one. Raises if that is not given."""
        return None

    def system_files(self) -> Iterable[Path]:
        """The small files that its steps may read. They need not exist."""
        return []

    def sources(self) -> Mapping[str, Iterable[Path | TablePart]]:
        """Named sets of small files. A rule names those whose change must rerun it."""
        return {self.system: [*self.system_files(), *self.experiment.ivector_files()]}

    def rewritten(self) -> Iterable[Path]:
        """Those of these files that a trainer writes again. Their bytes count, not their times."""
        return []

    def results(self) -> list[str]:
        """The paths that it writes outside `work/` and `logs/`, with N for any number."""
        return [path for path in self.files.declared() if not layout.is_scratch(path)]

    def superseded(self) -> list[str]:
        """Files of `work/` that only another build of its product has. They go when it finishes."""
        return []

    def shard_files(self) -> list[Path]:
        """The last files that the target `shards` makes for it, if it has a dataset over shards."""
        return []

    def fit(self, get_plan: Callable[[], Plan | None]) -> Fit:
        """Compares it with its network. `get_plan` gives its plan, if that can be made."""
        return Fit()

    def examine(self, seconds: float) -> Fit:
        """For `check`: reads any inputs that are no tables, for about so many seconds."""
        return Fit()

    def feature_bytes(self) -> int:
        """If it prepares the features: a size that stands for its work, to choose `jobs` by."""
        return 0

    def groups(self) -> list[str]:
        """The sources that hold the features and the labels of its corpora."""
        return self._groups(lambda _: True)

    def plan_sources(self) -> list[str]:
        """The small files, and the tables from whose first values the plan takes dimensions."""
        return [self.system, *self._groups(lambda table: table.kind.has_dimension)]

    def _groups(self, is_wanted: Callable[[Table], bool]) -> list[str]:
        wanted = ((each, [tables.features, *each.labels()]) for each in self.corpora)
        names = (each.own(str(t.group)) for each, own in wanted for t in own if is_wanted(t))
        return list(dict.fromkeys(names))

    def step(self, function: StepFunction) -> Step:
        return {step.function: step for step in self.steps()}[function]

    def rule(self, function: StepFunction) -> str:
        step = self.step(function)
        return f"{step.name}_{self.name}" if step.is_shared else self.own(step.name)

    def log(self, function: StepFunction, job: str = "{job}") -> Path:
        ending = f".{job}" if is_parallel(function) else ""
        return layout.log(f"{self.name}.{self.step(function).name}{ending}")


class Starter(Generic[InputsT]):
    """How `init` finds a product's inputs, and whether it switches the product on."""

    signs: ClassVar[Mapping[str, str]] = {}
    """For the product's own keys, the files by which `init` takes a directory for that key."""

    def recognise(self, given: InputsT, paths: Sequence[str]) -> Mapping[str, str]:
        """Given the flags and paths of `init`, the keys of the paths that no sign can tell."""
        return {}

    def start(self, inputs: InputsT) -> Defaults | None:
        """If the inputs hold a network that trains on this product, the keys to write."""
        return None

    def adapt(self, found: InputsT, given: InputsT) -> InputsT:
        """Changes what `init` has found, given its flags, when it switches this product on."""
        return found

    def main_keys(self, options: Any) -> Sequence[str]:
        """The keys that `init` shows of this section even at their defaults. By default, all."""
        return list(options.to_mapping())

    def trainers(self) -> "Sequence[TrainerScript]":
        """Those that train on its examples, and whose flags `init --train-args` takes."""
        return []


class StoredProduct:
    """A product in the output directory `root`, as `RunFeatures` and the datasets read it."""

    target: ClassVar[str] = "shards"
    """That of `egsmith run` which makes what they need."""
    appends_vectors = False
    """Whether its networks take iVectors and speaker vectors as further columns of their input."""
    chunk_sizes: tuple[int, ...] = ()
    """The numbers of frames that one of its examples may have. Empty if it may have any."""
    frame_subsampling_factor = 1

    def __init__(self, root: Path, files: ProductFiles, plan: Plan) -> None:
        self.root, self.files, self.plan = root, files, plan

    def priors(self) -> Float32s | None:
        """Those of its frame labels."""
        return read_object(self.existing(self.files.priors), VECTOR)

    def existing(self, file: Path) -> Path:
        if not (path := self.root / file).is_file():
            raise DataError(f"{path}: is missing; run `egsmith run CONFIG {self.target}`")
        return path


AnyProduct: TypeAlias = Product[Any, Any]
AnyBuild: TypeAlias = Build[Any, Any]

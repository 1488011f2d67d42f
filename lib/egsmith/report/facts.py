"""All that a run's report is made from."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from egsmith.report.settings import SettingGroup
from egsmith.report.usage import Usage
from egsmith.shards.skips import Skip


@dataclass(frozen=True)
class ArchiveFacts:
    name: str
    size: int
    examples: int


@dataclass(frozen=True)
class LabelFigures:
    pdfs: int
    unseen: int
    commonest: int
    commonest_share: float
    perplexity: float


@dataclass(frozen=True)
class CorpusFacts:
    """One corpus's part of a product. Fields that `ProductFacts` has too mean the same."""

    name: str
    weight: float
    utterances: int
    frames: int
    validation_utterances: int
    skipped: dict[str, int]
    examples: int
    training_frames: int
    """Those in its examples."""
    lost_frames: int
    """By any cause that the product counts."""

    def share(self, corpora: Sequence["CorpusFacts"]) -> float:
        """Its part in the gradient of all: that of the training frames, each with its weight."""
        total = sum(each.weight * each.training_frames for each in corpora)
        return self.weight * self.training_frames / (total or 1)


@dataclass(frozen=True)
class ProductFacts:
    name: str
    features: str
    left_context: int
    right_context: int
    utterances: int
    """Those used, with the validation utterances."""
    frames: int
    validation_utterances: int
    lost_frames: int
    """Frames of training utterances that fall between chunks."""
    skipped: dict[str, int]
    archives: list[ArchiveFacts]
    total_size: int
    """Of every file in the product's directory."""
    label_weights: list[float]
    """For each pdf, over the frames that the examples were drawn from."""
    labels_note: str = ""
    """Which frames those are, if not all."""
    corpora: list[CorpusFacts] = field(default_factory=list)
    """Empty for a run without `corpora`."""

    @property
    def examples(self) -> int:
        return sum(archive.examples for archive in self.archives)

    @property
    def has_one_archive(self) -> bool:
        return len(self.archives) == 1

    @property
    def archive_bytes(self) -> int:
        return sum(archive.size for archive in self.archives)

    def label_figures(self) -> LabelFigures | None:
        weights = np.array(self.label_weights, np.float64)
        seen = weights[weights > 0]
        if not len(seen):
            return None
        shares = seen / seen.sum()
        perplexity = float(np.exp(-shares @ np.log(shares)))
        unseen = len(weights) - len(seen)
        return LabelFigures(len(weights), unseen, int(weights.argmax()), shares.max(), perplexity)


class Tile(NamedTuple):
    """A figure at the top of the page. Its `tone` may be `good` or `bad`."""

    figure: str
    caption: str
    tone: str = ""


class Training(NamedTuple):
    """The call of Kaldi's trainer that matches a product's directory."""

    script: str
    flags: Mapping[str, object]
    """By name, without dashes. Those that are None are left out."""
    arguments: Sequence[str] = ()
    first: str = ""
    """What the user has to do before it."""

    def words(self) -> list[str]:
        """The script, each flag with its value, and the arguments, quoted for a shell."""
        flags = (self._flag(name, value) for name, value in self.flags.items() if value is not None)
        return [self.script, *flags, *map(shlex.quote, self.arguments)]

    def _flag(self, name: str, value: object) -> str:
        text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        text = text.lower() if isinstance(value, bool) else text
        # Python's trainers would take such a value for the next flag. Shell scripts take no `=`.
        joint = "=" if text.startswith("--") and self.script.endswith(".py") else " "
        return f"--{name}{joint}{shlex.quote(text)}"


Trainer: TypeAlias = Callable[[str, int], Training | None]
"""Given a product's directory and its number of archives: the call of Kaldi's trainer for it."""


@dataclass(frozen=True)
class ProductReport:
    """What a product says of itself."""

    name: str
    title: str
    facts: ProductFacts | None
    """Of its examples, if it makes any."""
    lines: list[str] = field(default_factory=list)
    """For the terminal. Without `facts`, the first says what its directory holds."""
    tiles: list[Tile] = field(default_factory=list)
    html: str = ""
    """Its own sections of the page."""
    links: dict[str, str] = field(default_factory=dict)
    """The ids of those sections that the page's header links to, with their names."""
    later_skips: list[Skip] = field(default_factory=list)
    """Utterances and examples that were left out other than by the selection, for `skipped.tsv`."""
    training: Training | None = None


@dataclass(frozen=True)
class RunFacts:
    output_dir: str
    version: str
    reports: list[ProductReport]
    warnings: list[str]
    """The first few in the logs."""
    warning_count: int
    usage: list[Usage]
    settings: list[SettingGroup] = field(default_factory=list)

    @property
    def products(self) -> list[ProductFacts]:
        return [report.facts for report in self.reports if report.facts]

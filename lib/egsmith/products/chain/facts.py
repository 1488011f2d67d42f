"""What the steps of `cegs/` measure, for the steps after them, the report and `check`."""

from dataclasses import dataclass
from typing import NamedTuple

from egsmith.report.wording import counted, percent


class WidthAdvice(NamedTuple):
    """What other widths would lose, in frames."""

    widths: str
    too_short: int
    gaps: int


@dataclass(frozen=True, kw_only=True)
class FrameAccount:
    """Where the corpus's input frames went. Each counts once, however many chunks have it."""

    trained: int
    held_out: int = 0
    too_short: int
    gaps: int
    dropped: int = 0
    unsupervised: int = 0
    skipped: int = 0
    """Of utterances that the selection skipped for any other reason than their length."""

    @property
    def lost(self) -> int:
        return self.too_short + self.gaps + self.dropped + self.unsupervised

    @property
    def usable(self) -> int:
        return self.trained + self.held_out + self.lost

    def describe(self) -> str:
        parts = {
            "too short": self.too_short,
            "gaps": self.gaps,
            "dropped chunks": self.dropped,
            "no supervision": self.unsupervised,
        }
        shares = [f"{name}: {percent(n, self.usable)}" for name, n in parts.items() if n]
        total = f"{self.lost:,} of {counted(self.usable, 'frame')}"
        return f"{total}, or {percent(self.lost, self.usable)}" + (
            f" ({', '.join(shares)})" if shares else ""
        )


@dataclass(frozen=True, kw_only=True)
class Account:
    frames: FrameAccount
    corpus_frames: int
    """Of every entry of `feats.scp`."""
    chunks: int
    """Of the utterances that have a supervision, held out or not."""
    dropped_chunks: dict[str, int]
    """By reason."""
    unsupervised: dict[str, int]
    """Utterances, by reason."""
    advice: list[WidthAdvice]
    settings: str
    """The fingerprint of the settings whose losses these are. A dataset trusts no others."""


@dataclass(frozen=True, kw_only=True)
class Verification:
    examples: int
    """Read back from the archives."""
    subsets: dict[str, int]
    """The examples in each small set."""
    arcs_per_frame: float
    sampled: int
    highest_excess: float
    """Of a sampled numerator's log total over its bound."""
    limit: float
    label_weights: list[float]
    """For each pdf, its frames on one path of each chunk."""

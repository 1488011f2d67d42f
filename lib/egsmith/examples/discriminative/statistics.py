"""What splitting did, summed over utterances."""

import dataclasses
import operator
from dataclasses import dataclass


@dataclass(slots=True)
class SplitStatistics:
    """Adding two sums their counts, and takes the larger of each `longest`."""

    lattices: int = 0
    undeterminized: int = 0
    segments: int = 0
    segments_kept: int = 0
    frames: int = 0
    frames_needed: int = 0
    frames_after_split: int = 0
    frames_after_excise: int = 0
    forced_cuts: int = 0
    kept_too_long: int = 0
    longest_lattice: int = 0
    longest_after_split: int = 0
    longest_after_excise: int = 0

    def __add__(self, other: "SplitStatistics") -> "SplitStatistics":
        ours, theirs = _values(self), _values(other)
        sums = map(operator.add, ours[:_COUNTS], theirs[:_COUNTS])
        return SplitStatistics(*sums, *map(max, ours[_COUNTS:], theirs[_COUNTS:]))

    def describe(self) -> list[str]:
        """Lines for a log."""
        needed, split, excised = (
            f"{count} ({count / max(self.frames, 1):.2%})"
            for count in (self.frames_needed, self.frames_after_split, self.frames_after_excise)
        )
        return [
            f"split {self.lattices} lattices into {self.segments} segments, and kept "
            f"{self.segments_kept}",
            f"of {self.frames} frames, {needed} are needed, {split} were kept after splitting and "
            f"{excised} after excising",
            f"the longest lattice had {self.longest_lattice} frames, the longest segment "
            f"{self.longest_after_split} after splitting and {self.longest_after_excise} after "
            "excising",
            f"forced cuts: {self.forced_cuts}; pieces kept over max-length: {self.kept_too_long}; "
            f"lattices left undeterminized: {self.undeterminized}",
        ]


_NAMES = [field.name for field in dataclasses.fields(SplitStatistics)]
_COUNTS = _NAMES.index("longest_lattice")
_values = operator.attrgetter(*_NAMES)

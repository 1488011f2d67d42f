"""The options that the recipe and the commands for chain examples share."""

from dataclasses import dataclass

from egsmith.errors import OptionError
from egsmith.options import Options, option

MOST_CELLS = 1 << 28
"""Of an unconstrained chunk's frames times its states."""

_MOST_FRAMES = 100_000


@dataclass(frozen=True, kw_only=True)
class PhoneLmOptions(Options):
    """The phone model of the denominator graph."""

    ngram_order: int = option(4, "Longest n-gram of phones, up to 20.", at_least=2, at_most=20)
    no_prune_ngram_order: int = option(
        3, "N-grams up to this order all keep their own states.", at_least=1
    )
    num_extra_lm_states: int = option(1000, "States to add for longer n-grams.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.no_prune_ngram_order > self.ngram_order:
            raise OptionError(
                f"no-prune-ngram-order is {self.no_prune_ngram_order}, but ngram-order is only "
                f"{self.ngram_order}"
            )


@dataclass(frozen=True, kw_only=True)
class SupervisionOptions(Options):
    """How a lattice of phones becomes a supervision. Tolerances are in the lattice's frames."""

    left_tolerance: int = option(
        5, "Frames by which a phone may start early.", at_least=0, at_most=_MOST_FRAMES
    )
    right_tolerance: int = option(
        5, "Frames by which a phone may end late.", at_least=0, at_most=_MOST_FRAMES
    )
    frame_subsampling_factor: int = option(
        1, "The lattice's frames for each supervised one.", at_least=1, at_most=_MOST_FRAMES
    )
    lm_scale: float = option(0.0, "Scale of the lattice's graph costs, below 1.", at_least=0)
    convert_to_pdfs: bool = option(
        True, "Label with pdfs. Unconstrained examples need transition-ids instead."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lm_scale >= 1:
            raise OptionError(f"lm-scale must be below 1, not {self.lm_scale:g}")
        if self.left_tolerance + self.right_tolerance + 1 < self.frame_subsampling_factor:
            raise OptionError(
                f"left-tolerance {self.left_tolerance} and right-tolerance {self.right_tolerance} "
                f"could leave a phone no frame after subsampling by "
                f"{self.frame_subsampling_factor}; together they need at least "
                f"{self.frame_subsampling_factor - 1}"
            )

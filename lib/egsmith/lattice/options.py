"""Options of the sequence-training criteria."""

from dataclasses import dataclass
from typing import Literal

from egsmith.options import Options, option

HASH_ACOUSTIC_SCALE = 0.1
"""The scale at which stored acoustic costs are hashed, and so at which they are kept exact."""
DETERMINIZE_BUDGET = 30
"""Steps for each arc. The deepest lattices of AN4 take under 8."""


@dataclass(frozen=True, kw_only=True)
class CriterionOptions(Options):
    """What the making of examples and the training on them must agree on."""

    criterion: Literal["smbr", "mmi", "mpfe"] = option("smbr", "The training criterion.")
    drop_frames: bool = option(
        False, "For MMI, ignore frames whose aligned pdf is missing from the lattice."
    )
    acoustic_scale: float = option(0.1, "The weight of acoustic log-likelihoods.", at_least=0)


@dataclass(frozen=True, kw_only=True)
class PosteriorOptions(CriterionOptions):
    silence_phones: tuple[int, ...] = option(
        (), "Phones that never count as correct, and that are not boosted.", at_least=1
    )
    one_silence_class: bool = option(
        False, "For sMBR and MPFE, count any silence phone as correct where silence is aligned."
    )
    boost: float = option(0.0, "For MMI, the log-weight that a path gains for each wrong phone.")


@dataclass(frozen=True, kw_only=True)
class PhoneAlignmentOptions(Options):
    """How a lattice is divided into phones."""

    reorder: bool = option(
        True,
        "Self-loops follow their state's transition. A lattice that fits only the other order is "
        "read in that one.",
    )
    remove_epsilon: bool = option(
        True, "Join each arc without a word to the next, so an arc of a word may hold many phones."
    )
    replace_output_symbols: bool = option(False, "Label each arc with its phone, and drop words.")

"""Options for cutting lattices into the supervisions of chunks."""

from dataclasses import dataclass

from egsmith.examples.discriminative.options import SplitOptions
from egsmith.lattice.options import DETERMINIZE_BUDGET
from egsmith.options import Options, borrowed, option


@dataclass(frozen=True, kw_only=True)
class SplitterOptions(Options):
    acoustic_scale: float = option(
        0.1,
        "The weight of acoustic costs in the scores that are stored at each cut. Training must "
        "use the same: usually 0.1, and 1 for a chain model.",
        at_least=1e-6,
        at_most=1e6,
    )
    collapse_transition_ids: bool = option(
        True,
        "Let neighbouring states share one transition-id for each pdf, as Kaldi does. That can "
        "change a phone, so turn it off for MPFE.",
    )
    determinize: bool = borrowed(SplitOptions, "determinize")
    minimize: bool = borrowed(SplitOptions, "minimize")
    determinize_budget: int = option(
        DETERMINIZE_BUDGET,
        "Steps for each arc of a chunk, past which its utterance is skipped.",
        at_least=0,
    )

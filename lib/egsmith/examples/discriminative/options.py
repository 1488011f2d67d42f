"""Options for making, combining and comparing discriminative examples."""

from dataclasses import dataclass

from egsmith.errors import OptionError
from egsmith.lattice.options import DETERMINIZE_BUDGET, CriterionOptions, PosteriorOptions
from egsmith.options import Options, option


@dataclass(frozen=True, kw_only=True)
class SplitOptions(CriterionOptions):
    max_length: int = option(1024, "Most label frames in an example.", at_least=1)
    collapse_transition_ids: bool = option(
        True, "On each frame, keep one transition-id for each pdf. Never done for MPFE."
    )
    determinize: bool = option(True, "Keep only the best of the paths that have the same labels.")
    minimize: bool = option(True, "Determinize backwards too, which makes the lattice minimal.")
    determinize_budget: int = option(
        DETERMINIZE_BUDGET,
        "Steps for each arc, past which a lattice is left undeterminized.",
        at_least=0,
    )
    split: bool = option(True, "Split lattices where all paths meet.")
    excise: bool = option(True, "Remove the frames that no derivative or context needs.")
    test: bool = option(False, "Check each utterance's pieces against the whole.")


@dataclass(frozen=True, kw_only=True)
class CombineOptions(Options):
    max_length: int = option(512, "Most feature rows in a combined example.", at_least=1)
    batch_size: int = option(250, "Number of examples that are packed at a time.", at_least=1)
    hard_max_length: int = option(
        2048, "Warn about an example with more feature rows than this.", at_least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hard_max_length < self.max_length:
            raise OptionError(
                f"hard-max-length ({self.hard_max_length}) is below max-length ({self.max_length})"
            )


@dataclass(frozen=True, kw_only=True)
class GetOptions(Options):
    """What `nnet-get-egs-discriminative` takes beside `SplitOptions`."""

    left_context: int | None = option(
        None, "Frames of left context, if not the nnet2 model's.", at_least=0, at_most=10_000
    )
    right_context: int | None = option(
        None, "Frames of right context, if not the nnet2 model's.", at_least=0, at_most=10_000
    )
    log_likelihoods: str | None = option(
        None, "A table of (frames, pdfs) matrices for forced cuts, in place of the model's."
    )
    compress: bool = option(True, "Compress the features.")


@dataclass(frozen=True, kw_only=True)
class SpeakerVectorOptions(Options):
    const_feat_dim: int = option(
        0, "Store the mean of this many last feature columns as the speaker vector.", at_least=0
    )


@dataclass(frozen=True, kw_only=True)
class CompareOptions(PosteriorOptions):
    lm_scale: float = option(1.0, "The weight of graph costs.", at_least=0)
    threshold: float = option(0.005, "The largest relative difference that passes.", at_least=0)

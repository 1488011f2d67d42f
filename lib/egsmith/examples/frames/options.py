"""Options for making, sampling and trimming nnet2 examples."""

from dataclasses import dataclass

from egsmith.errors import OptionError
from egsmith.io.options import SeedOptions
from egsmith.options import Options, option

MAX_CONTEXT = 10_000


@dataclass(frozen=True, kw_only=True)
class ContextOptions(Options):
    left_context: int | None = option(
        None, "Frames of left context. Default: the nnet2 model's.", at_least=0, at_most=MAX_CONTEXT
    )
    right_context: int | None = option(
        None, "Frames of right context, likewise.", at_least=0, at_most=MAX_CONTEXT
    )


@dataclass(frozen=True, kw_only=True)
class WindowOptions(Options):
    left_context: int = option(
        0, "Input frames before the labelled ones.", at_least=0, at_most=MAX_CONTEXT
    )
    right_context: int = option(
        0, "Input frames after the labelled ones.", at_least=0, at_most=MAX_CONTEXT
    )
    num_pdfs: int | None = option(None, "Refuse labels that are not below this.", at_least=1)


@dataclass(frozen=True, kw_only=True)
class FrameExampleOptions(WindowOptions):
    num_frames: int = option(
        1,
        "Labelled frames in an example. An utterance's last may have fewer.",
        at_least=1,
        at_most=2**31 - 1,
    )
    const_feat_dim: int = option(
        0, "Store this many last columns once, as their mean over the window.", at_least=0
    )


@dataclass(frozen=True, kw_only=True)
class SamplingOptions(SeedOptions):
    num_epochs: float | None = option(
        None, "Passes over the frames; may be a fraction. Give this or num-samples."
    )
    num_samples: int | None = option(None, "Number of examples. Give this or num-epochs.")
    frequency_power: float = option(
        1.0,
        "Draw each class in proportion to its count to this power, and scale labels to make up "
        "for it. At 1, an epoch holds every frame once.",
        at_least=0,
        at_most=10,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        # As in Kaldi, a value that is not positive counts as absent.
        amounts = (self.num_epochs, self.num_samples)
        if sum(amount is not None and amount > 0 for amount in amounts) != 1:
            epochs, samples = ("unset" if amount is None else amount for amount in amounts)
            raise OptionError(
                "exactly one of num-epochs and num-samples must be positive, "
                f"but num-epochs is {epochs} and num-samples is {samples}"
            )


@dataclass(frozen=True, kw_only=True)
class RandomizerOptions(SamplingOptions, WindowOptions):
    local_balance: bool = option(True, "Accepted for old scripts. It has no effect.")


@dataclass(frozen=True, kw_only=True)
class TrimOptions(SeedOptions):
    frame: str = option(
        "", "Keep one labelled frame: its number from 0, or 'random'. Shorter examples are dropped."
    )
    left_context: int = option(
        -1, "Cut the left context to this. -1 keeps it.", at_least=-1, at_most=2**31 - 1
    )
    right_context: int = option(
        -1, "Cut the right context to this. -1 keeps it.", at_least=-1, at_most=2**31 - 1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        is_number = self.frame.isdecimal() and len(self.frame) <= 10
        if not (is_number or self.frame in ("", "random")):
            raise OptionError(f"frame must be a number from 0, or random, not {self.frame!r}")

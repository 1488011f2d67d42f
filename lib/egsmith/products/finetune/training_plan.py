"""The options of fine-tuning, the schedule that follows from them, and the record of a training."""

import math
from dataclasses import dataclass

from egsmith.errors import OptionError
from egsmith.options import Options, option

_FRAMES_TO_SEE = 1_500_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 20
_SMALLEST_MINIBATCH, _LARGEST_MINIBATCH = 16, 64
_FRAMES_AN_HOUR = 360_000
_FIRST_RATE = 0.001
_FALL_OF_RATE = 10


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    num_epochs: int | None = option(
        None,
        "Passes over the training data; three make one of Kaldi's epochs. Unset, there are fewer "
        "for more data.",
        at_least=1,
    )
    initial_effective_lrate: float | None = option(
        None, "The learning rate at the start. Unset, it follows the minibatch size.", above=0
    )
    final_effective_lrate: float | None = option(
        None, "The learning rate at the end. Unset, a tenth of the initial one.", above=0
    )
    minibatch_size: int | None = option(
        None, "Chunks in a minibatch. Unset, from 16 for an hour of speech up to 64.", at_least=1
    )
    freeze: str = option(
        "", "Layers that stay as they are: names or patterns, such as `tdnn1 tdnnf[2-5]`."
    )
    xent_regularize: float = option(
        0.1, "Weight of the cross-entropy, if the network has an `output-xent`.", at_least=0
    )
    leaky_hmm_coefficient: float = option(
        0.1, "The share of the denominator's mass that may restart at each frame.", above=0
    )
    device: str = option("cpu", "Where PyTorch trains, such as `cuda` or `cuda:1`.")
    num_threads: int = option(
        1,
        "CPU threads for training. Another number rounds differently, and so gives other bytes.",
        at_least=1,
        at_most=1024,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (leak := self.leaky_hmm_coefficient) >= 1:
            raise OptionError(f"leaky-hmm-coefficient must be below 1, not {leak}")

    @property
    def frozen_layers(self) -> list[str]:
        return self.freeze.replace(",", " ").split()


@dataclass(frozen=True)
class TrainingSettings:
    """The values that a training really used, for `frames` input frames of training data."""

    frames: int
    num_epochs: int
    initial_effective_lrate: float
    final_effective_lrate: float
    minibatch_size: int
    xent_regularize: float
    leaky_hmm_coefficient: float

    def rate(self, epochs_done: float) -> float:
        """The learning rate, which falls exponentially."""
        fall = self.final_effective_lrate / self.initial_effective_lrate
        return self.initial_effective_lrate * math.pow(fall, epochs_done / self.num_epochs)


@dataclass(frozen=True)
class Epoch:
    """LF-MMI objectives per output frame, of which higher is better, and the epoch's first rate.

    Epoch 0 is the base model, which has no `train` objective and a `rate` of 0. Without held-out
    utterances, no epoch has a `held_out` objective.
    """

    number: int
    train: float | None
    held_out: float | None
    rate: float


@dataclass(frozen=True)
class TrainingHistory:
    """`best` is the epoch whose model was written, and never epoch 0.

    `divergence` says why the training ended before its last epoch, if it did.
    """

    settings: TrainingSettings
    epochs: tuple[Epoch, ...]
    best: Epoch
    divergence: str | None = None


def plan_training(options: TrainingOptions, frames: int, *, has_xent: bool) -> TrainingSettings:
    """Fill in the options that are unset, for `frames` input frames of training data."""
    epochs = min(max(round(_FRAMES_TO_SEE / frames), _FEWEST_EPOCHS), _MOST_EPOCHS)
    size = _SMALLEST_MINIBATCH * 2 ** int(math.log(max(frames / _FRAMES_AN_HOUR, 1), 4))
    size = options.minibatch_size or min(size, _LARGEST_MINIBATCH)
    # The loss is a sum over the minibatch, so the noise of a step grows as the root of its size.
    rate = options.initial_effective_lrate or _FIRST_RATE * math.sqrt(_SMALLEST_MINIBATCH / size)
    return TrainingSettings(
        frames=frames,
        num_epochs=options.num_epochs or epochs,
        initial_effective_lrate=rate,
        final_effective_lrate=options.final_effective_lrate or rate / _FALL_OF_RATE,
        minibatch_size=size,
        xent_regularize=options.xent_regularize if has_xent else 0.0,
        leaky_hmm_coefficient=options.leaky_hmm_coefficient,
    )

"""The options of fine-tuning, the schedule that follows from them, and the record of a training."""

import math
from dataclasses import dataclass

from egsmith.errors import OptionError
from egsmith.options import Options, option

# Each number of epochs, with the hours of speech from which it applies. Three epochs go through all
# the frame shifts of a usual chain model.
_EPOCHS_FROM_HOURS = {15: 0, 12: 0.5, 9: 1, 6: 4, 3: 16}
_MINIBATCH_FROM_HOURS = {16: 0, 32: 4, 64: 16}
_FRAMES_AN_HOUR = 360_000
_FIRST_RATE, _ITS_MINIBATCH = 0.001, 16
_FALL_OF_RATE = 10


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    num_epochs: int | None = option(
        None,
        "Passes over the training data; three make one of Kaldi's epochs. Unset, 15 for under "
        "half an hour of speech, and fewer for more: 3 from 16 hours.",
        at_least=1,
    )
    initial_effective_lrate: float | None = option(
        None,
        "The learning rate at the start. Unset, 0.001 for minibatches of 16, and half that for 64.",
        above=0,
    )
    final_effective_lrate: float | None = option(
        None, "The learning rate at the end. Unset, a tenth of the initial one.", above=0
    )
    minibatch_size: int | None = option(
        None,
        "Chunks in a minibatch; batch-norm needs several. Unset, 16; on a GPU, 32 from 4 hours of "
        "speech and 64 from 16 hours.",
        at_least=8,
    )
    freeze: str = option(
        "", "Layers that stay as they are: names or patterns, such as `tdnn1 tdnnf[2-5]`."
    )
    feature_offsets: float = option(
        1.5,
        "Size of the random offsets that imitate other gains and microphones, relative to the "
        "differences between chunks. 0 adds none.",
        at_least=0,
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
    feature_offsets: float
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
    hours = frames / _FRAMES_AN_HOUR
    epochs = min(count for count, least in _EPOCHS_FROM_HOURS.items() if hours >= least)
    size = max(size for size, least in _MINIBATCH_FROM_HOURS.items() if hours >= least)
    # On a CPU, larger ones would only take more memory.
    size = options.minibatch_size or (_ITS_MINIBATCH if options.device == "cpu" else size)
    # The loss is a sum over the minibatch, so the noise of a step grows as the root of its size.
    rate = options.initial_effective_lrate or _FIRST_RATE * math.sqrt(_ITS_MINIBATCH / size)
    return TrainingSettings(
        frames=frames,
        num_epochs=options.num_epochs or epochs,
        initial_effective_lrate=rate,
        final_effective_lrate=options.final_effective_lrate or rate / _FALL_OF_RATE,
        minibatch_size=size,
        feature_offsets=options.feature_offsets,
        xent_regularize=options.xent_regularize if has_xent else 0.0,
        leaky_hmm_coefficient=options.leaky_hmm_coefficient,
    )

"""The section `frames`."""

from dataclasses import dataclass

from egsmith.errors import OptionError
from egsmith.examples.frames.options import ContextOptions, SamplingOptions
from egsmith.options import borrowed, option
from egsmith.recipe.config import ArchiveOptions


@dataclass(frozen=True, kw_only=True)
class Frames(ArchiveOptions, ContextOptions):
    frames_per_eg: int = option(1, "Labelled frames in an example.", at_least=1, at_most=100_000)
    num_epochs: float | None = option(
        None, "Passes over the frames; may be a fraction. 1 unless `num-samples` is given.", above=0
    )
    num_samples: int | None = option(None, "Number of examples, in place of epochs.", at_least=1)
    frequency_power: float = borrowed(SamplingOptions, "frequency_power")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sampling(0)
        if self.frequency_power != 1 and self.frames_per_eg != 1:
            raise OptionError(
                f"frequency-power {self.frequency_power:g} needs one frame an example, "
                f"but frames-per-eg is {self.frames_per_eg}"
            )

    def sampling(self, seed: int) -> SamplingOptions:
        return SamplingOptions(
            srand=seed,
            num_epochs=self.num_epochs or (None if self.num_samples else 1.0),
            num_samples=self.num_samples,
            frequency_power=self.frequency_power,
        )

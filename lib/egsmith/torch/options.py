"""Options of the datasets and losses."""

from dataclasses import dataclass
from typing import Literal, TypedDict

from egsmith.errors import OptionError
from egsmith.examples.frames.options import MAX_CONTEXT
from egsmith.options import Options, option

Part = Literal["train", "validation"]
Reduction = Literal["sum", "mean"]


class Reading(TypedDict, total=False):
    """The keywords that every dataset takes. `DatasetOptions` describes them."""

    batch_size: int
    shuffle: bool
    buffer_size: int
    seed: int
    rank: int | None
    world_size: int | None
    equal_batches: bool


@dataclass(frozen=True, kw_only=True)
class DatasetOptions(Options):
    batch_size: int = option(512, "Examples in a minibatch.", at_least=1)
    shuffle: bool = option(True, "Give each epoch its own random order.")
    buffer_size: int = option(100_000, "Examples that a worker shuffles at a time.", at_least=1)
    seed: int = option(0, "Seed of the order.")
    rank: int | None = option(None, "Default: that of `torch.distributed`.", at_least=0)
    world_size: int | None = option(None, "The number of ranks, likewise.", at_least=1)
    equal_batches: bool = option(False, "Give all ranks the same number of minibatches.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.rank is None) != (self.world_size is None):
            raise OptionError("give both rank and world-size, or neither")
        if self.rank is not None and self.world_size is not None and self.rank >= self.world_size:
            raise OptionError(f"rank {self.rank} is not below the world-size {self.world_size}")


@dataclass(frozen=True, kw_only=True)
class Context(Options):
    left_context: int | None = option(
        None, "Frames before a labelled one.", at_least=0, at_most=MAX_CONTEXT
    )
    right_context: int | None = option(None, "Frames after it.", at_least=0, at_most=MAX_CONTEXT)


def check_part(part: str) -> None:
    if part not in ("train", "validation"):
        raise OptionError(f"part must be train or validation, not {part!r}")


def check_reduction(reduction: str) -> None:
    if reduction not in ("sum", "mean"):
        raise OptionError(f"reduction must be sum or mean, not {reduction!r}")

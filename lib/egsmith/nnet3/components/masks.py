"""Components that draw random masks in training: the dropouts and spec-augment."""

from egsmith.io.components import BOOL, INT, stored
from egsmith.nnet3.components.base import (
    KeepsDim,
    Nnet3Component,
    check_blocks,
    check_range,
    component,
)
from egsmith.nnet3.components.fields import BARE, REAL
from egsmith.nnet3.reach import NO_INPUT, Taps

_MOST_REGIONS = 1000


@component
class DropoutComponent(KeepsDim):
    proportion: float = stored("<DropoutProportion>", REAL)
    per_frame: bool = stored("<DropoutPerFrame>", BOOL, default=False)
    test_mode: bool = stored("<TestMode>", BOOL, default=False)

    def check(self) -> None:
        check_range("the dropout proportion", self.proportion, 0, 1)


@component
class DropoutMaskComponent(Nnet3Component):
    """Its output is the mask itself, for the gates of an LSTM."""

    dim: int = stored("<OutputDim>", INT)
    proportion: float = stored("<DropoutProportion>", REAL)
    test_mode: bool = stored("<TestMode>", BOOL, default=False)
    continuous: bool | None = stored("<Continuous>", BARE, default=None)

    def check(self) -> None:
        check_range("the dropout proportion", self.proportion, 0, 1)

    @property
    def dims(self) -> tuple[int, int]:
        return self.dim, self.dim

    @property
    def reach(self) -> Taps:
        return NO_INPUT


@component
class GeneralDropoutComponent(KeepsDim):
    block_dim: int = stored("<BlockDim>", INT)
    time_period: int = stored("<TimePeriod>", INT)
    """The frames that share a mask; 0 for a whole sequence."""
    proportion: float = stored("<DropoutProportion>", REAL)
    max_band_proportion: float = stored("<SpecAugmentMaxProportion>", REAL, default=0.0)
    max_band_regions: int = stored("<SpecAugmentMaxRegions>", INT, default=1)
    test_mode: bool | None = stored("<TestMode>", BARE, default=None)
    continuous: bool | None = stored("<Continuous>", BARE, default=None)

    def check(self) -> None:
        check_blocks(self.dim, self.block_dim)
        check_range("the time period", self.time_period, 0)
        check_range("the dropout proportion", self.proportion, 0, 1)
        check_range("the masked proportion", self.max_band_proportion, 0, 1)
        check_range("the number of masked regions", self.max_band_regions, 1, _MOST_REGIONS)


@component
class SpecAugmentTimeMaskComponent(KeepsDim):
    zeroed_proportion: float = stored("<ZeroedProportion>", REAL)
    max_frames: int = stored("<TimeMaskMaxFrames>", INT)
    test_mode: bool | None = stored("<TestMode>", BARE, default=None)

    def check(self) -> None:
        check_range("the zeroed proportion", self.zeroed_proportion, 0, 1)
        check_range("the longest mask", self.max_frames, 1)

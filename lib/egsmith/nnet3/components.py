"""What a component needs of its input in time. Its parameters are passed over."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from egsmith.errors import DataError
from egsmith.io.reader import Reader, quoted

NEXT_COMPONENT, END_OF_NETWORK = "<ComponentName>", "</Nnet3>"

_AFFINE = ("Affine", "NaturalGradientAffine", "FixedAffine")
_ELEMENTWISE = ("LogSoftmax", "Softmax", "Sigmoid", "Tanh", "RectifiedLinear", "NoOp")
# An output frame of these needs the input frame of the same time, and no other.
_FRAMEWISE = (
    *_AFFINE,
    *_ELEMENTWISE,
    *("Linear", "BlockAffine", "RepeatedAffine", "NaturalGradientRepeatedAffine", "Convolution"),
    *("PerElementScale", "NaturalGradientPerElementScale", "PerElementOffset", "ScaleAndOffset"),
    *("FixedScale", "FixedBias", "Normalize", "BatchNorm", "Pnorm", "Maxpooling", "SumGroup"),
    *("SumBlock", "ElementwiseProduct", "Permute", "Distribute", "Composite", "ConstantFunction"),
    *("ClipGradient", "BackpropTruncation", "Dropout", "GeneralDropout", "SpecAugmentTimeMask"),
    *("LstmNonlinearity", "GruNonlinearity", "OutputGruNonlinearity"),
)
_WITHOUT_INPUT = ("Constant", "DropoutMask")
_TYPE = re.compile(r"<(\w+?)(?:Component)?>")


@dataclass(frozen=True)
class Reach:
    """The input frames from which the output at a time t can be computed."""

    offsets: Sequence[int] = (0,)
    """From the last multiple of `period`."""
    needs_all: bool = True
    """Otherwise any one will do."""
    period: int = 1
    only_at_period: bool = False
    """Whether there is no output between the multiples of `period`."""


@dataclass(frozen=True)
class Nnet3Component:
    kind: str
    """Kaldi's name for its type, without `Component`."""
    reach: Reach | None
    """None for a type that is unknown here."""
    output_dim: int | None = None
    """Known for the types that networks end in."""


def read_component(reader: Reader) -> Nnet3Component:
    """It leaves the reader before the next component, or the end of the network."""
    if not (match := _TYPE.fullmatch(token := reader.token())):
        raise DataError(f"expected the type of a component, but found {quoted(token)}")
    kind = match[1]

    def field(name: str, read: Callable[[Reader], Any] = Reader.int32) -> Any:
        if skip_to(reader, name, NEXT_COMPONENT, END_OF_NETWORK) != name:
            raise DataError(f"corrupt: its {token} has no {name}")
        reader.token()
        return read(reader)

    output_dim = None
    if kind in _AFFINE:
        output_dim = field("<BiasParams>", _vector_length)
    elif kind in _ELEMENTWISE:
        output_dim = field("<Dim>")
    reach = _read_reach(kind, field)
    skip_to(reader, NEXT_COMPONENT, END_OF_NETWORK)
    return Nnet3Component(kind, reach, output_dim)


def _read_reach(kind: str, field: Callable[..., Any]) -> Reach | None:
    if kind in ("Tdnn", "TimeHeightConvolution"):
        name = "<TimeOffsets>" if kind == "Tdnn" else "<RequiredTimeOffsets>"
        return Reach(field(name, Reader.int_vector).tolist())
    if kind == "RestrictedAttention":
        stride = field("<TimeStride>", _positive)
        first = -stride * field("<NumLeftInputsRequired>")
        last = stride * field("<NumRightInputsRequired>")
        return Reach(range(first, last + 1, stride))
    if kind == "StatisticsExtraction":
        step = field("<InputPeriod>", _positive)
        period = field("<OutputPeriod>", _positive)
        return Reach(range(0, period, step), needs_all=False, period=period)
    if kind == "StatisticsPooling":
        step = field("<InputPeriod>", _positive)
        offsets = range(-field("<LeftContext>"), field("<RightContext>") + 1, step)
        return Reach(offsets, needs_all=False, period=step, only_at_period=True)
    if kind in _WITHOUT_INPUT:
        return Reach(())
    return Reach() if kind in _FRAMEWISE else None


def skip_to(reader: Reader, *tokens: str) -> str:
    """Move to the start of whichever token comes first, and return it."""
    pattern = re.compile("|".join(map(re.escape, tokens)).encode())
    longest = max(map(len, tokens))
    while not (found := pattern.search(reader.buffer, reader.position)):
        reader.position = max(reader.position, len(reader.buffer) - longest)
        if not reader.extend():
            raise DataError(f"truncated: the data end before {tokens[-1]}")
    reader.position = found.start()
    return found[0].decode()


def _vector_length(reader: Reader) -> int:
    if not reader.binary:
        return len(reader.bracketed().split())
    reader.token()
    return reader.int32()


def _positive(reader: Reader) -> int:
    if (value := reader.int32()) < 1:
        raise DataError(f"corrupt: a period or stride is {value}")
    return value

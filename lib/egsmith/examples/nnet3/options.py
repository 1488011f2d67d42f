"""The options for making, editing and merging nnet3 examples."""

import re
from dataclasses import dataclass

from egsmith.errors import OptionError
from egsmith.examples.nnet3.minibatch_sizes import parse_rules
from egsmith.io.options import CopyOptions
from egsmith.options import Options, borrowed, option

WHOLE_UTTERANCE = (-1,)
MINIBATCH_SIZE_HELP = (
    "Allowed sizes, such as 128 or 16:32,64. The largest is used until the input ends. With "
    "128=64/256=32, an example follows the rule nearest to its own number of frames."
)

_MOST_FRAMES = 100_000
# The table of splits grows with the number of main chunks that the longest chunk spans.
_MOST_STEPS_IN_A_CHUNK = 2000
_MOST_SIZES = 16
_SIZES_HELP = (
    "Labelled frames in a chunk. In a list such as 40,25,50 the first is the usual size, and up "
    "to two chunks of an utterance take the others. -1 keeps utterances whole."
)


@dataclass(frozen=True, kw_only=True)
class _CommonChunkOptions(Options):
    left_context: int = option(0, "Input frames before a chunk.", at_least=0, at_most=_MOST_FRAMES)
    right_context: int = option(0, "Input frames after a chunk.", at_least=0, at_most=_MOST_FRAMES)
    left_context_initial: int = option(
        -1, "Left context of an utterance's first chunk, if not negative.", at_most=_MOST_FRAMES
    )
    right_context_final: int = option(
        -1, "Right context of an utterance's last chunk, if not negative.", at_most=_MOST_FRAMES
    )
    num_frames_overlap: int = option(
        0, "Frames that neighbouring chunks of the usual size should share.", at_least=0
    )
    frame_subsampling_factor: int = option(
        1,
        "Input frames for each labelled one. Chunk sizes are rounded up to a multiple of it.",
        at_least=1,
        at_most=_MOST_FRAMES,
    )

    def _rounded(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(size + -size % self.frame_subsampling_factor for size in sizes)

    def _check_sizes(self, name: str, sizes: tuple[int, ...]) -> None:
        if sizes == WHOLE_UTTERANCE:
            return
        shown = ",".join(map(str, sizes)) or "empty"
        if not (0 < len(sizes) <= _MOST_SIZES and 0 < min(sizes) <= max(sizes) <= _MOST_FRAMES):
            raise OptionError(
                f"{name} must be -1, or up to {_MOST_SIZES} sizes from 1 to {_MOST_FRAMES}, "
                f"not {shown}"
            )
        sizes = self._rounded(sizes)
        overlap = self.num_frames_overlap
        if overlap >= sizes[0]:
            raise OptionError(f"num-frames-overlap is {overlap}, but {name} is only {sizes[0]}")
        if max(sizes) > _MOST_STEPS_IN_A_CHUNK * (sizes[0] - overlap):
            raise OptionError(
                f"{name} is {shown}: no size may pass {_MOST_STEPS_IN_A_CHUNK} times the first "
                f"less num-frames-overlap, which is {sizes[0] - overlap}"
            )


@dataclass(frozen=True, kw_only=True)
class ChunkOptions(_CommonChunkOptions):
    """How utterances are cut."""

    num_frames: tuple[int, ...] = option((1,), _SIZES_HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_sizes("num-frames", self.num_frames)

    @property
    def chunk_sizes(self) -> tuple[int, ...]:
        """`num_frames`, rounded up to multiples of the subsampling factor."""
        return self._rounded(self.num_frames)


@dataclass(frozen=True, kw_only=True)
class RecipeChunkOptions(_CommonChunkOptions):
    """`ChunkOptions` with the name and default that Kaldi's scripts give the chunk size."""

    frames_per_eg: tuple[int, ...] = option((8,), _SIZES_HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_sizes("frames-per-eg", self.frames_per_eg)

    def chunk_options(self) -> ChunkOptions:
        return ChunkOptions(
            num_frames=self.frames_per_eg, **vars(self.narrowed(_CommonChunkOptions))
        )


@dataclass(frozen=True, kw_only=True)
class ToleranceOptions(Options):
    """How far the lengths of an utterance's inputs may disagree."""

    length_tolerance: int = option(
        100, "Most frames by which features and iVectors may differ in length.", at_least=0
    )
    targets_length_tolerance: int = option(
        2, "Most frames, after subsampling, by which features and labels may differ.", at_least=0
    )


@dataclass(frozen=True, kw_only=True)
class ExtractionOptions(ChunkOptions):
    """What the commands that cut whole tables into chunks share."""

    compress: bool = option(True, "Compress the inputs. Compressed features always stay so.")
    online_ivectors: str = option("", "Table with a matrix of iVectors for each utterance.")
    ivectors: str = option("", "An older name for online-ivectors.")
    online_ivector_period: int = option(
        1, "Frames for each row of the iVectors.", at_least=1, at_most=_MOST_FRAMES
    )
    max_skipped: float = option(
        0.5,
        "Fail if a larger share of the utterances has no usable labels or iVectors.",
        at_least=0,
        at_most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ivectors and self.online_ivectors not in ("", self.ivectors):
            raise OptionError(
                f"ivectors is {self.ivectors!r}, but online-ivectors is {self.online_ivectors!r}"
            )


@dataclass(frozen=True, kw_only=True)
class Nnet3ExampleOptions(ToleranceOptions, ExtractionOptions):
    num_pdfs: int = option(-1, "Dimension of the output. Required.", at_most=2**31 - 1)
    srand: int | None = option(
        None,
        "Seed, from which and its key alone each utterance's chunks follow. Without one, the "
        "choices are those that Kaldi's program makes on Linux, wherever those repeat.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_pdfs <= 0:
            raise OptionError(f"num-pdfs is required and must be above 0, not {self.num_pdfs}")


@dataclass(frozen=True, kw_only=True)
class DenseExampleOptions(ToleranceOptions, ExtractionOptions):
    compress: bool = option(
        True, "Compress the inputs and the targets. Compressed features always stay so."
    )
    num_targets: int = option(-1, "The dimension that the targets must have, if not negative.")
    srand: int | None = borrowed(Nnet3ExampleOptions, "srand")


@dataclass(frozen=True, kw_only=True)
class EditOptions(CopyOptions):
    frame: str = option("", "Keep only the output at this time, or with `random` at any one.")
    left_context: int = option(
        -1, "Trim the input to this many frames before the output.", at_least=-1, at_most=2**31
    )
    right_context: int = option(
        -1, "Trim the input to this many frames after the output.", at_least=-1, at_most=2**31
    )
    frame_shift: int = option(
        0, "Then add this to all times but the iVector's.", at_least=-(2**31), at_most=2**31
    )
    weights: str = option("", "Table of a factor for each example's `output`.")
    outputs: str = option("", "Table of a new name for each example's `output`.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"|random|[+-]?[0-9]{1,10}", self.frame):
            raise OptionError(f"frame must be a whole number or random, not {self.frame!r}")

    @property
    def trims(self) -> bool:
        return bool(self.frame) or self.left_context >= 0 or self.right_context >= 0


@dataclass(frozen=True, kw_only=True)
class MergeOptions(Options):
    minibatch_size: str = option("256", MINIBATCH_SIZE_HELP)
    compress: bool = option(False, "Compress the minibatches, which is worth it only on disk.")
    measure_output_frames: str = option("", "Ignored, as in Kaldi.")
    discard_partial_minibatches: str = option("", "Ignored, as in Kaldi.")
    multilingual_eg: bool = option(False, "Ignored, as in Kaldi for examples of this kind.")

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_rules(self.minibatch_size)

"""What a run's steps measure, and all that its report is made from."""

from dataclasses import dataclass

from egsmith.examples.discriminative.statistics import SplitStatistics


@dataclass(frozen=True)
class Usage:
    job: str
    """Named as its log is: `degs.split.3` is job 3 of the step `degs.split`."""
    wall_seconds: float
    cpu_seconds: float
    peak_mb: float


@dataclass(frozen=True)
class ArchiveFacts:
    name: str
    size: int
    examples: int


@dataclass(frozen=True)
class ProductFacts:
    name: str
    features: str
    left_context: int
    right_context: int
    utterances: int
    """Those used, with the validation utterances."""
    frames: int
    validation_utterances: int
    lost_frames: int
    """Frames of training utterances that fall between nnet3 chunks."""
    skipped: dict[str, int]
    archives: list[ArchiveFacts]
    total_size: int
    """Of every file in the product's directory."""
    label_weights: list[float]
    """For each pdf, over the frames that the examples were drawn from."""


@dataclass(frozen=True)
class UtteranceDrawing:
    """One utterance, frame by frame."""

    key: str
    features: list[list[float]]
    pdfs: list[int]
    depths: list[int]
    derivative: list[float]
    needed: list[bool]
    kept: list[bool]
    pieces: list[tuple[int, int]]
    """The first frame of each piece, and the one after its last."""
    forced_cuts: list[int]


@dataclass(frozen=True)
class Verification:
    """Each part of the change in the gradient hash, relative to the hash before splitting."""

    total: float
    compression: float
    forced_cuts: float
    """With the stored costs, so it includes the rescoring of the pieces that were cut."""
    unexplained: float
    limit: float
    forced_cuts_in_training: float
    """What a trainer sees of the cuts: both sides are rescored."""
    numerator_weight: float
    denominator_weight: float


@dataclass(frozen=True)
class DiscriminativeFacts:
    criterion: str
    statistics: SplitStatistics
    piece_lengths: list[int]
    """Element n counts the pieces with n label frames."""
    feature_rows: int
    """Of all pieces, context included."""
    combine_max_length: int | None
    verification: Verification
    drawing: UtteranceDrawing | None


@dataclass(frozen=True)
class PreconditionFacts:
    """Mean log-probabilities of the validation examples."""

    before: float
    plain: float
    plain_step: float
    preconditioned: float
    preconditioned_step: float


@dataclass(frozen=True)
class RunFacts:
    output_dir: str
    version: str
    products: list[ProductFacts]
    discriminative: DiscriminativeFacts | None
    precondition: PreconditionFacts | None
    warnings: list[str]
    """The first few in the logs."""
    warning_count: int
    usage: list[Usage]

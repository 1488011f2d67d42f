"""What a product is made from, and which steps lead from stored features to a network's input."""

from dataclasses import dataclass
from typing import Literal

import msgspec

from egsmith.errors import DataError, OptionError
from egsmith.experiment.flags import as_flags
from egsmith.options import Options, option

MARKER_FILE = "online_cmvn"
"""An empty file, by which Kaldi's scripts know to run `apply-cmvn-online`."""
STATS_FILE = "global_cmvn.stats"

_MOST_FRAMES = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class CmvnOptions(Options):
    norm_means: bool = option(True, "Subtract the speaker's mean.")
    norm_vars: bool = option(False, "Divide by the speaker's standard deviation.")
    skip_dims: tuple[int, ...] = option((), "Dimensions to leave alone.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.norm_vars and not self.norm_means:
            raise OptionError("norm-vars=true needs norm-means=true")


@dataclass(frozen=True, kw_only=True)
class SpliceOptions(Options):
    left_context: int = option(4, "Frames spliced on the left.", at_least=0, at_most=1000)
    right_context: int = option(4, "Frames spliced on the right.", at_least=0, at_most=1000)


@dataclass(frozen=True, kw_only=True)
class DeltaOptions(Options):
    delta_order: int = option(2, "Highest order of deltas.", at_least=0, at_most=20)
    delta_window: int = option(2, "Frames on each side, for each order.", at_least=1, at_most=100)


@dataclass(frozen=True, kw_only=True)
class WindowOptions(Options):
    cmn_window: int = option(
        600, "Frames that the statistics cover.", at_least=1, at_most=_MOST_FRAMES
    )
    speaker_frames: int = option(
        600, "Most frames that earlier utterances stand in for.", at_least=0, at_most=_MOST_FRAMES
    )
    global_frames: int = option(
        200, "Most frames that the whole corpus stands in for.", at_least=0, at_most=_MOST_FRAMES
    )


@dataclass(frozen=True, kw_only=True)
class OnlineCmvnOptions(WindowOptions, CmvnOptions):
    """The flags of `apply-cmvn-online`."""


@dataclass(frozen=True)
class OnlineSpec:
    window: WindowOptions
    global_stats: str
    """The text of `STATS_FILE`. Decoding sees only its rounded numbers, so examples use those."""


@dataclass(frozen=True)
class PipelineSpec:
    """The steps, in order: CMVN, raw fMLLR, deltas or splicing with LDA, and fMLLR."""

    cmvn: CmvnOptions
    deltas: DeltaOptions | None = None
    splice: SpliceOptions | None = None
    lda: list[list[float]] | None = None
    lda_file: str | None = None
    transforms: Literal["transforms", "raw_transforms"] | None = None
    online: OnlineSpec | None = None
    """If set, the CMVN is online."""

    @property
    def needs_histories(self) -> bool:
        """Whether an utterance's features depend on its speaker's earlier ones."""
        return self.online is not None and self.cmvn.norm_means

    @property
    def tables(self) -> list[str]:
        """The speaker tables that it reads."""
        cmvn = ["cmvn"] if self.cmvn.norm_means and self.online is None else []
        return cmvn + ([self.transforms] if self.transforms else [])

    def output_dim(self, stored_dim: int) -> int:
        if max(self.cmvn.skip_dims, default=-1) >= stored_dim:
            raise DataError(f"skip-dims {self.cmvn.skip_dims} exceed the dimension {stored_dim}")
        if self.lda is None or self.splice is None:
            return stored_dim * (1 + (self.deltas.delta_order if self.deltas else 0))
        spliced = stored_dim * (self.splice.left_context + 1 + self.splice.right_context)
        if len(self.lda[0]) not in (spliced, spliced + 1):
            raise DataError(
                f"{self.lda_file}: has {len(self.lda[0])} columns, but features of dimension "
                f"{stored_dim} give {spliced} when spliced with {as_flags(self.splice)}; for other "
                "features than it was made for, set `feat-type: raw` under inputs"
            )
        return len(self.lda)

    def describe(self) -> str:
        """The pipeline as the Kaldi programs that would compute it."""
        program = "apply-cmvn" if self.online is None else "apply-cmvn-online"
        stages = [f"{program} {self.cmvn_flags(with_defaults=True)}"]
        if self.transforms == "raw_transforms":
            stages.append("transform-feats raw_trans.N")
        if self.deltas:
            stages.append(f"add-deltas {as_flags(self.deltas)}")
        if self.splice:
            stages += [f"splice-feats {as_flags(self.splice)}", f"transform-feats {self.lda_file}"]
        if self.transforms == "transforms":
            stages.append("transform-feats trans.N")
        return " | ".join(stages)

    def cmvn_flags(self, *, with_defaults: bool) -> str:
        groups = [self.cmvn] if self.online is None else [self.cmvn, self.online.window]
        return " ".join(as_flags(group, with_defaults=with_defaults) for group in groups).strip()


@dataclass(frozen=True)
class NetworkSizes:
    """Of an nnet2 network, in numbers of values."""

    scatters: int
    """Those of all affine layers, on both sides."""
    largest_scatter: int
    activations: int
    """At most what all layers take and give for one frame of output."""
    context: int
    """Frames on both sides together."""


class Plan(msgspec.Struct, frozen=True):
    pipeline: PipelineSpec
    tables: list[str]
    """The tables in which an utterance needs an entry, beside the features."""
    stored_dim: int
    feature_dim: int
    """After the pipeline, without iVectors or speaker vectors."""
    ivector_dim: int = 0
    ivector_period: int = 0
    speaker_dim: int = 0
    left_context: int = 0
    right_context: int = 0
    num_pdfs: int = 0
    """The dimension of a network's output, with dense targets too."""
    pdfs: list[int] = []
    """The pdf of each transition-id. A product without a transition model has none."""
    network: NetworkSizes | None = None
    """Of an nnet2 model, for memory requests."""
    extractor_id: str = ""
    """Of the iVectors, if their directory records one."""

    @property
    def input_dim(self) -> int:
        return self.feature_dim + self.ivector_dim + self.speaker_dim

    @property
    def has_frame_labels(self) -> bool:
        """Whether each output frame has its pdfs, which then have priors."""
        return self.num_pdfs > 0 and not {"alignments", "posteriors"}.isdisjoint(self.tables)

    def describe(self) -> str:
        text = f"{self.pipeline.describe()} (dimension {self.stored_dim} to {self.feature_dim})"
        if self.ivector_dim:
            text += f", online iVectors of dimension {self.ivector_dim}"
        if self.speaker_dim:
            text += f", speaker vectors of dimension {self.speaker_dim}"
        return text

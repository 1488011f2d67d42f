"""The section `nnet3`, its keys of `inputs`, and its files."""

from dataclasses import dataclass

from egsmith.examples.nnet3.options import RecipeChunkOptions, ToleranceOptions
from egsmith.experiment.inputs import FrameLabelInputs, LangInputs, NetworkInputs
from egsmith.features.cmvn_keys import CmvnKeys
from egsmith.options import borrowed, option
from egsmith.recipe.options import ArchiveOptions, DiagnosticOptions
from egsmith.shards.layout import ProductFiles

NEEDS_NUM_PDFS = "nnet3: posteriors need `num-pdfs` here, or else a `model` under inputs"
_OF_NETWORK = "the network's"


@dataclass(frozen=True, kw_only=True)
class Nnet3(CmvnKeys, ArchiveOptions, ToleranceOptions, RecipeChunkOptions):
    left_context: int = borrowed(RecipeChunkOptions, "left_context", 4, unset=_OF_NETWORK)
    right_context: int = borrowed(RecipeChunkOptions, "right_context", 4, unset=_OF_NETWORK)
    frame_subsampling_factor: int = borrowed(
        RecipeChunkOptions, "frame_subsampling_factor", unset=_OF_NETWORK
    )
    num_frames_diagnostic: int = borrowed(DiagnosticOptions, "num_frames_diagnostic", 10_000)
    num_train_frames_combine: int = borrowed(DiagnosticOptions, "num_train_frames_combine", 60_000)
    num_pdfs: int | None = option(
        None,
        "Dimension of the output. With it, `posteriors` need no model. Default: that of the model "
        "or of the `targets`.",
        at_least=1,
        at_most=10_000_000,
    )
    compress: bool = option(True, "Compress the features, iVectors and dense targets.")
    generate_egs_scp: bool = option(False, "Write an `.scp` index for each archive, and `egs.scp`.")


@dataclass(frozen=True, kw_only=True)
class Nnet3Inputs(NetworkInputs, FrameLabelInputs, LangInputs):
    targets: str | None = option(
        None,
        "Table of matrices with a row for each frame, or a directory with `targets.scp`. nnet3 "
        "examples take their outputs from it, and then need no alignments or model.",
    )

    @property
    def lacks_model(self) -> bool:
        """Whether there are posteriors, but no model to tell their number of pdfs."""
        return bool(self.posteriors) and not (self.model or self.alignments)

    def needs_model(self, options: Nnet3) -> bool:
        """Only transition-ids need a model. Posteriors take just their number of pdfs from one."""
        return not (self.targets or (self.posteriors and options.num_pdfs) or self.lacks_model)


FILES = ProductFiles("nnet3_egs", stem="egs")

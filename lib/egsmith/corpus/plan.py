"""What a product is made from. Nothing here imports Numba."""

import msgspec

from egsmith.corpus.pipeline_spec import PipelineSpec
from egsmith.corpus.sizes import NetworkSizes


class Plan(msgspec.Struct, frozen=True):
    pipeline: PipelineSpec = msgspec.field(name="chain")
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
    extractor_id: str | msgspec.UnsetType = msgspec.UNSET
    """Of the iVectors. Unset, it is not stored, so older plans keep their checksums."""

    @property
    def input_dim(self) -> int:
        return self.feature_dim + self.ivector_dim + self.speaker_dim

    @property
    def has_frame_labels(self) -> bool:
        """Whether each output frame has its pdfs, which then have priors."""
        return self.num_pdfs > 0 and not {"alignments", "posteriors"}.isdisjoint(self.tables)

    @property
    def target_dim(self) -> int:
        """That of dense targets, or 0 without any."""
        return self.num_pdfs if "targets" in self.tables else 0

    def describe(self) -> str:
        text = f"{self.pipeline.describe()} (dimension {self.stored_dim} to {self.feature_dim})"
        if self.ivector_dim:
            text += f", online iVectors of dimension {self.ivector_dim}"
        if self.speaker_dim:
            text += f", speaker vectors of dimension {self.speaker_dim}"
        return text

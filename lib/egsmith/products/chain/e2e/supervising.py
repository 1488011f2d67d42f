"""From an utterance's transcript to the normalized graph of its one example."""

from dataclasses import dataclass
from pathlib import Path

from egsmith.errors import UnusableUtteranceError
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.normalization import Normalizer
from egsmith.examples.chain.padding import choose_lengths, next_length, plan_padded
from egsmith.examples.chain.transcribed import TOO_LONG, pdf_graph, whole_supervision
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.codec import FST
from egsmith.fst.minimization import minimized
from egsmith.hmm.expansion import HmmExpansion
from egsmith.io.codec import read_object
from egsmith.products.chain import files
from egsmith.products.chain.chunk_list import UNSUPERVISED, chunk_key, list_chunks
from egsmith.products.chain.e2e.inputs import TRANSCRIPT, transcripts
from egsmith.products.chain.e2e.lexicon import Lexicon
from egsmith.products.chain.graphs import ChainModel, stored_model
from egsmith.products.chain.options import FILES, Cutting
from egsmith.products.chain.supervising import (
    PlannedBatch,
    SupervisedBatch,
    SupervisedChunks,
    complete_batch,
)
from egsmith.shards.catalog import Catalog
from egsmith.shards.skips import Skip


@dataclass(frozen=True)
class EndToEndSettings:
    """All that the examples are made from, beside the catalog, the lexicon and the graphs.

    Runs store it, so its fields and theirs are part of the format.
    """

    cutting: Cutting
    lengths: tuple[int, ...]
    """Those that utterances are padded to, in input frames and in rising order."""

    def plan(self, frames: int, key: int) -> ChunkPlan:
        return plan_padded(frames, next_length(self.lengths, frames), self.cutting.chunks, key)

    def supervisor(self, folder: Path) -> "TranscriptSupervisor":
        """With the files that the rule `graphs` has left in `folder`."""
        normalization = read_object(folder / files.NORMALIZATION, FST)
        lexicon = Lexicon.load(folder / FILES.lexicon.name)
        return TranscriptSupervisor(self, lexicon, stored_model(folder), normalization)


def collect(cutting: Cutting, num_lengths: int) -> EndToEndSettings:
    with Catalog(FILES.work) as catalog:
        factor = cutting.chunks.frame_subsampling_factor
        return EndToEndSettings(cutting, choose_lengths(catalog.frames, num_lengths, factor))


class TranscriptSupervisor:
    """The `Supervisor` of end-to-end examples."""

    def __init__(
        self,
        settings: EndToEndSettings,
        lexicon: Lexicon,
        model: ChainModel,
        normalization: Acceptor | None,
    ) -> None:
        self._settings = settings
        self._lexicon = lexicon
        self._transitions = model.transitions
        self._expansion = HmmExpansion(*model, is_checked=True)
        self._normalizer = None if normalization is None else Normalizer(normalization)

    def graph(self, words: list[str]) -> Acceptor:
        """The pdfs plus one that can say these words, with the lexicon's costs and no others."""
        ids = self._expansion.expand(self._lexicon.phone_graph(words), weighted=False)
        return minimized(pdf_graph(ids, self._transitions))

    def supervise(self, words: list[str], plan: ChunkPlan) -> Supervision:
        """Raises UnusableUtteranceError if the utterance can have none."""
        if len(words) > plan.label_frames:
            raise UnusableUtteranceError(
                f"its transcript has {len(words)} words, but it has only {plan.label_frames} "
                "frames after subsampling",
                TOO_LONG,
            )
        pdfs = self._transitions.num_pdfs
        return whole_supervision(self.graph(words), plan, pdfs, self._normalizer)

    def supervise_utterance(
        self, catalog: Catalog, utterance: int, plan: ChunkPlan, seed: int
    ) -> SupervisedChunks:
        """Nothing in it is random, so it has no use for the `seed`."""
        chunks = list_chunks([plan], [utterance])
        words = TRANSCRIPT.decode(catalog.stored(transcripts.name, utterance))
        try:
            with catalog.blame(transcripts.name, utterance):
                return SupervisedChunks([self.supervise(words, plan)], chunks, [])
        except UnusableUtteranceError as error:
            chunks["outcome"] = UNSUPERVISED
            skip = Skip(catalog.key(utterance), error.reason, str(error))
            return SupervisedChunks([None], chunks, [skip])

    def plan(self, name: str, frames: int, labels: int, cutting: Cutting) -> ChunkPlan:
        return self._settings.plan(frames, chunk_key(name, cutting))

    def supervise_batch(
        self, catalog: Catalog, planned: PlannedBatch, seed: int
    ) -> SupervisedBatch:
        return complete_batch(self.supervise_utterance, catalog, planned, None, seed)

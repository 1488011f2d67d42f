"""Making one catalog utterance's frame-level examples, for the steps that need them."""

from egsmith.corpus.catalog import Catalog
from egsmith.examples.frames.options import FrameExampleOptions
from egsmith.examples.nnet3.building import build_examples
from egsmith.examples.nnet3.chunks import ChunkPlan, plan_chunks
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock
from egsmith.randomness import derive_key


def frame_options(catalog: Catalog, frames_per_eg: int = 1) -> FrameExampleOptions:
    """As in Kaldi, an nnet2 example keeps the mean of its iVectors as its speaker vector."""
    plan = catalog.plan
    return FrameExampleOptions(
        left_context=plan.left_context,
        right_context=plan.right_context,
        num_frames=frames_per_eg,
        const_feat_dim=plan.ivector_dim,
    )


def chunk_plan(key: str, frames: int, options: ChunkOptions, seed: int) -> ChunkPlan:
    return plan_chunks(frames, options, derive_key(seed, "chunks", key))


def make_chunks(
    catalog: Catalog, utterance: int, options: ChunkOptions, seed: int, *, compress: bool
) -> tuple[RecordBlock, ChunkPlan, Posteriors]:
    key, labels = catalog.key(utterance), catalog.labels(utterance)
    plan = chunk_plan(key, int(catalog.frames[utterance]), options, seed)
    features, ivectors = catalog.features(utterance), catalog.ivectors(utterance)
    with catalog.blame("features", utterance):
        block = build_examples(
            key,
            plan,
            features,
            labels,
            catalog.plan.num_pdfs,
            ivectors=ivectors,
            ivector_period=catalog.plan.ivector_period or 1,
            compress=compress,
        )
    return block, plan, labels

"""End-to-end supervisions: all the ways to say a transcript, each at any speed."""

from egsmith.errors import UnusableUtteranceError
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.lengths import fewest_labels, some_path_fits
from egsmith.examples.chain.normalization import NO_PATH, Normalizer
from egsmith.examples.chain.options import MOST_CELLS
from egsmith.examples.nnet3.chunks import SIZE, ChunkPlan
from egsmith.fst.acceptor import Acceptor
from egsmith.hmm.expansion import TOO_LARGE
from egsmith.hmm.transition_model import TransitionModel

TOO_LONG = "transcript too long"
FORBIDDEN = "transcript not in the phone model"
WRONG_LENGTH = "no path of the example's length"


def pdf_graph(graph: Acceptor, transitions: TransitionModel) -> Acceptor:
    """A graph of transition-ids, without epsilons, with pdfs plus one in their place."""
    transitions.check_ids(graph.labels, "the graph")
    return graph._replace(labels=transitions.pdfs[graph.labels] + 1)


def whole_supervision(
    graph: Acceptor, plan: ChunkPlan, num_pdfs: int, normalizer: Normalizer | None
) -> Supervision:
    """That of the plan's one chunk, from a trimmed graph of pdfs plus one that has no epsilons.

    Some path must fit into the utterance's own frames, since padding holds no speech. Otherwise,
    or if the normalization graph has no such path, this raises UnusableUtteranceError.
    """
    frames = int(plan.chunks[0, SIZE]) // plan.frame_subsampling_factor
    spoken = min(frames, plan.label_frames)
    if (needed := fewest_labels(graph)) > spoken:
        raise UnusableUtteranceError(
            f"its transcript needs {needed} frames after subsampling, but it has {spoken}", TOO_LONG
        )
    if normalizer is not None:
        graph = _normalized(graph, normalizer, spoken)
    if frames * graph.num_states > MOST_CELLS:
        raise _too_large(f"has {graph.num_states:,} states for {frames:,} frames")
    if not some_path_fits(graph, frames):
        raise UnusableUtteranceError(
            f"its graph has no path of exactly {frames} frames; do the HMMs lack self-loops?",
            WRONG_LENGTH,
        )
    return Supervision((graph,), frames, num_pdfs, is_constrained=False)


def _normalized(graph: Acceptor, normalizer: Normalizer, spoken: int) -> Acceptor:
    try:
        graph = normalizer.weighed(graph, is_constrained=False)
    except UnusableUtteranceError as error:
        if error.reason != NO_PATH:
            raise _too_large(f"takes more than {normalizer.budget:,} steps to build") from None
        raise UnusableUtteranceError(
            "the phone model allows no way to say its transcript", FORBIDDEN
        ) from None
    if fewest_labels(graph) > spoken:
        raise UnusableUtteranceError(
            f"the phone model allows no way to say its transcript in {spoken} frames", FORBIDDEN
        )
    return graph


def _too_large(fault: str) -> UnusableUtteranceError:
    return UnusableUtteranceError(f"its graph {fault}; cut it into shorter utterances", TOO_LARGE)

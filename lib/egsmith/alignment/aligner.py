"""Aligning one transcript with a network's output for its audio."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from egsmith.alignment.misfit import evidence
from egsmith.alignment.options import AlignOptions
from egsmith.alignment.search import Trellis, best_paths, search
from egsmith.alignment.transcript_graph import TranscriptGraph, transcript_graph
from egsmith.alignment.word_graph import WordGraph
from egsmith.arrays import Float32s, Int32s, Int64s
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.fst.acceptor import Acceptor
from egsmith.hmm.phones import phone_bounds
from egsmith.hmm.transition_model import TransitionModel
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.lattice.compaction import compacted

TOO_LONG = "too long to align"
TOO_MANY_WORDS = "transcript too long for its audio"
NOT_ALIGNED = "no alignment within the beam"

MOST_FRAMES = 40_000
"""Of the network's output for one utterance. At 30 ms each, they are 20 minutes."""
FULL_SEARCH_CELLS = 1 << 20
"""Up to this many frames times states, which is about half a minute of speech, no beam is used."""
MOST_CELLS = 1 << 25
"""That a search keeps, at 16 bytes each."""


class Alignment(NamedTuple):
    lattice: Lattice
    """Compact, with words. It has each pronunciation and silence within the lattice beam."""
    best_path: Int32s
    """(frames,) transition-ids."""
    evidence: Float32s
    """(frames, columns) of how the transcript explains the audio, for `misfits` to judge."""


def check_length(frames: int) -> None:
    """Refuse an utterance with this many frames of output, which can be done before they exist."""
    if frames > MOST_FRAMES:
        raise UnusableUtteranceError(
            f"it has {frames} frames of the network's output, and the limit is {MOST_FRAMES}; "
            "cut it into shorter utterances with a file `segments`",
            TOO_LONG,
        )


class Aligner:
    """Aligns transcripts whose words are in `graph`, which is of the model `transitions`."""

    def __init__(
        self, graph: WordGraph, transitions: TransitionModel, options: AlignOptions
    ) -> None:
        if (highest := graph.acceptor.labels.max(initial=0)) > transitions.num_transition_ids:
            raise DataError(
                f"the graph is of another model: it has the transition-id {highest}, but the "
                f"model's run to {transitions.num_transition_ids}"
            )
        self._graph = graph
        self._transitions = transitions
        _, _, self._is_loop = phone_bounds(transitions)
        self._options = options

    def align(self, words: Sequence[int], log_likelihoods: Float32s) -> Alignment:
        """Align (count,) words with (frames, pdfs) log-likelihoods, at their acoustic scale.

        Raises UnusableUtteranceError if there is no alignment, or more than MOST_FRAMES frames.
        """
        scores = self._checked(log_likelihoods)
        frames, transcript = len(scores), np.array(words, np.int32)
        if frames < max(len(transcript), 1):
            raise _too_many_words(frames)
        graph = transcript_graph(self._graph, transcript)
        acceptor, sources = graph.acceptor, graph.acceptor.sources()
        pdfs = self._transitions.pdfs[acceptor.labels]
        trellis = self._search(acceptor, pdfs, scores)
        beam = float(self._options.lattice_beam)
        steps = best_paths(acceptor, sources, pdfs, scores, trellis, beam)
        best_arcs = steps[:frames] % acceptor.num_arcs
        times, arcs = np.divmod(np.unique(steps), acceptor.num_arcs)
        lattice = _lattice(graph, transcript, times, arcs, -scores[times, pdfs[arcs]])
        path = acceptor.labels[best_arcs]
        return Alignment(lattice, path, evidence(scores, pdfs[best_arcs], self._is_loop[path]))

    def _checked(self, log_likelihoods: Float32s) -> Float32s:
        shape, pdfs = np.shape(log_likelihoods), self._transitions.num_pdfs
        if shape[1:] != (pdfs,):
            raise DataError(f"the network's output is {shape}, but the model has {pdfs} pdfs")
        check_length(shape[0])
        scores = np.require(log_likelihoods, np.float32, ("C", "A", "W"))
        if not np.isfinite([scores.min(initial=0), scores.max(initial=0)]).all():
            raise DataError("the network's output has a value that is NaN or infinite")
        return scores

    def _search(self, graph: Acceptor, pdfs: Int32s, scores: Float32s) -> Trellis:
        frames, options = len(scores), self._options
        is_full = frames * graph.num_states <= FULL_SEARCH_CELLS
        beams = (
            [np.inf] if is_full else sorted({options.beam, max(options.beam, options.retry_beam)})
        )
        for beam in beams:
            trellis = search(graph, pdfs, scores, float(beam), MOST_CELLS)
            if trellis.total < np.inf:
                return trellis
            del trellis
        if is_full:
            raise _too_many_words(frames)
        raise UnusableUtteranceError(
            f"no path within a beam of {beams[-1]:g} reaches the end of the transcript; are all "
            "its words spoken?",
            NOT_ALIGNED,
        )


def _too_many_words(frames: int) -> UnusableUtteranceError:
    message = f"its transcript cannot be said in {frames} frames of the network's output"
    return UnusableUtteranceError(message, TOO_MANY_WORDS)


def _lattice(
    graph: TranscriptGraph, words: Int32s, times: Int64s, arcs: Int64s, acoustic_costs: Float32s
) -> Lattice:
    """The lattice of the (steps,) `arcs` that are taken at `times`, which ascend."""
    acceptor, positions = graph
    frames, states = times[-1] + 1, acceptor.num_states
    ends = np.unique(acceptor.targets[arcs[times == frames - 1]])
    sources = np.concatenate([acceptor.sources()[arcs], ends])
    said, is_step = positions[sources], np.arange(len(sources)) < len(arcs)
    new_words = np.append(positions[acceptor.targets[arcs]], np.full(len(ends), len(words))) - said
    # A step can say one word, and a final weight none. Arcs without frames say any before those.
    early = np.maximum(new_words - is_step, 0)
    stages = early.max() + 1
    nodes = (np.append(times, np.full(len(ends), frames)) * states + sources) * stages
    targets = ((times + 1) * states + acceptor.targets[arcs]) * stages
    padded = np.append(words, 0)
    rows = [
        np.column_stack(
            [
                nodes + early,
                np.append(targets, np.full(len(ends), FINAL)),
                np.where(new_words > early, padded[said + early], 0),
                is_step,
            ]
        )
    ]
    for stage in range(stages - 1):
        waiting, first = np.unique(nodes[early > stage] + stage, return_index=True)
        word = words[said[early > stage][first] + stage]
        rows.append(np.column_stack([waiting, waiting + 1, word, np.zeros_like(word)]))
    table = np.concatenate(rows)
    costs = np.zeros((len(table), 2), np.float32)
    costs[: len(sources), 0] = np.append(acceptor.costs[arcs], acceptor.finals[ends])
    costs[: len(arcs), 1] = acoustic_costs
    names = np.unique(table[:, 0])
    table[:, :2] = np.where(table[:, :2] == FINAL, FINAL, np.searchsorted(names, table[:, :2]))
    order = np.argsort(2 * table[:, 0] + (table[:, 1] != FINAL), kind="stable")
    ids = acceptor.labels[arcs[order[order < len(arcs)]]]
    return compacted(Lattice(len(names), 0, table[order].astype(np.int32), costs[order], ids))

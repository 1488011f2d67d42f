"""Alignments against Kaldi's on the same graph, and lattices against all paths."""

import numpy as np
import pytest

from decoding_graphs import transducer
from egsmith.alignment import aligner
from egsmith.alignment.aligner import Aligner
from egsmith.alignment.options import AlignOptions
from egsmith.alignment.word_graph import WordGraph
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.hmm.phones import phone_bounds
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import FINAL
from egsmith.lattice.phone_alignment import PhoneAligner
from trees import RandomSystem

pytestmark = pytest.mark.kernels

MODEL = RandomSystem(0, "chain", (1, 0)).model
# Word n is the one phone whose transition-ids are 2n, and 2n - 1 for its self-loop.
ONE_PHONE_WORDS = [(0, n, 2 * n, n, 0) for n in (1, 2, 3)]
ONE_PHONE_WORDS += [arc for n in (1, 2, 3) for arc in ((n, n, 2 * n - 1, 0, 0), (n, 0, 0, 0, 0))]


def noise(model, frames, seed=0):
    return np.random.default_rng(seed).normal(0, 2, (frames, model.num_pdfs)).astype(np.float32)


def simple_aligner(arcs=ONE_PHONE_WORDS, finals=(0,), **options):
    words = WordGraph.extract(transducer(arcs, list(finals)), [], MODEL, range(1, 10))
    return Aligner(words, MODEL, AlignOptions(**options))


def spoken(words, frames_each):
    """The transition-ids of one-phone words, and an output that favours them by 5 a frame."""
    ids = [i for word in words for i in (2 * word, *[2 * word - 1] * (frames_each - 1))]
    return ids, 5 * np.eye(MODEL.num_pdfs, dtype=np.float32)[MODEL.pdfs[ids]]


def paths_of(lattice):
    """The transition-ids, words, graph cost and acoustic cost of each path."""
    arcs, pending = lattice.to_arcs(), [(lattice.start, (), (), 0, 0)]
    while pending:
        state, ids, words, graph, acoustic = pending.pop()
        if state == FINAL:
            yield ids, words, graph, acoustic
        pending += [
            (target, (*ids, *more), (*words, word) if word else words, graph + g, acoustic + a)
            for source, target, word, g, a, more in arcs
            if source == state
        ]


def reason_of(call, *arguments):
    with pytest.raises(UnusableUtteranceError) as caught:
        call(*arguments)
    return caught.value.reason


def test_best_paths_are_kaldis_and_kaldi_takes_the_lattices(kaldi, graph, tmp_path, monkeypatch):
    texts = {"one": "be a a cab bee", "two": "dad be be a cab a be dad", "three": ""}
    outputs = {key: noise(graph.transitions, 70, seed) for seed, key in enumerate(texts)}
    ours = Aligner(graph.words, graph.transitions, AlignOptions())
    aligned = {key: ours.align(graph.labels(texts[key]), outputs[key]) for key in texts}
    for name, encoded in {
        "graphs": lambda key: graph.composed(texts[key]),
        "outputs": lambda key: MATRIX.encode(outputs[key]),
        "lattices": lambda key: COMPACT_LATTICE.encode(aligned[key].lattice),
    }.items():
        (tmp_path / name).write_bytes(b"".join(f"{key} ".encode() + encoded(key) for key in texts))
    model = graph.system.folder / "final.mdl"
    done = kaldi(
        f"latgen-faster-mapped --acoustic-scale=1 --beam=500 --determinize-lattice=false {model} "
        "ark:graphs ark:outputs ark:unused ark:unused.words ark:theirs && lattice-align-phones "
        f"--reorder={str(graph.system.reorder).lower()} {model} ark:lattices ark:- |"
        "lattice-best-path ark:- ark:words ark:best",
        cwd=tmp_path,
    )
    assert "WARNING" not in done.stderr
    theirs, words, best = (
        {key: value.tolist() for key, value in read_table(f"ark:{tmp_path / name}", INT_VECTOR)}
        for name in ("theirs", "words", "best")
    )
    assert {key: each.best_path.tolist() for key, each in aligned.items()} == theirs == best
    assert words == {key: graph.labels(text).tolist() for key, text in texts.items()}

    monkeypatch.setattr(aligner, "FULL_SEARCH_CELLS", 0)
    for key, each in aligned.items():
        assert ours.align(graph.labels(texts[key]), outputs[key]).lattice == each.lattice
        assert not PhoneAligner(graph.transitions).align(each.lattice).ends_inside_phone


def test_a_lattice_has_the_best_path_through_each_phone_within_the_beam(graph):
    text, frames, model = "be a be", 9, graph.transitions
    graph_costs, labels = graph.paths(text, frames), tuple(graph.labels(text))
    every, sizes = np.array(list(graph_costs)), set()
    for seed, beam in enumerate([0, 0, 3, 3, 10, 10, 1000]):
        output = noise(model, frames, seed)
        acoustic = -output[np.arange(frames), model.pdfs[every]].sum(axis=1)
        acoustic_costs = dict(zip(graph_costs, acoustic, strict=True))
        totals = acoustic + list(graph_costs.values())
        aligned = Aligner(graph.words, model, AlignOptions(lattice_beam=beam)).align(labels, output)
        assert aligned.best_path.tolist() == every[totals.argmin()].tolist()
        found = {}
        for ids, words, graph_cost, acoustic_cost in paths_of(aligned.lattice):
            assert words == labels
            assert acoustic_cost == pytest.approx(acoustic_costs[ids], abs=1e-3)
            assert graph_cost > graph_costs[ids] - 1e-3
            found[ids] = min(graph_cost + acoustic_cost, found.get(ids, np.inf))
        for step in set(every.ravel()) - set(np.flatnonzero(phone_bounds(model)[2])):
            best = totals[(every == step).any(axis=1)].min()
            ours = min((cost for ids, cost in found.items() if step in ids), default=np.inf)
            assert ours == pytest.approx(best if best <= totals.min() + beam else np.inf, abs=1e-3)
        sizes.add(len(found))
    assert min(sizes) == 1
    assert 5 < max(sizes) < len(every) / 2


def test_words_keep_their_order_where_several_come_in_one_frame():
    arcs = [(0, 1, 0, 4, 0), (1, 2, 0, 5, 0), (1, 3, 4, 5, 1), (2, 4, 2, 6, 0), (3, 3, 3, 0, 0)]
    arcs += [(3, 5, 0, 6, 0), (4, 4, 1, 0, 0), (4, 5, 0, 0, 0), (5, 6, 0, 7, 0.5)]
    arcs = [(0, 1, 2, 0, 0), (1, 1, 1, 0, 0)] + [(s + 1, t + 1, *rest) for s, t, *rest in arcs]
    lattice = simple_aligner(arcs, [7]).align([4, 5, 6, 7], np.zeros((4, MODEL.num_pdfs))).lattice
    assert {path[1:] for path in paths_of(lattice)} == {((4, 5, 6, 7), g, 0) for g in (0.5, 1.5)}


def test_the_retry_beam_finds_what_the_beam_loses(monkeypatch):
    monkeypatch.setattr(aligner, "FULL_SEARCH_CELLS", 0)
    words, output = [1, 2, 3], spoken([1], 9)[1]
    narrow = simple_aligner(beam=2, retry_beam=3)
    assert reason_of(narrow.align, words, output) == aligner.NOT_ALIGNED
    aligned = simple_aligner(beam=2, retry_beam=30).align(words, output)
    assert aligned.best_path.tolist() == [2, 1, 1, 1, 1, 1, 1, 4, 6]


def test_a_short_utterance_needs_no_beam():
    aligned = simple_aligner(beam=2, retry_beam=3).align([1, 2, 3], spoken([1], 9)[1])
    assert aligned.best_path[-2:].tolist() == [4, 6]


def test_the_longest_utterance_is_aligned_in_few_cells(monkeypatch):
    monkeypatch.setattr(aligner, "MOST_CELLS", 8 * aligner.MOST_FRAMES)
    words = np.random.default_rng(0).integers(1, 4, aligner.MOST_FRAMES // 10).tolist()
    ids, output = spoken(words, 10)
    wide = simple_aligner(beam=1e9)
    assert wide.align(words, output).best_path.tolist() == ids
    assert reason_of(wide.align, words, np.vstack([output, output[:1]])) == aligner.TOO_LONG


@pytest.mark.parametrize(("words", "frames"), [([1, 2, 3], 2), ([], 0), ([1], 0)])
def test_too_few_frames_are_a_reason_to_skip(words, frames):
    assert reason_of(simple_aligner().align, words, noise(MODEL, frames)) == aligner.TOO_MANY_WORDS


def test_a_frame_for_each_phone_is_just_enough(graph):
    align = Aligner(graph.words, graph.transitions, AlignOptions()).align
    words, output = graph.labels("dad cab"), noise(graph.transitions, 7)
    assert len(align(words, output).best_path) == 7
    assert reason_of(align, words, output[:6]) == aligner.TOO_MANY_WORDS


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (np.zeros((5, MODEL.num_pdfs - 1)), f"but the model has {MODEL.num_pdfs} pdfs"),
        (np.full((5, MODEL.num_pdfs), np.nan), "NaN or infinite"),
    ],
)
def test_an_unsound_output_is_refused(output, message):
    with pytest.raises(DataError, match=message):
        simple_aligner().align([1], output)


def test_a_graph_of_a_larger_model_is_refused():
    larger = RandomSystem(0, "chain", (3, 1)).model
    words = WordGraph.extract(transducer([(0, 1, 10, 1, 0), (1, 1, 9, 0, 0)], [1]), [], larger, [1])
    with pytest.raises(DataError, match="another model: it has the transition-id 10"):
        Aligner(words, MODEL, AlignOptions())

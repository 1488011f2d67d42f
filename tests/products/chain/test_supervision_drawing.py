"""The shares of a supervision's labels against brute force, and their picture."""

import math
from collections import Counter

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.label_shares import MOST_ARCS, label_shares
from egsmith.fst.acceptor import from_arcs
from egsmith.products.chain.drawing import supervision_tracks
from egsmith.report.canvas import Label, Raster
from egsmith.report.svg import to_svg
from egsmith.report.timeline import draw_tracks, heatmap
from graphs import paths, random_acceptor

pytestmark = pytest.mark.kernels


def layered(seed, frames):
    """Two states for each time, after a start that has only epsilons."""
    rng = np.random.default_rng(seed)
    arcs = [(0, 1, 0, rng.uniform(0, 2)), (0, 2, 0, rng.uniform(0, 2))]
    for state in range(1, 2 * frames + 1):
        later = (state + 1) // 2 * 2 + 1
        for target in rng.integers(later, later + 2, rng.integers(1, 3)).tolist():
            arcs.append((state, target, int(rng.integers(1, 5)), rng.uniform(0, 2)))
    return from_arcs(arcs, {2 * frames + 1: 0.5, 2 * frames + 2: 0.0})


def shares_by_enumeration(graph, length):
    shares = [Counter() for _ in range(length)]
    found = [(said, math.exp(-cost)) for said, cost in paths(graph, length) if len(said) == length]
    total = sum(weight for _, weight in found)
    for said, weight in found:
        for frame, label in enumerate(said):
            shares[frame][label] += weight / total
    return shares if found else None


def assert_shares(supervision, expected):
    found = label_shares(supervision).to_lists()
    for frame, wanted in zip(found, expected, strict=True):
        assert [label for label, _ in frame] == sorted(wanted)
        assert dict(frame) == pytest.approx(dict(wanted), abs=1e-6)


def test_shares_of_constrained_graphs_and_of_the_first_of_merged_ones():
    for seed in range(30):
        graph = layered(seed, 6)
        expected = shares_by_enumeration(graph, 6)
        assert_shares(Supervision((graph,), 6, 4), expected)
        assert_shares(Supervision((graph,), 2, 4, num_sequences=3), expected[:2])


def test_shares_of_graphs_with_cycles():
    outcomes = Counter()
    for seed in range(60):
        graphs = random_acceptor(seed), random_acceptor(seed + 1)
        supervision = Supervision(graphs, 5, 3, is_constrained=False, num_sequences=2)
        expected = shares_by_enumeration(graphs[0], 5)
        outcomes[expected is None] += 1
        if expected is None:
            with pytest.raises(DataError, match="has no path of 5 frames"):
                label_shares(supervision)
        else:
            assert_shares(supervision, expected)
    assert min(outcomes[True], outcomes[False]) > 5


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (layered(0, 5), "paths have 5 frames, not 6"),
        (from_arcs([(0, 0, 1, 0.0)], {0: 0.0}), "has a cycle"),
        (from_arcs([(0, 1, 1, 0.0)], {}), "has no path of 6 frames"),
    ],
)
def test_a_graph_that_does_not_fit_its_length_is_refused(graph, message):
    with pytest.raises(DataError, match=message):
        supervision_tracks(Supervision((graph,), 6, 4))


def shapes(canvas, kind):
    return [shape for shape in canvas.shapes if isinstance(shape, kind)]


def test_rows_follow_time_and_lie_under_their_features():
    arcs = [(0, 1, 701, 0.0), (1, 2, 701, 0.0), (1, 2, 31, math.log(4)), (2, 3, 501, 0.0)]
    tracks = supervision_tracks(Supervision((from_arcs(arcs, {3: 0.0}),), 3, 800), 6, 3)
    canvas = draw_tracks("chunk", [heatmap("input", np.eye(18)), *tracks])
    features, picture = shapes(canvas, Raster)
    assert picture.x == pytest.approx(features.x + features.width / 3)
    assert picture.width == pytest.approx(features.width / 2)
    assert (picture.cells > 0).tolist() == [[1, 1, 0], [0, 1, 0], [0, 0, 1]]
    assert picture.cells[0, 0] > picture.cells[0, 1] > picture.cells[1, 1]
    names = [label for label in shapes(canvas, Label) if label.text in ("700", "30", "500")]
    assert [label.text for label in sorted(names, key=lambda at: at.y)] == ["700", "30", "500"]


def test_a_huge_graph_gives_a_small_picture():
    rng = np.random.default_rng(0)
    labels = rng.integers(1, 6000, (3000, 10)).tolist()
    arcs = [(t, t + 1, label, 0.0) for t, frame in enumerate(labels) for label in frame]
    tracks = supervision_tracks(Supervision((from_arcs(arcs, {3000: 0.0}),), 3000, 6000))
    canvas = draw_tracks("chunk", tracks)
    assert shapes(canvas, Raster)[0].cells.any(axis=0).all()
    assert canvas.height < 500
    assert len(to_svg(canvas)) < 150_000


def test_a_graph_past_the_budget_gets_a_note():
    loop = from_arcs([(0, 0, 1, 0.0)], {0: 0.0})
    tracks = supervision_tracks(Supervision((loop,), MOST_ARCS, 1, is_constrained=False))
    assert f"the limit is {MOST_ARCS:,}" in to_svg(draw_tracks("chunk", tracks))

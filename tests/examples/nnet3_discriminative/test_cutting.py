"""Cutting, against enumerating the paths of small random lattices."""

import dataclasses
import math
from collections import defaultdict

import numpy as np
import pytest

from discriminative_chunks import plan_of, random_plan
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.examples.chain.chunks import plan_chain_chunks
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.examples.nnet3_discriminative.building import build_examples
from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE as CODEC
from egsmith.examples.nnet3_discriminative.cutting import TOO_DEEP, SupervisionCutter
from egsmith.examples.nnet3_discriminative.gradient import GradientCheck
from egsmith.examples.nnet3_discriminative.options import SplitterOptions
from egsmith.lattice.compact import FINAL, Lattice, concatenate, to_noncompact
from egsmith.lattice.options import PosteriorOptions
from random_lattices import exponential_lattice, paths, random_lattice, tied_model

pytestmark = pytest.mark.kernels

SCALE = 0.2


def cut(alignment, lattice, plan, **options):
    options = SplitterOptions(acoustic_scale=SCALE, **options)
    return SupervisionCutter(tied_model(), options).cut(alignment, lattice, plan)


def best_of_each_string(lattice, start, end):
    """The cost and the acoustic cost of each string's best route through the frames, and the
    cost of all paths. A route's cost is that of all the paths that take it."""
    lattice = to_noncompact(lattice)
    leaving = defaultdict(list)
    for number, arc in enumerate(lattice.to_arcs()):
        leaving[arc[0]].append((number, *arc[1:]))
    routes = defaultdict(float)

    def walk(state, time, cost, route):
        if state == FINAL:
            routes[route] += math.exp(-cost)
        for number, target, _, graph, acoustic, ids in leaving[state]:
            is_inside = start < time + len(ids) and time < end
            taken = (*route, (number, tuple(ids), acoustic)) if is_inside else route
            walk(target, time + len(ids), cost + graph + SCALE * acoustic, taken)

    walk(lattice.start, 0, 0.0, ())
    best = {}
    for route, weight in routes.items():
        string = sum((ids for _, ids, _ in route), ())
        costs = (-math.log(weight), sum(acoustic for *_, acoustic in route))
        best[string] = min(best.get(string, costs), costs)
    return best, -math.log(sum(routes.values()))


def best_by(strings, name):
    best = {}
    for string, costs in strings:
        best[name(string)] = min(best.get(name(string), costs), costs)
    return best


@pytest.mark.parametrize(
    "options",
    [
        {"collapse_transition_ids": False},
        {"collapse_transition_ids": False, "minimize": False},
        {"collapse_transition_ids": False, "determinize": False},
        {},
    ],
    ids=str,
)
def test_each_string_has_the_costs_of_its_best_route(options):
    rng, model = np.random.default_rng(0), tied_model()
    name = tuple if options else lambda ids: tuple(model.pdfs[list(ids)])
    for _ in range(40):
        lattice, alignment = random_lattice(rng, model, int(rng.integers(3, 11)))
        plan = random_plan(rng, len(alignment))
        for number, chunk in enumerate(cut(alignment, lattice, plan, **options)):
            start, size = plan.chunks[number, :2]
            assert chunk.alignment.tolist() == alignment[start : start + size].tolist()
            strings, total = best_of_each_string(lattice, start, start + size)
            offset = total if number else 0
            found = [
                (ids, (graph + SCALE * acoustic + offset, acoustic))
                for ids, graph, acoustic in paths(chunk.lattice)
            ]
            assert len(dict(found)) == len(found) or options.get("determinize") is False
            expected, found = best_by(strings.items(), name), best_by(found, name)
            assert found.keys() == expected.keys()
            for string, costs in expected.items():
                assert found[string] == pytest.approx(costs, abs=0.01)


def test_a_long_utterance_loses_no_precision_at_its_end():
    rng, model = np.random.default_rng(1), tied_model()
    part, aligned = random_lattice(rng, model, 40)
    # As large as a GMM's. Over an hour, they add up to more than float32 holds to a nat.
    part.costs[:, 1] += 2000 * part.arcs[:, 3]
    lattice, alignment = concatenate([part] * 2000, []), np.tile(aligned, 2000)
    plan = plan_of(len(alignment), (50, 60), (90, 60), (79_890, 60))
    _, early, late = chunks = cut(alignment, lattice, plan, collapse_transition_ids=False)
    assert np.array_equal(early.lattice.arcs, late.lattice.arcs)
    assert late.lattice.costs == pytest.approx(early.lattice.costs, abs=1e-2)
    check = GradientCheck(model, PosteriorOptions(acoustic_scale=SCALE))
    assert check.compare(alignment, lattice, plan, chunks).largest_error < 2


def test_a_lattice_that_determinization_would_blow_up_is_skipped():
    alignment, lattice = np.ones(40, np.int32), exponential_lattice(40)
    plan = plan_of(40, (0, 4), (4, 36))
    with pytest.raises(UnusableUtteranceError, match=r"frame 4 .* determinize-budget") as raised:
        cut(alignment, lattice, plan)
    assert raised.value.reason == TOO_DEEP
    assert len(cut(alignment, lattice, plan, determinize=False)) == 2


def test_a_batch_has_the_bytes_of_its_utterances_and_the_fault_of_any():
    rng, cutter = np.random.default_rng(3), SupervisionCutter(tied_model(), SplitterOptions())
    made = [random_lattice(rng, tied_model(), frames) for frames in (9, 30, 4, 17)]
    lattices, alignments = zip(*made, strict=True)
    plans = [random_plan(rng, len(alignment)) for alignment in alignments]
    fields = [dataclasses.astuple(lattice)[:5] for lattice in lattices]
    data, bounds = cutter.cut_batch(alignments, fields, plans)
    alone = list(map(cutter.cut, alignments, lattices, plans))
    assert data.tobytes() == b"".join(each.data.tobytes() for each in alone)
    assert np.diff(bounds).tolist() == [size for each in alone for size in np.diff(each.bounds)]
    with pytest.raises(DataError, match="has 16 frames, but"):
        cutter.cut_batch([*alignments[:3], alignments[3][1:]], fields, plans)


def line(ids, cost=0.0):
    arcs = [(state, state + 1, 0, cost, 0, [label]) for state, label in enumerate(ids)]
    return Lattice.from_arcs([*arcs, (len(ids), FINAL, 0, 0, 0, [])])


@pytest.mark.parametrize(
    ("alignment", "lattice", "ranges", "kind", "message"),
    [
        ([1] * 4, Lattice.from_arcs([]), [(0, 4)], UnusableUtteranceError, "lattice is empty"),
        ([], line([1] * 4), [(0, 4)], UnusableUtteranceError, "alignment is empty"),
        ([1] * 5, line([1] * 4), [(0, 4)], UnusableUtteranceError, "has 5 frames, but"),
        ([1, 1, 9999, 1], line([1] * 4), [(0, 4)], DataError, "9999"),
        ([1] * 4, line([1, 1, 9999, 1]), [(0, 4)], DataError, "9999"),
        ([1] * 4, line([1] * 4, math.nan), [(0, 4)], DataError, "NaN"),
        ([1] * 4, line([1] * 4, 3e38), [(0, 2)], DataError, "too large for 32-bit"),
        ([1] * 4, line([1] * 4), [(2, 3)], DataError, "does not fit"),
        ([1] * 4, line([1] * 4), [(2, 2), (0, 2)], DataError, "out of order"),
    ],
)
def test_what_cannot_be_cut_is_refused(alignment, lattice, ranges, kind, message):
    with pytest.raises(DataError, match=message) as raised:
        cut(np.array(alignment, np.int32), lattice, plan_of(4, *ranges))
    assert type(raised.value) is kind


@pytest.mark.parametrize("frames", [20, 88])
def test_records_hold_their_chunks_as_the_codec_writes_them(frames):
    rng = np.random.default_rng(2)
    lattice, alignment = random_lattice(rng, tied_model(), -(-frames // 3))
    options = ChunkOptions(
        num_frames=(36,), num_frames_overlap=9, frame_subsampling_factor=3, left_context=2
    )
    plan = plan_chain_chunks(frames, options, 5, keep_short=True)
    features = np.arange(frames, dtype=np.float32)[:, None]
    chunks = cut(alignment, lattice, plan)
    inputs = {"ivectors": features[::10], "ivector_period": 10, "compress": False}
    block = build_examples("u", plan, features, chunks, **inputs)
    shares = np.zeros(len(alignment))
    for (key, data), (start, size, *_) in zip(block.items(), plan.chunks.tolist(), strict=True):
        example = CODEC.decode(data)
        assert (key, CODEC.encode(example)) == (f"u-{start}", data)
        rows = np.clip(np.arange(start - 2, start + size), 0, frames - 1)
        assert example["input"].matrix[:, 0].tolist() == rows.tolist()
        assert start - 10 < example["ivector"].matrix.item() < start + size
        assert example["output"].indexes[:, 1].tolist() == list(range(0, size, 3))
        shares[start // 3 : (start + size) // 3] += example["output"].deriv_weights
    assert shares == pytest.approx(1, abs=0.005)
    decoded = build_examples("u", plan, features, list(chunks), **inputs)
    assert decoded.data.tobytes() == block.data.tobytes()
    with pytest.raises(DataError, match="supervisions"):
        build_examples("u", plan, features, chunks[1:])
    with pytest.raises(DataError, match="3 frames to supervise"):
        build_examples("u", plan_of(frames, (0, 3)), features, chunks[:1])

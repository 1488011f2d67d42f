"""A corrupted archive fails the verification, and a sound one passes whatever its options."""

import dataclasses
import shutil

import numpy as np
import pytest

from chain_runs import chain_config, examples_in, make_archives, verify_archives
from egsmith.errors import DataError
from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.examples.chain.example import Supervision
from egsmith.fst.acceptor import from_arcs
from egsmith.products.chain import verify
from egsmith.products.chain.options import FILES
from egsmith.products.chain.paths import random_path
from egsmith.shards.stored import load_document, save_document
from experiments import at, edit_archives

pytestmark = pytest.mark.kernels

COMMON = {"frames-per-iter": 15_000, "num-egs-diagnostic": 20, "num-train-egs-combine": 20}
KINDS = {
    "constrained": COMMON,
    "unconstrained": COMMON | {"constrained": False, "frames-overlap-per-eg": 30},
    "weighted": COMMON | {"lattice-lm-scale": 0.5},
    "whole": COMMON | {"lattice-lm-scale": 0.9, "constrained": False, "frames-per-eg": -1},
}


@pytest.fixture(scope="module")
def copy_of(demo_chain, tmp_path_factory):
    """Gives the config of a fresh copy of a kind's archives."""
    made = {}

    def copy(kind):
        if kind not in made:
            folder = tmp_path_factory.mktemp(kind)
            made[kind] = make_archives(chain_config(folder, demo_chain, chain=KINDS[kind]))
        folder = tmp_path_factory.mktemp("copy")
        shutil.copytree(made[kind], folder / "out")
        return chain_config(folder, demo_chain, chain=KINDS[kind])

    return copy


def refused(config, change, name="cegs.1.ark"):
    edit_archives([config.parent / "out/cegs" / name], CHAIN_EXAMPLE, change)
    with pytest.raises(DataError, match="cegs: verification failed: ") as error:
        verify_archives(config)
    assert not (config.parent / "out" / FILES.verification).exists()
    return str(error.value)


def with_output(example, **fields):
    return dataclasses.replace(example, outputs=(dataclasses.replace(example["output"], **fields),))


def with_graph(example, graph):
    supervision = dataclasses.replace(example["output"].supervision, graphs=(graph,))
    return with_output(example, supervision=supervision)


def graph_of(example):
    return example["output"].supervision.graphs[0]


def graph_of_another(*, same_length):
    def change(records):
        length = len(records[-1][1]["output"].indexes)
        other = next(e for _, e in records if (len(e["output"].indexes) == length) == same_length)
        return at(-1, lambda example: with_graph(example, graph_of(other)))(records)

    return change


def scaled_costs(scale):
    return lambda e: with_graph(e, graph_of(e)._replace(costs=scale * graph_of(e).costs))


def halved_weights(example):
    return with_output(example, deriv_weights=example["output"].deriv_weights / 2)


def unknown_pdf(example):
    return with_graph(example, graph_of(example)._replace(labels=0 * graph_of(example).labels))


def short_input(example):
    features = example["input"]
    cut = type(features)("input", features.indexes[:-1], features.to_dense()[:-1])
    return dataclasses.replace(example, inputs=(cut,))


@pytest.mark.parametrize("kind", KINDS)
def test_every_sound_chunk_meets_its_bound(copy_of, kind, monkeypatch):
    monkeypatch.setattr(verify, "_SAMPLE", 10**6)
    config = copy_of(kind)
    result = verify_archives(config)
    assert result.sampled > result.examples == len(examples_in(config.parent / "out"))
    assert result.highest_excess < 1e-3
    if "lattice-lm-scale" not in KINDS[kind]:
        assert result.highest_excess > -1e-3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda records: records[:-1], "chunks, and lack "),
        (lambda records: [*records, records[3]], "appears twice"),
        (lambda records: [*records[:-1], ("nobody-0", records[-1][1])], "of no utterance"),
        (lambda records: [*records[:-1], (records[-1][0] + "1", records[-1][1])], "not belong"),
        (graph_of_another(same_length=False), "but a graph whose paths do not all have"),
        (graph_of_another(same_length=True), "is not as it was made"),
        (at(-1, unknown_pdf), "but a graph whose paths do not all have"),
        (at(-1, scaled_costs(2)), "is not as it was made"),
        (at(-1, halved_weights), "supervised frames add up to"),
        (at(-1, short_input), "has the context 4 and 3"),
    ],
)
def test_a_corrupted_archive_fails(copy_of, change, cause):
    assert cause in refused(copy_of("constrained"), change)


@pytest.mark.parametrize("kind", KINDS)
def test_a_graph_that_is_not_normalized_passes_the_denominator(copy_of, kind):
    def unweighted(records):
        return [(key, scaled_costs(0)(example)) for key, example in records]

    assert "but the denominator allows" in refused(copy_of(kind), unweighted)


def test_the_bound_notices_a_small_gain(copy_of):
    def gaining(example):
        return with_graph(
            example, graph_of(example)._replace(finals=graph_of(example).finals - 0.1)
        )

    def change(records):
        return [(key, gaining(example)) for key, example in records]

    assert "but the denominator allows" in refused(copy_of("constrained"), change)


def test_an_unconstrained_graph_may_not_count_its_paths_twice(copy_of):
    def doubled(example):
        graph = graph_of(example)
        arcs = graph.to_arcs()
        finals = {state: cost for state, cost in enumerate(graph.finals) if cost < np.inf}
        twice = [*arcs, *(arc for arc in arcs if arc[0] == graph.start)]
        return with_graph(example, from_arcs(twice, finals, start=graph.start))

    def change(records):
        return [(key, doubled(example)) for key, example in records]

    assert "but the denominator allows" in refused(copy_of("unconstrained"), change)


def test_held_out_chunks_stay_apart_from_training(copy_of):
    config = copy_of("constrained")
    held_out = next(iter(examples_in(config.parent / "out", "valid_diagnostic.cegs").items()))
    trained = next(iter(examples_in(config.parent / "out").items()))
    assert f"{held_out[0]} does not belong" in refused(config, lambda rest: [*rest, held_out])
    line = refused(
        copy_of("constrained"), lambda rest: [trained, *rest[1:]], "valid_diagnostic.cegs"
    )
    assert f"valid_diagnostic.cegs: the chunk {trained[0]} does not belong" in line
    line = refused(copy_of("constrained"), lambda rest: rest[1:], "combine.cegs")
    assert "combine.cegs: has 19 examples, not 20" in line


def test_a_truncated_archive_fails(copy_of):
    config = copy_of("unconstrained")
    archive = config.parent / "out/cegs/cegs.2.ark"
    archive.write_bytes(archive.read_bytes()[:-100])
    with pytest.raises(DataError, match=r"verification failed: cegs/cegs\.2\.ark"):
        verify_archives(config)


def test_frames_that_are_counted_nowhere_fail(copy_of):
    config = copy_of("constrained")
    path = config.parent / "out" / FILES.account
    save_document(path, load_document(path, dict) | {"corpus_frames": 43181})
    with pytest.raises(DataError, match="the corpus has 43181 frames, but"):
        verify_archives(config)


def test_a_path_has_the_length_of_the_chunk():
    cycle = from_arcs([(0, 1, 1, 0), (1, 0, 2, 0), (1, 2, 3, 0)], {2: 0})
    for key in range(5):
        path = random_path(Supervision((cycle,), 6, 3, is_constrained=False), key)
        assert np.array_equal(path, [0, 1, 0, 1, 0, 2])
    with pytest.raises(DataError, match="has no path of 5 frames"):
        random_path(Supervision((cycle,), 5, 3, is_constrained=False), 0)
    with pytest.raises(DataError, match="paths of several lengths"):
        random_path(Supervision((cycle,), 2, 3), 0)

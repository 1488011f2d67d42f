"""Utterances are split some at a time, which bounds memory and changes no result."""

import contextlib

import numpy as np
import pytest

from egsmith.examples.discriminative.options import SplitOptions
from egsmith.products.discriminative import batches, split
from experiments import catalog_of, load_config, write_config


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("batches"), discriminative={})


@pytest.fixture(scope="module")
def catalog(config):
    return catalog_of(config)[0]


@pytest.mark.parametrize("limit", ["_MOST_FRAMES", "_MOST_PACKED_LATTICE_BYTES"])
def test_a_batch_is_bounded(catalog, monkeypatch, limit):
    sizes = catalog.frames if limit == "_MOST_FRAMES" else catalog.utterances["lattices"]["size"]
    most = 2 * int(sizes.max())
    monkeypatch.setattr(batches, limit, most)
    found = list(batches.in_batches(catalog, range(len(catalog)), 10_000))
    assert np.concatenate(found).tolist() == list(range(len(catalog)))
    assert all(len(batch) > 1 for batch in found[:-1])
    assert max(sizes[batch].sum() for batch in found) <= most


def test_an_utterance_that_may_need_a_forced_cut_is_alone(catalog):
    max_length = int(np.median(catalog.frames))
    found = list(batches.in_batches(catalog, range(len(catalog)), max_length))
    shared = [batch for batch in found if len(batch) > 1]
    assert shared
    assert max(catalog.frames[batch].max() for batch in shared) <= max_length


def test_results_do_not_depend_on_batches(config, catalog, monkeypatch):
    loaded, output = load_config([config]), config.parent / "out"
    options = loaded.discriminative

    def files():
        with contextlib.chdir(output):
            split.run(loaded.inputs, options.narrowed(SplitOptions), options, 1, 1)
        return {path.name: path.read_bytes() for path in output.glob("work/degs/*.1.*")}

    together = files()
    assert {"pieces.1.data", "split_hash.1.npz"} <= together.keys()
    monkeypatch.setattr(batches, "_MOST_FRAMES", 1)
    assert files() == together

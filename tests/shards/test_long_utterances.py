"""Work is linear in an utterance's length, and a part of one has the bytes of the whole."""

import contextlib
import functools
import tracemalloc
from unittest import mock

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.examples.discriminative.options import SplitOptions
from egsmith.examples.frames import building
from egsmith.examples.frames.options import FrameExampleOptions
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.compression import Compression, compress
from egsmith.io.matrices import MATRIX, STORED_MATRIX
from egsmith.io.ranges import Extent, StoredRows
from egsmith.lattice.cutting import Cutter
from egsmith.products.discriminative import combine, priors, split
from egsmith.products.frames import randomize
from experiments import catalog_of, load_config, make_examples
from long_utterances import bytes_read, long_config

pytestmark = pytest.mark.kernels

FORMS = {
    "FM": lambda matrix: matrix,
    "DM": lambda matrix: matrix.astype(np.float64),
    "CM": compress,
    "CM2": functools.partial(compress, method=Compression.TWO_BYTE),
    "CM3": functools.partial(compress, method=Compression.ONE_BYTE),
}
WITH_IVECTORS = {"model": "exp/tri_ali/final.mdl", "online-ivectors": "exp/ivectors"}
CONTEXT = {"left-context": 4, "right-context": 4}
NONE_HELD_OUT = {"num-utts-subset": 0}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("columns", [1, 13, 40])
def test_rows_decode_as_in_the_whole(form, columns):
    values = np.random.default_rng(0).normal(size=(50, columns)).astype(np.float32)
    data = STORED_MATRIX.encode(FORMS[form](values))
    assert data.startswith(b"\0B%s " % form.encode())
    matrix, whole = StoredRows.at(Extent.of(data)), MATRIX.decode(data)
    for first, end in [(0, 1), (0, 50), (7, 10), (13, 44), (49, 50)]:
        assert MATRIX.decode(matrix.cut(first, end)).tobytes() == whole[first:end].tobytes()


@pytest.mark.parametrize(
    "pipeline",
    [
        {"splice-opts": "--left-context=5 --right-context=1"},
        {"transforms": None, "feat-type": "delta", "delta-opts": "--delta-order=3"},
        {"transforms": None, "feat-type": "raw"},
    ],
    ids=["lda", "deltas", "raw"],
)
def test_the_pipeline_gives_some_rows_the_bytes_that_it_gives_all(tmp_path, pipeline):
    config = long_config(tmp_path, 100, inputs=WITH_IVECTORS | pipeline, frames=NONE_HELD_OUT)
    catalog, _ = catalog_of(config, "egs")
    whole = catalog.network_input(0)
    last = len(whole) - 1
    for rows in ([0], [0, 0, 1, 2], [last], [last - 9, last - 8], [5000, 4000], range(999, 1300)):
        rows = np.array(rows, np.int32)
        assert catalog.network_input(0, rows).tobytes() == whole[rows].tobytes()
        read = bytes_read(functools.partial(catalog.network_input, 0, rows))
        assert read < catalog.utterances["features"]["size"][0] / 3


@pytest.mark.parametrize("form", ["CM", "FM"])
def test_combine_reads_in_proportion_to_length(tmp_path, form):
    def read_for_each_frame(count):
        folder = tmp_path / str(count)
        file = long_config(
            folder, count, store=FORMS[form], inputs=WITH_IVECTORS, discriminative=CONTEXT
        )
        catalog, _ = catalog_of(file)
        config = load_config([file])
        inputs, options = config.inputs, config.discriminative
        with contextlib.chdir(folder / "out"):
            split.run(inputs, options.narrowed(SplitOptions), options, 1, 1)
            combine.place_pieces(options.samples_per_iter, 0, 1, 1)
            read = bytes_read(
                lambda: combine.write_archives(inputs, options.combine, options, options, 1, 1)
            )
        return read / catalog.frames.sum()

    assert read_for_each_frame(160) < 1.5 * read_for_each_frame(40)


@pytest.mark.parametrize("power", [1, 0.5])
def test_randomize_checks_rows_in_proportion_to_length(tmp_path, monkeypatch, power):
    checked, check = [], building.check_utterance

    def counted(features, *others):
        checked.append(len(features))
        return check(features, *others)

    monkeypatch.setattr(building, "check_utterance", counted)
    file = long_config(tmp_path, 200, frames=NONE_HELD_OUT | {"frequency-power": power})
    catalog, _ = catalog_of(file, "egs")
    with contextlib.chdir(tmp_path / "out"):
        randomize.count_classes(1, 1)
    make_examples(file, "egs")
    assert len(checked) >= 3
    assert sum(checked) < 1.1 * catalog.frames.sum()


def test_a_fault_anywhere_in_an_examples_window_is_refused():
    features, labels = np.zeros((9000, 40), np.float32), Posteriors.from_labels(np.zeros(9000))
    features[8000, 3] = np.nan
    options = FrameExampleOptions(left_context=3, right_context=5, num_frames=2)
    for start in (7994, 8003):
        with pytest.raises(DataError, match="NaN"):
            building.build_examples(features, labels, options, keys="u", starts=[start])
    with pytest.raises(DataError, match="NaN"):
        next(building.build_frame_examples("u", features, labels, options))


def test_priors_never_hold_all_examples_of_an_utterance(tmp_path):
    file = long_config(tmp_path, 60, discriminative={"left-context": 40, "right-context": 40})
    catalog_of(file)
    options = load_config([file]).discriminative
    with contextlib.chdir(tmp_path / "out"):
        priors.run(options, 0)  # Loading the kernels is not to count.
        tracemalloc.start()
        try:
            priors.run(options, 0)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < (tmp_path / "out/degs/priors_egs.1.ark").stat().st_size / 2


def test_forced_cuts_survey_the_lattice_once(tmp_path):
    file = long_config(tmp_path, 40, discriminative={"max-length": 10})
    catalog_of(file)
    config = load_config([file])
    options = config.discriminative
    with (
        contextlib.chdir(tmp_path / "out"),
        mock.patch.object(Cutter, "choose", autospec=True, side_effect=Cutter.choose) as choose,
        mock.patch.object(
            Cutter, "uncertainty", autospec=True, side_effect=Cutter.uncertainty
        ) as survey,
    ):
        split.run(config.inputs, options.narrowed(SplitOptions), options, 1, 1)
    assert choose.call_count > 10
    assert survey.call_count == 1

"""Whatever is read from a shard is what was written for the catalog, or the file is named."""

import contextlib
import os

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.examples.discriminative.options import SplitOptions
from egsmith.io.sinks import Sink
from egsmith.products.discriminative import combine, split
from egsmith.shards.catalog import Catalog
from egsmith.shards.files import ShardReader, ShardWriter, data_path
from experiments import catalog_of, copy_demo, edit_features, load_config, write_config

ADVICE = "is damaged at byte .*; delete it and run again$"


def write_shard(folder, table, values):
    with Sink(data_path(folder, table, 1)) as sink:
        shard = ShardWriter(sink, 1, is_packed=table == "alignments")
        return [shard.write(value) for value in values]


def overwrite(path, offset, data):
    """As lost sectors do, it leaves the size and the times."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("table", ["features", "alignments"])
def test_every_changed_byte_is_noticed(tmp_path, table):
    rng = np.random.default_rng(0)
    values = [rng.bytes(size) for size in (1, 100, 30)]
    places = write_shard(tmp_path, table, values)
    path = data_path(tmp_path, table, 1)
    for offset, byte in enumerate(path.read_bytes()):
        overwrite(path, offset, bytes([byte ^ 1]))
        with (
            contextlib.closing(ShardReader(tmp_path)) as reader,
            pytest.raises(DataError, match=f"^{path}: {ADVICE}"),
        ):
            [reader.read(table, place) for place in places]
        overwrite(path, offset, bytes([byte]))
    with contextlib.closing(ShardReader(tmp_path)) as reader:
        assert [reader.read(table, place) for place in places] == values


@pytest.mark.parametrize("size", [500, 16_384, 16_385, 20_480, 50_001])
def test_a_part_is_right_or_refused(tmp_path, size):
    rng = np.random.default_rng(size)
    value = rng.bytes(size)
    _, place, _ = write_shard(tmp_path, "features", [b"before", value, b"after"])
    spans = [(0, size), (size - 1, size), *np.sort(rng.integers(size, size=(100, 2))).tolist()]
    with contextlib.closing(ShardReader(tmp_path)) as reader:
        for start, end in spans:
            assert reader.read_part("features", place, start, end) == value[start:end]
        overwrite(data_path(tmp_path, "features", 1), place.offset + size // 2, bytes(8))
        for start, end in spans:
            with contextlib.suppress(DataError):
                assert reader.read_part("features", place, start, end) == value[start:end]
        with pytest.raises(DataError, match=ADVICE):
            reader.read_part("features", place, size // 2, size // 2 + 1)


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_shard_of_any_table_says_whether_it_is_packed(tmp_path, is_packed):
    value = b"abc" * 20_000
    with Sink(data_path(tmp_path, "windows", 1)) as sink:
        place = ShardWriter(sink, 1, is_packed=is_packed).write(value)
    assert (place.size < len(value)) == is_packed
    with contextlib.closing(ShardReader(tmp_path)) as reader:
        assert reader.read("windows", place) == value
        assert reader.read_part("windows", place, 30_001, 30_005) == b"bcab"


def test_a_part_of_a_sound_shard_from_another_run_is_refused(tmp_path):
    (place,) = write_shard(tmp_path, "features", [b"a" * 50_000])
    write_shard(tmp_path, "features", [b"b" * 50_000])
    with (
        contextlib.closing(ShardReader(tmp_path)) as reader,
        pytest.raises(DataError, match="is from another run"),
    ):
        reader.read_part("features", place, 2000, 2010)


def test_the_shard_of_each_table_is_named_and_no_input_is_blamed(tmp_path):
    inputs = {"model": "exp/tri_ali/final.mdl", "online-ivectors": "exp/ivectors"}
    catalog, _ = catalog_of(write_config(tmp_path, inputs, frames={}), "egs")
    tables = ["features", *catalog.plan.tables]
    assert sorted(tables) == ["alignments", "cmvn", "features", "ivectors", "transforms"]
    for table in tables:
        path = tmp_path / f"out/work/shards/{table}.1.data"
        sound = path.read_bytes()
        overwrite(path, catalog.utterances[table]["offset"][0] + 40, bytes(16))
        with (
            Catalog(tmp_path / "out/work/egs") as damaged,
            pytest.raises(DataError, match=f"^{path}: {ADVICE}"),
        ):
            _ = damaged.network_input(0), damaged.labels(0)
        path.write_bytes(sound)
    path.unlink()
    with pytest.raises(DataError, match=f"^{path}: is missing; run again"):
        catalog.stored(table, 0)


def test_damaged_lattices_and_pieces_stop_their_steps(tmp_path):
    file = write_config(tmp_path, discriminative={})
    catalog_of(file)
    config, work = load_config([file]), tmp_path / "out/work"
    options = config.discriminative
    with contextlib.chdir(tmp_path / "out"):
        split.run(config.inputs, options.narrowed(SplitOptions), options, 1, 1)
        combine.place_pieces(options.samples_per_iter, 0, 1, 1)
        # The costs of the first piece, which decodes with any.
        overwrite(work / "degs/pieces.1.data", 48, b"\0\0\x80\x3f")
        with pytest.raises(DataError, match=f"^{work}/degs/pieces.1.data: {ADVICE}"):
            combine.write_archives(config.inputs, options.combine, options, options, 1, 1)
        overwrite(work / "shards/lattices.1.data", 100, bytes(16))
        with pytest.raises(DataError, match=f"^{work}/shards/lattices.1.data: {ADVICE}"):
            split.run(config.inputs, options.narrowed(SplitOptions), options, 1, 1)


def test_a_catalog_refuses_other_features_of_the_same_sizes(tmp_path):
    config = write_config(tmp_path, {"root": copy_demo(tmp_path)}, frames={})
    edit_features(tmp_path, lambda records: [(k, m.decompress()) for k, m in records])
    earlier, _ = catalog_of(config, "egs")
    edit_features(tmp_path, lambda records: [(k, m + 1) for k, m in records])
    later, _ = catalog_of(config, "egs")
    places = [each.utterances["features"][["offset", "size"]] for each in (earlier, later)]
    assert np.array_equal(*places)
    with pytest.raises(DataError, match=r"features\.1\.data: .* is from another run"):
        earlier.features(0)

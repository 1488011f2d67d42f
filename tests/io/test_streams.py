import dataclasses
from collections import Counter
from contextlib import ExitStack

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.io.blocks import RecordBlock, make_record, read_blocks
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.options import CopyOptions, ShuffleOptions, SubsetOptions
from egsmith.io.streams import deal, resampled, shuffled, subset
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table

pytestmark = pytest.mark.kernels


def blocks(count, size, width=7):
    records = [make_record(str(i), INT_VECTOR.encode([i] * (i % width))) for i in range(count)]
    return [RecordBlock.join(records[first : first + size]) for first in range(0, count, size)]


def numbers(output):
    items = [(int(key), INT_VECTOR.decode(data)) for block in output for key, data in block.items()]
    assert all((values == key).all() for key, values in items)
    return [key for key, _ in items]


@pytest.mark.parametrize(
    ("move", "options", "count"),
    [
        (shuffled, ShuffleOptions(), 3000),
        (shuffled, ShuffleOptions(buffer_size=50), 3000),
        (subset, SubsetOptions(n=40), 40),
        (subset, SubsetOptions(n=0), 0),
        (subset, SubsetOptions(n=5000), 3000),
    ],
)
def test_results_do_not_depend_on_blocks(move, options, count):
    results = [numbers(move(blocks(3000, size, 400), options)) for size in (7, 333, 3000)]
    assert results[0] == results[1] == results[2]
    assert len(results[0]) == len(set(results[0])) == count
    assert count == 0 or results[0] != sorted(results[0])


def test_a_buffer_limits_how_early_a_record_comes():
    order = np.array(numbers(shuffled(blocks(500, 64), ShuffleOptions(buffer_size=20))))
    assert (order < np.arange(500) + 20).all()


def test_subsets_are_uniform_and_can_keep_their_order():
    source, seen = blocks(20, 6), Counter()
    for seed in range(1000):
        kept = numbers(subset(source, SubsetOptions(n=5, srand=seed, randomize_order=False)))
        assert kept == sorted(kept)
        seen.update(kept)
    assert all(abs(seen[i] - 250) < 55 for i in range(20))


@pytest.mark.parametrize("proportion", [0.3, 2.5])
def test_keep_proportion(proportion):
    kept = numbers(resampled(blocks(2000, 300), CopyOptions(keep_proportion=proportion)))
    assert abs(len(kept) - 2000 * proportion) < 90
    assert max(Counter(kept).values()) == int(proportion) + 1


@pytest.mark.parametrize("random", [False, True])
def test_distribution(tmp_path, random):
    paths = [tmp_path / name for name in "abc"]
    with ExitStack() as stack:
        writers = [stack.enter_context(TableWriter(path, INT_VECTOR)) for path in paths]
        assert deal(blocks(300, 7), writers, CopyOptions(random=random)) == 300
    found = [[int(key) for key, _ in read_table(f"ark:{path}", INT_VECTOR)] for path in paths]
    assert sorted(key for keys in found for key in keys) == list(range(300))
    assert (found[1] == list(range(1, 300, 3))) != random
    assert min(map(len, found)) > 70


def test_a_pipe_gives_large_blocks_and_a_permissive_one_all_before_its_failure(tmp_path):
    (block,) = blocks(3000, 3000, 400)
    (tmp_path / "ark").write_bytes(block.data)
    places = {key: number for number, (key, _) in enumerate(block.items())}

    def scan(buffer, position):
        key = buffer[position : position + 9].partition(b" ")
        first = places[key[0].decode()] if key[1] else len(block)
        found = block.bounds[first:] - block.bounds[first] + position
        return found[found <= len(buffer)]

    codec = dataclasses.replace(INT_VECTOR, scan=scan)
    found = list(read_blocks("ark:cat ark|", codec, root=tmp_path))
    assert numbers(found) == list(range(3000))
    # A pipe holds 64 KiB, so there would be some 50 blocks and a record between each two.
    assert len(found) < 20
    failing = "cat ark; false|"
    assert numbers(read_blocks(f"ark,p:{failing}", codec, root=tmp_path)) == list(range(3000))
    with pytest.raises(DataError, match="the command failed with status 1"):
        list(read_blocks(f"ark:{failing}", codec, root=tmp_path))

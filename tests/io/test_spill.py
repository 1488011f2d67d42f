import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.io.blocks import RecordBlock
from egsmith.io.spill import Archives, SpillWriter, read_spilled

PLACES = np.random.default_rng(0).permutation(500)
ARCHIVES = Archives(500, 7)


def record(place):
    return b"%d %s" % (place, b"x" * (place % 9))


def spill(folder, jobs, run_bytes):
    paths = [folder / f"{job}.data" for job in range(jobs)]
    for path, share in zip(paths, np.array_split(PLACES, jobs), strict=True):
        with SpillWriter(path, ARCHIVES, run_bytes) as writer:
            for places in np.array_split(share, 20):
                writer.add(RecordBlock.join(list(map(record, places))), places)
    return paths


@pytest.mark.parametrize(("jobs", "run_bytes"), [(1, 10**6), (3, 300), (40, 1)])
def test_each_record_reaches_its_place(tmp_path, jobs, run_bytes):
    paths = spill(tmp_path, jobs, run_bytes)
    archives = [list(read_spilled(paths, ARCHIVES, number)) for number in range(7)]
    assert {sum(map(len, blocks)) for blocks in archives} == {71, 72}
    data = b"".join(block.data.tobytes() for blocks in archives for block in blocks)
    assert data == b"".join(map(record, range(500)))


def test_missing_records_are_noticed(tmp_path):
    paths = spill(tmp_path, 2, 10**6)
    with pytest.raises(DataError, match="of 71 examples"):
        list(read_spilled(paths[:1], ARCHIVES, 0))
    paths[1].write_bytes(paths[1].read_bytes()[:-1])
    with pytest.raises(DataError, match="damaged"):
        list(read_spilled(paths, ARCHIVES, 6))


@pytest.mark.parametrize("count", [1, 7, 32, 33, 500])
def test_the_parts_of_archives_end_where_the_archives_do(count):
    archives = Archives(500, count)
    parts = archives.parts()
    assert (parts.of(PLACES) // (parts.count // count) == archives.of(PLACES)).all()


def test_places_past_2_to_the_31():
    archives = Archives(36 * 10**8, 9001)
    last = archives.start(9000)
    assert archives.of(np.array([0, last - 1, last, 36 * 10**8 - 1])).tolist() == [
        0,
        8999,
        9000,
        9000,
    ]


def test_every_changed_byte_is_noticed(tmp_path):
    archives, path = Archives(6, 2), tmp_path / "spill.data"
    with SpillWriter(path, archives, 10) as writer:
        for places in np.array([[4, 0, 2], [5, 1, 3]]):
            writer.add(RecordBlock.join(list(map(record, places))), places)
    sound = path.read_bytes()
    for offset, byte in enumerate(sound):
        path.write_bytes(sound[:offset] + bytes([byte ^ 1]) + sound[offset + 1 :])
        with pytest.raises(DataError, match=f"^{path}: is damaged.*delete it and run again"):
            [list(read_spilled([path], archives, number)) for number in range(2)]


def test_dropped_records_leave_no_gap(tmp_path):
    kept, dropped = PLACES[PLACES % 3 > 0], PLACES[PLACES % 3 == 0]
    with SpillWriter(tmp_path / "spill.data", ARCHIVES, 300) as writer:
        for places, others in zip(np.array_split(kept, 9), np.array_split(dropped, 9), strict=True):
            writer.drop(others)
            writer.add(RecordBlock.join(list(map(record, places))), places)
    blocks = [b for n in range(7) for b in read_spilled([tmp_path / "spill.data"], ARCHIVES, n)]
    assert sum(map(len, blocks)) == len(kept)
    assert b"".join(block.data.tobytes() for block in blocks) == b"".join(map(record, sorted(kept)))

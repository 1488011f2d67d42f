import gzip
import struct

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE, LATTICE
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.lattice.determinization import determinize
from egsmith.lattice.expansion import expand
from egsmith.lattice.frames import to_compact
from random_lattices import paths, random_lattice, tied_model
from support import DEMO, assert_survives_damage

pytestmark = pytest.mark.kernels

CODECS = {"true": COMPACT_LATTICE, "false": LATTICE}


def samples():
    rng = np.random.default_rng(0)
    return {f"u{i}": random_lattice(rng, tied_model(), 1 + i % 9)[0] for i in range(40)}


def write(specifier, codec, lattices):
    with TableWriter(specifier, codec) as table:
        for key, lattice in lattices:
            table.write(key, lattice)


@pytest.mark.parametrize("compact", CODECS)
@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_kaldis_bytes_survive(kaldi, tmp_path, form, compact):
    data = gzip.decompress((DEMO / "exp/denlats/lat.1.gz").read_bytes()) + b"empty \n\n"
    kaldi(f"lattice-copy --write-compact={compact} ark:- {form}:{tmp_path}/a", input=data)
    codec = CODECS[compact]
    write(f"{form}:{tmp_path}/b", codec, read_table(f"ark:cat {tmp_path}/a |", codec))
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("compact", CODECS)
def test_text_and_unfolding_are_kaldis(kaldi, tmp_path, compact):
    write(tmp_path / "a", COMPACT_LATTICE, samples().items())
    write(f"ark,t:{tmp_path}/b", CODECS[compact], samples().items())
    theirs = kaldi(f"lattice-copy --write-compact={compact} ark:{tmp_path}/a ark,t:-").stdout
    assert (tmp_path / "b").read_bytes() == theirs


def test_kaldi_reads_our_non_compact_form(kaldi, tmp_path):
    write(tmp_path / "a", LATTICE, samples().items())
    theirs = dict(
        read_table(f"ark:lattice-copy --write-compact=false ark:{tmp_path}/a ark:- |", LATTICE)
    )
    assert theirs == dict(read_table(f"ark:{tmp_path}/a", LATTICE))


@pytest.mark.parametrize("binary", [True, False])
def test_either_codec_reads_either_kind(binary):
    for lattice in samples().values():
        assert COMPACT_LATTICE.decode(COMPACT_LATTICE.encode(lattice)) == lattice
        for writer, reader in ((LATTICE, COMPACT_LATTICE), (COMPACT_LATTICE, LATTICE)):
            found, expected = (
                paths(reader.decode(writer.encode(lattice, binary=binary))),
                paths(lattice),
            )
            assert [path[0] for path in found] == [path[0] for path in expected]
            costs = [[path[1:] for path in each] for each in (found, expected)]
            np.testing.assert_allclose(*costs, atol=1e-3)


def test_double_precision_is_read():
    header = struct.pack("<i6si8siiQqqq", 6, b"vector", 8, b"lattice8", 2, 0, 3, 0, 2, 0)
    body = struct.pack("<ddqiiddiddq", np.inf, np.inf, 1, 7, 9, 1.5, -2.0, 1, 0.25, 0.0, 0)
    lattice = LATTICE.decode(b"\xd6\xfd\xb2\x7e" + header + body)
    assert lattice.to_arcs() == [(0, 1, 9, 1.5, -2.0, [7]), (1, FINAL, 0, 0.25, 0.0, [])]


def test_untidy_text_with_huge_state_numbers():
    lattice = LATTICE.decode(b" \r\n2000000000  5 3 1,2,4_4\r\n5\t")
    assert paths(lattice) == [((4, 4), 1.0, 2.0)]
    assert lattice.num_states == 2


def test_a_huge_state_count_is_refused():
    data = bytearray(COMPACT_LATTICE.encode(samples()["u3"]))
    data[58:66] = struct.pack("<q", 2**30)
    with pytest.raises(DataError, match=r"limits|truncated"):
        COMPACT_LATTICE.decode(bytes(data))


def test_arrays_that_do_not_match_are_refused():
    with pytest.raises(DataError, match="do not match"):
        Lattice(2, 0, [[0, 2, 0, 1]], [[0, 0]], [1])
    with pytest.raises(DataError, match="do not match"):
        Lattice(2, 0, [[0, 1, 0, 2]], [[0, 0]], [1])


@pytest.mark.parametrize("codec", CODECS.values())
def test_damage(codec):
    def use(lattice):
        whole = expand(lattice, tied_model())
        to_compact(determinize(whole) or whole)

    assert_survives_damage(codec, samples()["u7"], use)

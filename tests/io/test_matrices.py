import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.io import matrices
from egsmith.io.compression import Compression, compress
from egsmith.io.matrices import MATRIX, STORED_MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from support import assert_survives_damage

pytestmark = pytest.mark.kernels

RNG = np.random.default_rng(0)
SAMPLES = {
    "MATRIX": RNG.normal(size=(5, 3)).astype(np.float32),
    "DOUBLE_MATRIX": RNG.normal(size=(2, 4)),
    "VECTOR": RNG.normal(size=7).astype(np.float32),
    "DOUBLE_VECTOR": RNG.normal(size=7),
    "INT_VECTOR": np.array([3, -1, 2**31 - 1, 0], np.int32),
}


def write_awkward_matrices(path):
    rng = np.random.default_rng(1)
    with TableWriter(path, MATRIX) as table:
        for rows in [*range(1, 20), 31, 32, 33, 257, 1500]:
            normal = rng.normal(size=(rows, int(rng.integers(1, 45))))
            kinds = [normal, normal * 300, normal.round(), normal * 0 + 2.5, normal * 1e-3 + 1e3]
            for number, matrix in enumerate([*kinds, normal * np.arange(normal.shape[1])]):
                table.write(f"m{rows}-{number}", matrix)


@pytest.mark.parametrize("method", Compression)
def test_compression_is_kaldis_in_both_directions(kaldi, tmp_path, method):
    write_awkward_matrices(tmp_path / "plain.ark")
    kaldi(
        f"copy-feats --compress --compression-method={method:d} ark:plain.ark ark:packed.ark &&"
        "copy-feats ark:packed.ark ark:unpacked.ark",
        cwd=tmp_path,
    )
    tables = (
        read_table(f"ark:{tmp_path}/{name}.ark", STORED_MATRIX)
        for name in ("plain", "packed", "unpacked")
    )
    for (key, plain), (_, packed), (_, unpacked) in zip(*tables, strict=True):
        assert compress(plain, method) == packed, key
        assert packed.decompress().tobytes() == unpacked.tobytes(), key


@pytest.mark.parametrize(
    ("name", "program"),
    [("MATRIX", "copy-feats"), ("VECTOR", "copy-vector"), ("INT_VECTOR", "copy-int-vector")],
)
def test_both_forms_are_kaldis(kaldi, name, program):
    codec = getattr(matrices, name)
    binary, text = (b"k " + codec.encode(SAMPLES[name], binary=form) for form in (True, False))
    assert kaldi(f"{program} ark:- ark:-", input=binary).stdout == binary
    assert kaldi(f"{program} ark:- ark,t:-", input=binary).stdout == text


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("binary", [True, False])
def test_round_trip(name, binary):
    codec, sample = getattr(matrices, name), SAMPLES[name]
    decoded = codec.decode(codec.encode(sample, binary=binary))
    assert decoded.dtype == sample.dtype
    np.testing.assert_allclose(decoded, sample, rtol=0 if binary else 1e-6)
    assert codec.decode(codec.encode(sample[:0], binary=binary)).size == 0


@pytest.mark.parametrize("name", SAMPLES)
def test_damage(name):
    assert_survives_damage(getattr(matrices, name), SAMPLES[name])


@pytest.mark.parametrize("method", [2, 3, 5])
def test_damage_to_compressed_matrices(method):
    packed = compress(SAMPLES["MATRIX"], Compression(method))
    assert_survives_damage(STORED_MATRIX, packed, matrices.dense)


def test_empty_compressed_matrix_with_and_without_stray_bytes(tmp_path):
    ours = STORED_MATRIX.encode(compress(np.zeros((0, 0))))
    assert ours == b"\0BCM " + bytes(16)
    (tmp_path / "a").write_bytes(b"a " + ours + bytes(4) + b"b " + ours)
    assert [m.shape for _, m in read_table(f"ark:{tmp_path}/a", MATRIX)] == [(0, 0)] * 2


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_cannot_be_compressed(bad):
    matrix = np.ones((12, 3), np.float32)
    matrix[4, 1] = bad
    with pytest.raises(DataError, match="NaN or infinite"):
        compress(matrix)


@pytest.mark.parametrize("form", ["ark:{}", "ark:cat {} |"])
@pytest.mark.parametrize("rows", [2**14, 2**30])
def test_huge_size_field_allocates_nothing(tmp_path, form, rows):
    size = b"\4" + rows.to_bytes(4, "little")
    (tmp_path / "a").write_bytes(b"k \0BFM " + size + size + bytes(100))
    tracemalloc.start()
    with pytest.raises(DataError, match=r"truncated|limits"):
        list(read_table(form.format(tmp_path / "a"), MATRIX))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_a_pickle_is_refused_unopened(tmp_path):
    payload = f"cos\nmkdir\n(V{tmp_path}/unpickled\ntR.".encode()
    for record in (b"PKL" + payload, b"\0BPKL" + payload):
        with pytest.raises(DataError, match="expected"):
            MATRIX.decode(record)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.slow
def test_reading_works_with_assertions_off():
    code = "from egsmith.io.matrices import MATRIX as M; print(M.decode(M.encode([[1, 2]])))"
    assert subprocess.check_output([sys.executable, "-O", "-c", code]) == b"[[1. 2.]]\n"

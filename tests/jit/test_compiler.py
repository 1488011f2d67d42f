"""What the compiler leaves out, and that a signature survives as text."""

from typing import NamedTuple

import numba
import numpy as np
import pytest

from egsmith.jit import inline_kernel, kernel, signatures
from egsmith.jit.buffers import as_array


class Pair(NamedTuple):
    values: np.ndarray
    count: int


@inline_kernel
def shifted(value, by):
    print(value)
    return value + by + np.zeros(2, np.int16)[0]


@kernel
def total(value):
    return shifted(value, 1) + shifted(value, 2) + shifted(value, value)


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def test_a_helper_is_compiled_once_and_never_to_machine_code(capsys):
    assert total(10) == 43
    # Printing needs the helper's environment.
    assert capsys.readouterr().out == "10\n" * 3
    (compiled,) = shifted._target().overloads.values()
    assert compiled.library._compiled_object is None
    # Other users of Numba get its own compiler, and can call what it compiled for a kernel.
    other = numba.njit(lambda: np.zeros(2, np.int16)[1])
    assert other() == 0
    assert type(other.overloads[()].library) is numba.core.codegen.JITCodeLibrary


def test_a_signature_is_read_as_it_was_written():
    matrix = np.zeros((3, 4), np.float32)
    values = (1, True, np.uint64(1), None, matrix, matrix.T, matrix[:, ::2], as_array(b"a"))
    values += ((), (1, 2), (1, 2.0), Pair(np.zeros(1, bool), 1), Pair(1, 1))
    values += tuple(np.zeros(1, np.dtype("u1, i8, 2f4", align=each)) for each in (True, False))
    kinds = (*map(numba.typeof, values), numba.types.Omitted(0.5))
    assert signatures.parse(signatures.describe(f"{__name__}:total", kinds)) == (total, kinds)

"""Uncompressed binary matrices and vectors. The only module that uses kaldiio.

kaldiio unpickles some records and overlooks truncation, so it sees only bytes whose type and
length have been checked. To replace it, rewrite these two functions.
"""

import io

import numpy as np
from kaldiio import matio

from egsmith.arrays import Floats


def decode_plain(checked: bytes, dtype: type[np.floating], shape: tuple[int, ...]) -> Floats:
    """Decode a whole `FM`, `DM`, `FV` or `DV` object of known type and shape."""
    if __debug__:
        array = matio.read_matrix_or_vector(io.BytesIO(b"\0B" + checked))
    else:
        # kaldiio reads inside assert statements, which `python -O` removes.
        array = np.frombuffer(checked, dtype, offset=3 + 5 * len(shape)).reshape(shape)
    return np.array(array)


def encode_plain(array: Floats) -> memoryview:
    """Encode a float32 or float64 matrix or vector, without the binary mark."""
    stream = io.BytesIO()
    matio.write_array(stream, array)
    return memoryview(stream.getvalue())[2:]

"""Phones with their lengths in frames, as `ali-to-phones --write-lengths=true` writes them."""

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError
from egsmith.io.codec import Codec
from egsmith.io.contents import SIZED_INTS, Content
from egsmith.io.reader import Reader, parse_ints, quoted
from egsmith.io.writer import Writer


def read_phone_lengths(reader: Reader) -> Int32s:
    """(phones, 2): each phone and its frames."""
    if not reader.binary:
        return _parse_text(reader.line())
    count = reader.count("phones", 2 * SIZED_INTS.itemsize)
    numbers = reader.array(SIZED_INTS, 2 * count)
    if (numbers["size"] != 4).any():
        raise DataError("corrupt: expected phones and their lengths as 4-byte integers")
    reader.refuse_more_numbers()
    return np.array(numbers["value"], np.int32).reshape(-1, 2)


def _parse_text(line: bytes) -> Int32s:
    words: list[bytes] = []
    for pair in line.split(b";") if line.strip() else []:
        fields = pair.split()
        if len(fields) != 2:
            raise DataError(f"expected PHONE LENGTH ; ..., but found {quoted(line.strip())}")
        words += fields
    return parse_ints(words).reshape(-1, 2)


def write_phone_lengths(writer: Writer, pairs: Int32s) -> None:
    if not writer.binary:
        writer.raw(b"; ".join(b"%d %d " % tuple(pair) for pair in pairs.tolist())).newline()
        return
    numbers = np.empty(pairs.size, SIZED_INTS)
    numbers["size"], numbers["value"] = 4, pairs.ravel()
    writer.int32(len(pairs)).raw(numbers.tobytes())


PHONE_LENGTHS: Codec[Int32s] = Codec(read_phone_lengths, write_phone_lengths, content=Content.PAIRS)

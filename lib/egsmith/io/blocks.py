"""Many binary archive records in one array, for steps that move records without decoding them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from zlib_ng.zlib_ng import crc32

from egsmith.arrays import Bytes, Int64s
from egsmith.errors import DataError, located
from egsmith.io.codec import Codec, as_stored
from egsmith.io.reader import MAX_TOKEN_BYTES, is_word, too_long
from egsmith.io.specifiers import parse_specifier
from egsmith.io.tables import ArchiveCursor, read_table
from egsmith.io.text import decode_text, encode_text

T = TypeVar("T")

_BLOCK_BYTES = 1 << 20
_KEY = re.compile(rb"[^ ]*")


@dataclass(frozen=True)
class RecordBlock:
    """Record i, which is a key, a space and a binary value, is `data[bounds[i]:bounds[i + 1]]`.

    `bounds` starts at 0 and ends at `len(data)`.
    """

    data: Bytes
    bounds: Int64s

    @classmethod
    def join(cls, records: Sequence[bytes]) -> "RecordBlock":
        bounds = np.zeros(len(records) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, records), np.int64, len(records)), out=bounds[1:])
        return cls(np.frombuffer(b"".join(records), np.uint8), bounds)

    @classmethod
    def concatenate(cls, blocks: Sequence["RecordBlock"]) -> "RecordBlock":
        if len(blocks) < 2:
            return blocks[0] if blocks else cls.join([])
        starts = np.cumsum([0, *(len(block.data) for block in blocks[:-1])])
        ends = np.concatenate([block.bounds[1:] for block in blocks])
        ends += np.repeat(starts, [len(block) for block in blocks])
        return cls(np.concatenate([block.data for block in blocks]), np.append(0, ends))

    def copy_into(self, buffer: bytearray, start: int) -> None:
        """Overwrite from `start` on, and lengthen `buffer` only by what does not fit."""
        fitting = min(len(self.data), len(buffer) - start)
        memoryview(buffer)[start : start + fitting] = self.data[:fitting].data
        buffer += self.data[fitting:].data

    def checksums(self) -> list[int]:
        """The CRC-32 of each record."""
        data = self.data.data
        return [crc32(data[start:end]) for start, end in pairwise(self.bounds.tolist())]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def keys(self) -> list[str]:
        data, starts = self.data.data, self.bounds[:-1].tolist()
        return [decode_text(_KEY.match(data, start)[0]) for start in starts]  # type: ignore[index]

    def items(self) -> Iterator[tuple[str, bytes]]:
        """Each key with its encoded value."""
        data, bounds = self.data.tobytes(), self.bounds.tolist()
        for start, end in pairwise(bounds):
            key, _, value = data[start:end].partition(b" ")
            yield decode_text(key), value


def make_record(key: str, encoded: bytes) -> bytes:
    """A whole archive record, from a key and what `Codec.encode` gave."""
    raw_key = encode_text(key)
    if len(raw_key) > MAX_TOKEN_BYTES:
        raise too_long(f"the key {key[:40]}...", MAX_TOKEN_BYTES)
    if not is_word(raw_key):
        raise DataError(f"the key {key[:80]!r} is empty or has white space or control characters")
    return b"%s %s" % (raw_key, encoded)


def read_blocks(
    specifier: str, codec: Codec[Any], *, root: Path | None = None
) -> Iterator[RecordBlock]:
    """Yield a table as blocks of checked binary records. Binary input keeps its bytes."""
    parsed = parse_specifier(specifier)
    verbatim = as_stored(codec)
    if parsed.archive is None or codec.scan is None:
        records = read_table(specifier, verbatim, root=root)
        yield from _in_blocks(make_record(key, data) for key, (_, data) in records)
        return
    with ArchiveCursor(parsed.archive, verbatim, root, permissive=parsed.permissive) as cursor:
        reader = cursor.reader
        # The first record, and then each that a scan stops at: long, text, or faulty.
        while (record := cursor.next()) is not None:
            yield RecordBlock.join([make_record(record[0], record[1][1])])
            while True:
                with located(cursor.source.name):
                    # A pipe gives a few records at a time, and each block has a cost of its own.
                    # A permissive table must not lose the records before a failure, so cannot wait.
                    if not parsed.permissive:
                        reader.fill(_BLOCK_BYTES // 2)
                    bounds = codec.scan(reader.buffer, reader.position)
                if len(bounds) == 1:
                    break
                start, reader.position = reader.position, int(bounds[-1])
                last = _KEY.match(reader.buffer, int(bounds[-2]))[0]  # type: ignore[index]
                cursor.last_key = decode_text(last)
                data = np.frombuffer(reader.buffer, np.uint8)[start : reader.position]
                yield RecordBlock(data, bounds - start)


def joined(blocks: Iterable[RecordBlock], least_bytes: int) -> Iterator[RecordBlock]:
    """The same records in larger blocks, for work that has a high cost for each block."""
    return map(RecordBlock.concatenate, grouped(blocks, lambda block: len(block.data), least_bytes))


def grouped(items: Iterable[T], size_of: Callable[[T], int], least: int) -> Iterator[list[T]]:
    """Runs of items, each ended by the one that brings its size to `least`, and then the rest."""
    pending: list[T] = []
    size = 0
    for item in items:
        pending.append(item)
        size += size_of(item)
        if size >= least:
            yield pending
            pending, size = [], 0
    if pending:
        yield pending


def _in_blocks(records: Iterable[bytes]) -> Iterator[RecordBlock]:
    return map(RecordBlock.join, grouped(records, len, _BLOCK_BYTES))

"""Whether a value starts where `FILE:OFFSET` points."""

import re

from egsmith.errors import DataError
from egsmith.io.reader import MAX_TOKEN_BYTES, Reader
from egsmith.io.signatures import FST_MAGIC, is_text, signed_format

_HEAD_BYTES = 64
_OPENING = re.compile(rb"\s*(\[|<\w|rows=)")
_AFTER_KEY = re.compile(rb"\S+[ \t]")


def check_offset(reader: Reader) -> None:
    """Refuse a position inside a value or a key, where text might parse as a shorter value."""
    offset = reader.tell()
    if offset and not _starts_value(reader, offset):
        raise DataError("no value starts at this offset; the index may be older than the archive")


def _starts_value(reader: Reader, offset: int) -> bool:
    if reader.peek(len(FST_MAGIC)).startswith((b"\0B", FST_MAGIC)):
        return True
    head = reader.peek(_HEAD_BYTES)
    if not head:
        return False
    if not is_text(head):
        return bool(head.strip(b"\0") and signed_format(head))
    source = reader.source
    if source is None or source.size is None:
        return True
    count = min(offset, MAX_TOKEN_BYTES + 2)
    line = source.read_at(offset - count, count).rpartition(b"\n")[2]
    if _OPENING.match(head):
        # Each frame of posteriors opens with a bracket, as a whole value does.
        return not line.rstrip().endswith(b" ]")
    return bool(_AFTER_KEY.fullmatch(line))

"""Telling a value's type from its bytes, none of which are consumed."""

import re
from collections.abc import Sequence

from egsmith.inspection.value_types import PLAIN_TYPES, ValueType
from egsmith.io.contents import HEAD_BYTES, Content, first_token, recognise
from egsmith.io.formats import Format
from egsmith.io.reader import Reader


def find_format(head: bytes, formats: Sequence[Format]) -> Format | None:
    token = first_token(head)
    return next(
        (format for format in formats if token in (format.token, *format.related_tokens)), None
    )


def recognise_value(reader: Reader, formats: Sequence[Format]) -> ValueType | Content | None:
    """A type that inspect reads, or else one that it can only name."""
    head = reader.peek(HEAD_BYTES)
    if format := find_format(head, formats):
        found: ValueType = format.value_type(first_token(head))
        return found
    content = recognise(reader.peek) or _guess_damaged(head)
    return content and PLAIN_TYPES.get(content, content)


def _guess_damaged(head: bytes) -> Content | None:
    """The type that a value starts like, though it does not go on like one."""
    if numbers := re.match(rb"\0B\x04(...\0)((?:\x04....)+)", head, re.DOTALL):
        # An alignment has as many numbers as its count says, and posteriors have more.
        is_longer = len(numbers[2]) // 5 > int.from_bytes(numbers[1], "little")
        has_weight = any(numbers[2][4::5])
        return Content.POSTERIORS if is_longer or has_weight else Content.INTEGERS
    if bracketed := re.match(rb"\s*\[(\s*)[-+.\d]", head):
        if re.search(rb"\] +\[", head):
            return Content.POSTERIORS
        return Content.MATRIX if b"\n" in bracketed[1] else Content.VECTOR
    return None

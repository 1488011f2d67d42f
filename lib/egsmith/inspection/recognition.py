"""Telling a value's kind from its bytes, none of which are consumed."""

import re

from egsmith.inspection import kinds
from egsmith.inspection.kinds import Kind
from egsmith.io.contents import HEAD_BYTES, Content, recognise
from egsmith.io.reader import Reader

_KINDS = {
    Content.MATRIX: kinds.MATRICES,
    Content.SPARSE_MATRIX: kinds.SPARSE_MATRICES,
    Content.VECTOR: kinds.VECTORS,
    Content.INTEGERS: kinds.INTEGER_VECTORS,
    Content.POSTERIORS: kinds.POSTERIORS,
    Content.LATTICE: kinds.LATTICES,
    Content.COMPACT_LATTICE: kinds.COMPACT_LATTICES,
    Content.NNET2_EXAMPLE: kinds.NNET2_EXAMPLES,
    Content.NNET3_EXAMPLE: kinds.NNET3_EXAMPLES,
    Content.DISCRIMINATIVE_EXAMPLE: kinds.DISCRIMINATIVE_EXAMPLES,
}


def recognise_value(reader: Reader) -> Kind | Content | None:
    """A kind that inspect reads, or else one that it can only name."""
    content = recognise(reader.peek)
    if content is None:
        return _guess_damaged(reader.peek(HEAD_BYTES))
    return _KINDS.get(content, content)


def _guess_damaged(head: bytes) -> Kind | None:
    """The kind that a value starts like, though it does not go on like one."""
    if numbers := re.match(rb"\0B\x04(...\0)((?:\x04....)+)", head, re.DOTALL):
        # An alignment has as many numbers as its count says, and posteriors have more.
        is_longer = len(numbers[2]) // 5 > int.from_bytes(numbers[1], "little")
        has_weight = any(numbers[2][4::5])
        return kinds.POSTERIORS if is_longer or has_weight else kinds.INTEGER_VECTORS
    if bracketed := re.match(rb"\s*\[(\s*)[-+.\d]", head):
        if re.search(rb"\] +\[", head):
            return kinds.POSTERIORS
        return kinds.MATRICES if b"\n" in bracketed[1] else kinds.VECTORS
    return None

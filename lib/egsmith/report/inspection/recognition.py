"""Telling a value's kind from its bytes, none of which are consumed."""

import re

from egsmith.io.reader import Reader
from egsmith.lattice.binary import MAGIC
from egsmith.report.inspection import kinds
from egsmith.report.inspection.foreign import is_text
from egsmith.report.inspection.kinds import Kind

HEAD_BYTES = 1 << 16

_MOST_FRAMES = 1 << 24
_BY_TOKEN = {
    **dict.fromkeys([b"FM", b"DM", b"CM", b"CM2", b"CM3"], kinds.MATRICES),
    **dict.fromkeys([b"FV", b"DV"], kinds.VECTORS),
    b"SM": kinds.SPARSE_MATRICES,
    b"<NnetExample>": kinds.NNET2_EXAMPLES,
    b"<Nnet3Eg>": kinds.NNET3_EXAMPLES,
    b"<DiscriminativeNnetExample>": kinds.DISCRIMINATIVE_EXAMPLES,
}
# Values that could be of several kinds, each with the key that follows it.
_EMPTY_BINARY = re.compile(rb"(?:\0B\x04\0\0\0\0[^\0- ]+ )*")
_EMPTY_TEXT = re.compile(rb"(?:[ \t\r]*\n[^\0- ]*[^\0- \d][^\0- ]*[ \t])*")
_NUMBER = rb"[-+]?(?:\d|\.\d|(?i:inf|nan))"


def recognise_value(reader: Reader) -> Kind | None:
    head = reader.peek(HEAD_BYTES)
    if head.startswith(MAGIC):
        if head[18:].startswith(b"compactlattice"):
            return kinds.COMPACT_LATTICES
        return kinds.LATTICES if head[18:].startswith(b"lattice") else None
    if head.startswith(b"\0B\x04"):
        return _recognise_numbers(reader, _skipped(_EMPTY_BINARY, head))
    if head.startswith(b"\0B"):
        return _BY_TOKEN.get(head[2:40].partition(b" ")[0])
    return _recognise_text(head) if is_text(head.partition(b"\n")[0]) else None


def _recognise_numbers(reader: Reader, start: int) -> Kind | None:
    """Alignments and posteriors are both a count and then five-byte numbers.

    An alignment has as many as the count says, and posteriors have more.
    """
    count = int.from_bytes(reader.peek(start + 7)[start + 3 :], "little")
    if count > _MOST_FRAMES:
        return None
    sizes = reader.peek(start + 8 + 5 * count)[start + 7 :: 5]
    if count and sizes[:1] not in (b"\x04", b""):
        return None
    is_longer = len(sizes) > count and sizes[count] in b"\x04\x08"
    return kinds.POSTERIORS if is_longer or b"\x08" in sizes[:count] else kinds.INTEGER_VECTORS


def _recognise_text(head: bytes) -> Kind | None:
    first = (head.split(None, 1) or [b""])[0]
    if first.startswith(b"<"):
        return _BY_TOKEN.get(first)
    if first.startswith(b"rows="):
        return kinds.SPARSE_MATRICES
    if re.match(rb"[ \t\r]*\n(\r?\n|\d+[ \t]*[\t\n]|\d+ \d+ \d+ \S*,)", head):
        return _recognise_text_lattice(head)
    head = head[_skipped(_EMPTY_TEXT, head) :]
    if re.match(rb"\s*\[\s*(\]|%b)" % _NUMBER, head):
        if re.search(rb"\] +\[", head) or re.match(rb"\[ \d+ \S+ (\d+ \S+ )*\] \r?\n", head):
            return kinds.POSTERIORS
        return kinds.MATRICES if re.search(rb"\[[^\]\[\n;]*[\n;]", head) else kinds.VECTORS
    is_integers = re.fullmatch(rb"[-\d\s]*", head.partition(b"\n")[0])
    return kinds.INTEGER_VECTORS if head and is_integers else None


def _recognise_text_lattice(head: bytes) -> Kind | None:
    if weight := re.search(rb"\d[ \t]+[-+.\w]+,[-+.\w]+(,?)", head):
        return kinds.COMPACT_LATTICES if weight[1] else kinds.LATTICES
    # With no weight of two costs, only an FST has a weight at all.
    if re.search(rb"\n\d+\t\d+\t\d+\t\d+\t|\t-?\d+\.\d", head):
        return None
    labels = re.findall(rb"\n\d+\t\d+\t(\d+)\t(\d+)(?=\s)", head)
    if not labels:
        return kinds.COMPACT_LATTICES
    # A lattice pairs transition-ids with words, so equal labels throughout are an acceptor's.
    return kinds.LATTICES if any(given != output for given, output in labels) else None


def _skipped(pattern: re.Pattern[bytes], head: bytes) -> int:
    match = pattern.match(head)
    return match.end() if match else 0

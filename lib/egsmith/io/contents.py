"""Telling what a table value is from its bytes, so that a message can say it in words."""

import enum
import re
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from egsmith.arrays import Int32s
from egsmith.io.signatures import FST_MAGIC, is_text, signed_format

Peek: TypeAlias = Callable[[int], bytes]
"""Gives that many bytes from the start of a value, or all that there are."""

HEAD_BYTES = 1 << 16
SIZED_INTS = np.dtype([("size", "u1"), ("value", "<i4")])


class Content(enum.StrEnum):
    MATRIX = "a matrix"
    SPARSE_MATRIX = "a sparse matrix"
    VECTOR = "a vector of real numbers"
    INTEGERS = "a vector of integers, such as an alignment"
    POSTERIORS = "posteriors"
    LATTICE = "a lattice"
    COMPACT_LATTICE = "a compact lattice"
    NNET2_EXAMPLE = "an nnet2 example"
    NNET3_EXAMPLE = "an nnet3 example"
    DISCRIMINATIVE_EXAMPLE = "a discriminative example"
    NNET3_DISCRIMINATIVE_EXAMPLE = "an nnet3 discriminative example"
    CHAIN_EXAMPLE = "a chain example"
    SUPERVISION = "a chain supervision"
    NUMBER = "a single number"
    PAIRS = "a list of pairs of numbers, such as phones with lengths or word times"
    INTEGER_LISTS = "a list of lists of integers, such as a Gaussian selection"
    GAUSSIAN_POSTERIORS = "a list of Gaussian-level posteriors"
    LOCATION = "a file's name, as in a script file, which needs scp: in place of ark:"


_BY_TOKEN = {
    **dict.fromkeys([b"FM", b"DM", b"CM", b"CM2", b"CM3"], Content.MATRIX),
    **dict.fromkeys([b"FV", b"DV"], Content.VECTOR),
    b"SM": Content.SPARSE_MATRIX,
    b"<NnetExample>": Content.NNET2_EXAMPLE,
    b"<Nnet3Eg>": Content.NNET3_EXAMPLE,
    b"<DiscriminativeNnetExample>": Content.DISCRIMINATIVE_EXAMPLE,
    b"<Nnet3DiscriminativeEg>": Content.NNET3_DISCRIMINATIVE_EXAMPLE,
    b"<Nnet3ChainEg>": Content.CHAIN_EXAMPLE,
    b"<Supervision>": Content.SUPERVISION,
}
_MOST_NUMBER_BYTES = 1 << 26
# Values that could be of several kinds, each with the key that follows it.
_EMPTY_BINARY = re.compile(rb"(?:\0B\x04\0\0\0\0[^\0- ]+ )*")
_EMPTY_TEXT = re.compile(rb"(?:[ \t\r]*\n[^\0- ]*[^\0- \d][^\0- ]*[ \t])*")
_NUMERALS = rb"-+.\deEinfaINFAty \t\r"
_KEY = re.compile(rb"[^\0- \x7f]+[ \t]")


def recognise(peek: Peek) -> Content | None:
    """What a value is. None if it is foreign, or too damaged to tell."""
    head = peek(HEAD_BYTES)
    if head.startswith(FST_MAGIC):
        if head[18:].startswith(b"compactlattice"):
            return Content.COMPACT_LATTICE
        return Content.LATTICE if head[18:].startswith(b"lattice") else None
    if head.startswith(b"\0B\x04"):
        return _recognise_numbers(peek, _skipped(_EMPTY_BINARY, head))
    if head.startswith(b"\0B\x08"):
        return Content.NUMBER
    if head.startswith(b"\0B"):
        return _BY_TOKEN.get(first_token(head))
    return _recognise_text(head) if is_text(head.partition(b"\n")[0]) else None


def first_token(head: bytes) -> bytes:
    """The first word of a value, binary or text."""
    if head.startswith(b"\0B"):
        return head[2:64].partition(b" ")[0]
    return (head.split(None, 1) or [b""])[0]


def name_value(peek: Peek) -> str | None:
    """A noun phrase for a value that we read or know of."""
    if name := recognise(peek) or signed_format(peek(HEAD_BYTES)):
        return name
    token = re.match(rb"\0B(<\w{1,38}>) ", peek(43))
    return f"a Kaldi object that starts with {token[1].decode()}" if token else None


def name_first_value(peek: Peek) -> str | None:
    """A noun phrase for the first value, if the bytes are an archive."""
    head = peek(HEAD_BYTES)
    key = _KEY.match(head)
    if key is None:
        return None
    # Text that starts with a token or a number is more likely a value than a key and a value.
    if is_text(head) and re.match(rb"[-<\[]|\d+\s|rows=", head):
        return None
    return name_value(lambda count: peek(key.end() + count)[key.end() :])


def name_binary(peek: Peek) -> str:
    """A noun phrase for any bytes that are not text."""
    if name := name_value(peek):
        return name
    if name := name_first_value(peek):
        return f"an archive whose first value is {name}"
    if peek(3) == b"\0B\x04":
        return "a list of numbers, such as an alignment or posteriors"
    return "a damaged or unknown Kaldi object" if peek(2) == b"\0B" else "binary data"


def _recognise_numbers(peek: Peek, start: int) -> Content | None:
    """Several kinds are a count and then five-byte numbers, so only their number tells which."""
    numbers, following = _run_of_numbers(peek, start + 2)
    if len(numbers) == 0:
        return Content.INTEGERS if start else None
    count, items = int(numbers[0]), numbers[1:]
    if following.startswith((b"FV \x04", b"DV \x04")):
        return Content.GAUSSIAN_POSTERIORS
    if following and following[0] < 9:
        return None
    if len(items) == count:
        return Content.INTEGERS
    if len(items) == 0:
        return Content.NUMBER
    is_posteriors = _is_nested(items, count, 2)
    if _is_nested(items, count, 1) and not (is_posteriors and _has_real_numbers(items)):
        return Content.INTEGER_LISTS
    if is_posteriors:
        return Content.POSTERIORS
    return Content.PAIRS if len(items) == 2 * count else None


def _run_of_numbers(peek: Peek, start: int) -> tuple[Int32s, bytes]:
    """The four-byte numbers from `start` on, and the few bytes that follow them."""
    wanted = start + HEAD_BYTES
    while True:
        data = peek(wanted)
        sizes = data[start : len(data) - 4 : 5]
        count = len(sizes) - len(sizes.lstrip(b"\x04"))
        end = start + 5 * count
        if end + 5 <= len(data) or len(data) < wanted or wanted > _MOST_NUMBER_BYTES:
            return np.frombuffer(data[start:end], SIZED_INTS)["value"], data[end : end + 4]
        wanted *= 2


def _is_nested(items: Int32s, lists: int, width: int) -> bool:
    """Whether `items` are just that many lists, each a length and then `width` numbers an entry."""
    position = 0
    for _ in range(lists):
        if position >= len(items) or items[position] < 0:
            return False
        position += 1 + width * int(items[position])
    return position == len(items)


def _has_real_numbers(items: Int32s) -> bool:
    """Read as an integer, any float of ordinary size is far beyond a label."""
    return bool((items.view(np.uint32) >= 1 << 26).any())


def _recognise_text(head: bytes) -> Content | None:
    first = first_token(head)
    if first.startswith(b"<"):
        return _BY_TOKEN.get(first)
    if first.startswith(b"rows="):
        return Content.SPARSE_MATRIX
    if re.match(rb"[ \t\r]*\n(\r?\n|\d+[ \t]*[\t\n]|\d+ \d+ \d+ \S*,)", head):
        return _recognise_text_lattice(head)
    head = head[_skipped(_EMPTY_TEXT, head) :]
    if re.match(rb"\s*\[", head):
        return _recognise_bracketed(head)
    line = head.partition(b"\n")[0]
    if head and re.fullmatch(rb"[-\d\s]*", line):
        # A first value of one pair has no semicolon yet.
        has_pairs = len(line.split()) == 2 and re.search(rb"\n\S+ \d+ \d+ ; ", head)
        return Content.PAIRS if has_pairs else Content.INTEGERS
    if re.match(rb"([-+.\de]+ [-+.\de]+ ; )++[-+.\de]+ [-+.\de]+ \r?$", line):
        return Content.PAIRS
    if re.fullmatch(rb"[-\d ]*; [-\d ;\r]*", line):
        return Content.INTEGER_LISTS
    if re.match(rb"\d+ \d+ \d+  \[ ", line):
        return Content.GAUSSIAN_POSTERIORS
    return Content.LOCATION if re.fullmatch(rb"\S+\.ark(:\d+(\[.*\])?)?\s*", line) else None


def _recognise_bracketed(head: bytes) -> Content | None:
    if not re.match(rb"\s*\[[%b\n;]*+(\]|\Z)" % _NUMERALS, head):
        return None
    if re.search(rb"\] +\[", head) or re.match(rb"\[ \d+ \S+ (\d+ \S+ )*\] \r?\n", head):
        return Content.POSTERIORS
    if re.search(rb"\[[^\]\[\n;]*[\n;]\s*\S", head):
        return Content.MATRIX
    return Content.VECTOR if b"]" in head or len(head) > HEAD_BYTES // 2 else None


def _recognise_text_lattice(head: bytes) -> Content | None:
    if weight := re.search(rb"\d[ \t]+[-+.\w]+,[-+.\w]+(,?)", head):
        return Content.COMPACT_LATTICE if weight[1] else Content.LATTICE
    # With no weight of two costs, only an FST has a weight at all.
    if re.search(rb"\n\d+\t\d+\t\d+\t\d+\t|\t-?\d+\.\d", head):
        return None
    labels = re.findall(rb"\n\d+\t\d+\t(\d+)\t(\d+)(?=\s)", head)
    if not labels:
        return Content.COMPACT_LATTICE
    # A lattice pairs transition-ids with words, so equal labels throughout are an acceptor's.
    return Content.LATTICE if any(given != output for given, output in labels) else None


def _skipped(pattern: re.Pattern[bytes], head: bytes) -> int:
    match = pattern.match(head)
    return match.end() if match else 0

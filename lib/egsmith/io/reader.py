"""Reading Kaldi's tokens and basic values, in binary or text, with every size checked."""

import codecs
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from egsmith.arrays import Int32s
from egsmith.errors import DataError
from egsmith.io.contents import name_binary
from egsmith.io.signatures import is_text
from egsmith.io.sources import Source

T = TypeVar("T")

MAX_OBJECT_BYTES = 2**31 - 1
"""The most that one size field may ask for."""
MAX_TOKEN_BYTES = 4096
MAX_SPACE_BYTES = 1 << 20
"""The longest run of white space between two items."""
MAX_LINE_BYTES = 1 << 27
MAX_BRACKETED_BYTES = 1 << 29
"""The most text between `[` and `]`."""

_FIRST_READ_BYTES = 1 << 14
_LARGEST_READ_BYTES = 1 << 20
_SPACE = re.compile(rb"\s*")
_WORD = re.compile(rb"\s*(\S{0,%d})" % (MAX_TOKEN_BYTES + 1))
_NOT_IN_WORDS = bytes(range(33)) + b"\x7f"
_LOOK_BACK_BYTES = 2 * MAX_TOKEN_BYTES
_PIECE_BYTES = 1 << 20
_QUOTED_BYTES = 40
_SIZED_INT = struct.Struct("<bi")
_FLOAT = struct.Struct("<f")
_DOUBLE = struct.Struct("<d")


class Reader:
    """A cursor over bytes in memory, or over a `Source` that is read as needed.

    `buffer[position:]` holds the bytes at hand. A parser may look at them directly after `fill`,
    and consumes them by advancing `position`. `binary` tells how the current object is written.
    """

    __slots__ = ("_base", "_mark", "_read_bytes", "binary", "buffer", "position", "source")

    def __init__(self, data: bytes | Source, *, binary: bool = True) -> None:
        self.source = data if isinstance(data, Source) else None
        self.buffer = b"" if isinstance(data, Source) else data
        self.position = 0
        self.binary = binary
        self._base = data.start if isinstance(data, Source) else 0
        self._mark: int | None = None
        self._read_bytes = _FIRST_READ_BYTES

    def fill(self, count: int) -> bool:
        """Bring `count` bytes to hand if there are that many, or else all that there are."""
        missing = self.position + count - len(self.buffer)
        if missing <= 0 or self.source is None:
            return missing <= 0
        kept = max(self.position - _LOOK_BACK_BYTES, 0)
        if self._mark is not None and self._mark - self._base < kept:
            kept = self._mark - self._base
            # A long capture is copied at each fill, so fills must grow with it.
            missing = max(missing, (self.position - kept) // 4)
        chunks: list[bytes | memoryview] = [memoryview(self.buffer)[kept:]]
        while missing > 0 and (chunk := self.source.read(self._read_bytes)):
            chunks.append(chunk)
            missing -= len(chunk)
            self._read_bytes = min(2 * self._read_bytes, _LARGEST_READ_BYTES)
        self.buffer = b"".join(chunks)
        self._base += kept
        self.position -= kept
        return self.position + count <= len(self.buffer)

    def extend(self, limit: int = MAX_OBJECT_BYTES) -> bool:
        """Bring more bytes to hand, for an object of unknown length. False at the end."""
        held = len(self.buffer) - self.position
        if held > limit:
            raise DataError(f"an object is larger than the limit of {limit} bytes")
        # Growing by a fraction keeps repeated scans of a large object linear.
        self.fill(min(held + (held // 2 if held > _FIRST_READ_BYTES else 0), limit) + 1)
        return len(self.buffer) - self.position > held

    def require(self, count: int) -> None:
        """Bring `count` bytes to hand, or raise. Nothing is allocated for bytes that are absent."""
        if 0 <= count <= len(self.buffer) - self.position:
            return
        if not 0 <= count <= MAX_OBJECT_BYTES:
            raise DataError(f"a size of {count} bytes is outside the limits of 0 and 2 GiB")
        if self.source is not None and self.source.size is not None:
            left = self.source.size - self.tell()
            if count > left:
                raise DataError(f"truncated: {count} bytes are needed, but {left} remain")
        if not self.fill(count):
            left = len(self.buffer) - self.position
            raise DataError(f"truncated: {count} bytes are needed, but {left} remain")

    def tell(self) -> int:
        return self._base + self.position

    def seek(self, offset: int) -> None:
        if 0 <= offset - self._base <= len(self.buffer):
            self.position = offset - self._base
        elif self.source is None:
            raise DataError(f"the offset {offset} lies past the end of {len(self.buffer)} bytes")
        else:
            self.source.seek(offset)
            self.buffer, self.position, self._base = b"", 0, offset
            self._read_bytes = _FIRST_READ_BYTES

    def step_back(self, offset: int) -> bool:
        """Return to `offset` if it is still at hand, as the start of the last token always is."""
        if offset >= self._base:
            self.position = offset - self._base
        return offset >= self._base

    def capture(self, parse: "Callable[[Reader], T]") -> tuple[T, bytes]:
        """Run a parser, and return the bytes that it consumed as well."""
        outer = self._mark
        start = self.tell()
        self._mark = start if outer is None else outer
        try:
            return parse(self), self.buffer[start - self._base : self.position]
        finally:
            self._mark = outer

    def peek(self, count: int = 1) -> bytes:
        """The next `count` bytes, or fewer at the end."""
        if self.position + count > len(self.buffer):
            self.fill(count)
        return self.buffer[self.position : self.position + count]

    def take(self, count: int) -> bytes:
        if not 0 <= count <= len(self.buffer) - self.position:
            self.require(count)
        self.position += count
        return self.buffer[self.position - count : self.position]

    def array(self, dtype: DTypeLike, count: int) -> NDArray[Any]:
        """`count` raw values, as a new array."""
        return np.frombuffer(bytearray(self.take(count * np.dtype(dtype).itemsize)), dtype)

    def detect_binary(self) -> None:
        """Consume the mark that starts a binary object, and set `binary`."""
        if self.buffer[self.position : self.position + 2] == b"\0B":
            self.binary = True
            self.position += 2
            return
        # The mark may be only partly at hand, and a pipe must not be asked for more than is due.
        self.binary = self.peek() == b"\0"
        if self.binary and self.take(2) != b"\0B":
            raise DataError("corrupt: a zero byte stands where an object should start")

    def skip_space(self) -> bool:
        """Move to the next byte that is not white space. False if there is none."""
        start = self.tell()
        while True:
            self.position = _SPACE.match(self.buffer, self.position).end()  # type: ignore[union-attr]
            if self.tell() - start > MAX_SPACE_BYTES:
                raise too_long("a run of white space", MAX_SPACE_BYTES)
            if self.position < len(self.buffer) or not self.fill(1):
                return self.position < len(self.buffer)

    def word(self, what: str = "a token") -> bytes:
        """The next run of bytes without white space; what follows it is left. Empty at the end."""
        match = _WORD.match(self.buffer, self.position)
        assert match is not None
        if match.end() < len(self.buffer) and match.end() - self.position <= MAX_TOKEN_BYTES:
            self.position = match.end()
            return match[1]
        self.skip_space()
        while True:
            word = _WORD.match(self.buffer, self.position)[1]  # type: ignore[index]
            if len(word) > MAX_TOKEN_BYTES:
                if not is_text(word):
                    raise DataError(f"expected {what}, but found {name_binary(self.peek)}")
                raise too_long(what, MAX_TOKEN_BYTES)
            if self.position + len(word) < len(self.buffer) or not self.extend():
                self.position += len(word)
                return word

    def _until(self, delimiter: bytes, limit: int, what: str) -> tuple[bytes, bool]:
        """The bytes before a one-byte delimiter, which is consumed, and whether it was found."""
        while (end := self.buffer.find(delimiter, self.position, self.position + limit + 1)) < 0:
            if len(self.buffer) - self.position > limit:
                # An error keeps its reader alive, and `check` keeps its errors.
                self._base += len(self.buffer)
                self.buffer, self.position = b"", 0
                raise too_long(what, limit)
            if not self.extend(limit):
                return self.take(len(self.buffer) - self.position), False
        text = self.buffer[self.position : end]
        self.position = end + 1
        return text, True

    def line(self, what: str = "a line") -> bytes:
        return self._until(b"\n", MAX_LINE_BYTES, what)[0]

    def refuse_more_numbers(self) -> None:
        """Binary posteriors and pairs start like shorter values. No key starts with a size byte."""
        if self.binary and self.peek() == b"\4":
            raise DataError("corrupt: more numbers follow the end of the value")

    def token(self) -> str:
        word = self.word()
        if not word:
            raise DataError("truncated: the data end where a token should stand")
        if self.position < len(self.buffer):
            self.position += 1
        return word.decode("utf-8", "replace")

    def expect(self, *tokens: str) -> None:
        for expected in tokens:
            start = self.tell()
            if (found := self.token()) != expected:
                if expected.startswith(found) and not self.peek():
                    raise DataError(f"truncated: the data end inside {expected}")
                raise DataError(f"expected {expected}, but found {self._misfit(found, start)}")

    def _misfit(self, token: str, start: int) -> str:
        """Words for a token that may be the start of a whole binary value of another kind."""
        if not token.startswith("<") and self.step_back(start - 2) and self.peek(2) == b"\0B":
            return self.describe_next()
        if _as_text(token.encode()) is None and self.step_back(start):
            return self.describe_next()
        return quoted(token)

    def accept(self, token: str) -> bool:
        """Consume `token` if it comes next."""
        if not self.binary:
            self.skip_space()
        ahead = self.peek(len(token) + 1)
        if ahead.rstrip() != token.encode():
            return False
        self.position += len(ahead)
        return True

    def skip_to(self, *tokens: str) -> str:
        """Move to the start of whichever token comes first, and return it."""
        pattern = re.compile("|".join(map(re.escape, tokens)).encode())
        longest = max(map(len, tokens))
        while not (found := pattern.search(self.buffer, self.position)):
            self.position = max(self.position, len(self.buffer) - longest)
            if not self.extend():
                raise DataError(f"truncated: the data end before {tokens[-1]}")
        self.position = found.start()
        return found[0].decode()

    def int32(self) -> int:
        if not self.binary:
            return int(parse_ints([self.token().encode()])[0])
        self.require(5)
        size, value = _SIZED_INT.unpack_from(self.buffer, self.position)
        if size != 4:
            raise DataError(f"corrupt: expected a 4-byte integer, but the size byte is {size}")
        self.position += 5
        return int(value)

    def count(self, what: str, least_bytes_each: int = 1) -> int:
        """A number of items, checked against the data that remain."""
        value = self.int32()
        if value < 0:
            raise DataError(f"corrupt: the number of {what} is {value}")
        self.require(value * (least_bytes_each if self.binary else min(least_bytes_each, 1)))
        return value

    def real(self) -> float:
        """A float or a double."""
        if not self.binary:
            return float(parse_floats([self.token().encode()], np.float64)[0])
        size = self.take(1)[0]
        if size not in (4, 8):
            raise DataError(f"corrupt: expected a real number, but the size byte is {size}")
        return float((_FLOAT if size == 4 else _DOUBLE).unpack(self.take(size))[0])

    def boolean(self) -> bool:
        if not self.binary:
            self.skip_space()
        letter = self.take(1)
        if letter not in (b"T", b"F"):
            raise DataError(f"expected T or F, but found {quoted(letter)}")
        return letter == b"T"

    def int_vector(self) -> Int32s:
        """An integer vector as it is written inside another object."""
        if self.binary:
            return self.array(np.int32, self.count("integers", 4))
        return parse_text(self.bracketed(), parse_ints)

    def bracketed(self) -> bytes:
        """The text between `[` and `]`."""
        self.skip_space()
        if self.peek() != b"[":
            raise DataError(f"expected [, but found {self.describe_next()}")
        self.position += 1
        body, closed = self._until(b"]", MAX_BRACKETED_BYTES, "the text after a [")
        if not closed:
            raise DataError("truncated: a [ has no ]")
        return body

    def describe_next(self) -> str:
        """What comes next, for a message: the start of text, or a name for binary data."""
        head = self.peek(_QUOTED_BYTES)
        if _as_text(head) is None:
            return name_binary(self.peek)
        return quoted(head.strip().partition(b"\n")[0] or head)


def is_word(raw: bytes) -> bool:
    """Whether `raw` can be a key or a name: it has no white space and no control character."""
    return 0 < len(raw) <= MAX_TOKEN_BYTES and len(raw.translate(None, _NOT_IN_WORDS)) == len(raw)


def too_long(what: str, limit: int) -> DataError:
    size = f"{limit >> 20} MiB" if limit >= 1 << 20 else f"{limit} bytes"
    return DataError(f"{what} is longer than the limit of {size}")


def quoted(found: str | bytes) -> str:
    """Unexpected input for a one-line message: the start of text, or a name for binary data."""
    if not found:
        return "the end of the data"
    data = found.encode("utf-8", "surrogateescape") if isinstance(found, str) else found
    text = _as_text(data[:_QUOTED_BYTES])
    return name_binary(lambda count: data[:count]) if text is None else repr(text)


def _as_text(data: bytes) -> str | None:
    """Printable UTF-8, less a last character that was cut short."""
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(data)
    is_printable = re.sub(r"[\t\r\n]", "", text).isprintable() and "\ufffd" not in text
    return text if is_printable and (text or not data) else None


def in_pieces(text: bytes, boundary: bytes = rb"\s") -> Iterator[bytes]:
    """Long text in pieces that end at a match of `boundary`: its words take far more memory."""
    pattern = re.compile(boundary)
    start = 0
    while found := pattern.search(text, start + _PIECE_BYTES):
        yield text[start : found.end()]
        start = found.end()
    yield text[start:]


def parse_text(text: bytes, parse: Callable[[list[bytes]], NDArray[Any]]) -> NDArray[Any]:
    """Apply `parse_ints` or `parse_floats` to the words of any length of text."""
    if len(text) <= _PIECE_BYTES:
        return parse(text.split())
    return np.concatenate([parse(piece.split()) for piece in in_pieces(text)])


def parse_ints(words: Sequence[bytes]) -> Int32s:
    return _parse_numbers(words, int, np.int32, "a 32-bit integer")


def parse_floats(words: Sequence[bytes], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        return _parse_numbers(words, float, dtype, "a number")


def _parse_numbers(
    words: Sequence[bytes], convert: Callable[[bytes], object], dtype: DTypeLike, what: str
) -> NDArray[Any]:
    try:
        return np.array(list(map(convert, words)), dtype)
    except (ValueError, OverflowError):
        if len(words) > 1:
            for word in words:
                _parse_numbers([word], convert, dtype, what)
        raise DataError(f"expected {what}, but found {quoted(words[0])}") from None

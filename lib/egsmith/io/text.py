"""Text files as people save them: with a BOM, CRLF, tabs, blank lines or no last newline."""

import codecs
import contextlib
from collections.abc import Iterator
from pathlib import Path

from egsmith.errors import DataError, OptionError, located
from egsmith.io.codec import open_reader
from egsmith.io.contents import name_binary
from egsmith.io.reader import MAX_SPACE_BYTES, MAX_TOKEN_BYTES, Reader, too_long
from egsmith.io.signatures import is_text

MAX_SHORT_FILE_BYTES = 1 << 20


def decode_text(data: bytes) -> str:
    """Keys and paths are bytes to Kaldi, so those that are not UTF-8 survive as they are."""
    return data.decode("utf-8", "surrogateescape")


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def read_lines(name: str | Path, root: Path | None = None) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, stripped, with their numbers."""
    reader, source = open_reader(name, root)
    with contextlib.closing(source), located(source.name):
        if reader.peek(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise DataError("is UTF-16 text; save it as UTF-8")
        yield from _lines(reader)


def _lines(reader: Reader) -> Iterator[tuple[int, bytes]]:
    if not is_text(reader.buffer[reader.position :].partition(b"\n")[0]):
        raise DataError(f"expected text, but found {name_binary(reader.peek)}")
    number = blank_bytes = 0
    while reader.fill(1):
        at_hand = reader.buffer.rfind(b"\n") + 1 - reader.position
        text = reader.take(at_hand) if at_hand > 0 else reader.line(f"line {number + 1}") + b"\n"
        is_sound = is_text(text)
        for line in text.splitlines():
            number += 1
            if not (is_sound or is_text(line)):
                raise DataError(f"line {number} is binary, but text is expected")
            if stripped := line.strip():
                blank_bytes = 0
                yield number, stripped
            elif (blank_bytes := blank_bytes + len(line) + 1) > MAX_SPACE_BYTES:
                raise too_long("a run of white space", MAX_SPACE_BYTES)


def read_text(name: str | Path, root: Path | None = None) -> str:
    """A short file, such as `num_jobs` or `splice_opts`, without blank lines or outer spaces."""
    lines, size = [], 0
    for _, line in read_lines(name, root):
        size += len(line) + 1
        if size > MAX_SHORT_FILE_BYTES:
            raise too_long(f"{name}: the file", MAX_SHORT_FILE_BYTES)
        lines.append(decode_text(line))
    return "\n".join(lines)


def read_flags(name: str | Path, root: Path | None = None) -> Iterator[tuple[int, str]]:
    """The flags of a file for `--config`, with their lines' numbers. `#` starts a comment."""
    for number, line in read_lines(name, root):
        flag = decode_text(line).partition("#")[0].strip()
        if flag.startswith("--"):
            yield number, flag
        elif flag:
            raise OptionError(f"{name}: line {number} is not of the form --flag=value")


def read_pairs(name: str | Path, root: Path | None = None) -> Iterator[tuple[str, str]]:
    """The key and the rest of each line, as in a script file or `utt2spk`."""
    for number, line in read_lines(name, root):
        try:
            pair = split_pair(line)
        except DataError as error:
            raise DataError(f"{name}: line {number} {error}") from None
        yield pair


def split_pair(line: bytes) -> tuple[str, str]:
    """The key and the rest of a stripped line. A rest of one word is a key or a file's name."""
    fields = line.split(None, 1)
    if len(fields[0]) > MAX_TOKEN_BYTES:
        raise too_long("has a key that", MAX_TOKEN_BYTES)
    if len(fields) < 2:
        raise DataError(f"has only the key {decode_text(line)[:80]}")
    key, rest = fields
    if len(rest) > MAX_TOKEN_BYTES and len(rest.split(None, 1)) == 1:
        raise too_long("has a value that", MAX_TOKEN_BYTES)
    return decode_text(key), decode_text(rest)


def read_mapping(name: str | Path, root: Path | None = None) -> dict[str, str]:
    """`read_pairs` as a dictionary. A duplicate key is an error."""
    mapping: dict[str, str] = {}
    for key, value in read_pairs(name, root):
        if key in mapping:
            raise DataError(f"{name}: the key {key} appears twice")
        mapping[key] = value
    return mapping

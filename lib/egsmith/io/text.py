"""Text files as people save them: with a BOM, CRLF, tabs, blank lines or no last newline."""

import codecs
from collections.abc import Iterator
from pathlib import Path

from egsmith.errors import DataError, located
from egsmith.io.codec import open_reader


def decode_text(data: bytes) -> str:
    """Keys and paths are bytes to Kaldi, so those that are not UTF-8 survive as they are."""
    return data.decode("utf-8", "surrogateescape")


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def read_lines(name: str | Path, root: Path | None = None) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, stripped, with their numbers."""
    reader, source = open_reader(name, root)
    try:
        with located(source.name):
            if reader.peek(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                raise DataError("is UTF-16 text; save it as UTF-8")
            number = 0
            while reader.fill(1):
                at_hand = reader.buffer.rfind(b"\n") + 1 - reader.position
                for line in (reader.take(at_hand) if at_hand > 0 else reader.line()).splitlines():
                    number += 1
                    if b"\0" in line:
                        raise DataError(f"line {number} is binary, but text is expected")
                    if line := line.strip():
                        yield number, line
    finally:
        source.close()


def read_text(name: str | Path, root: Path | None = None) -> str:
    """A short file, such as `num_jobs` or `splice_opts`, without blank lines or outer spaces."""
    return "\n".join(decode_text(line) for _, line in read_lines(name, root))


def read_pairs(name: str | Path, root: Path | None = None) -> Iterator[tuple[str, str]]:
    """The key and the rest of each line, as in a script file or `utt2spk`."""
    for number, line in read_lines(name, root):
        fields = line.split(None, 1)
        if len(fields) < 2:
            raise DataError(f"{name}: line {number} has only the key {decode_text(line)[:80]}")
        yield decode_text(fields[0]), decode_text(fields[1])


def read_mapping(name: str | Path, root: Path | None = None) -> dict[str, str]:
    """`read_pairs` as a dictionary. A duplicate key is an error."""
    mapping: dict[str, str] = {}
    for key, value in read_pairs(name, root):
        if key in mapping:
            raise DataError(f"{name}: the key {key} appears twice")
        mapping[key] = value
    return mapping
